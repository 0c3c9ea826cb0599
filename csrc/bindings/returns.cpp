#include "bindings/areas.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"
#include "core/text.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

// The arguments of one call. Results have the shape of `reward`, and are float64 only if
// `next_value` is.
class RolloutArguments {
 public:
  RolloutArguments(py::handle reward, py::handle value, py::handle next_value,
                   py::handle terminated, py::handle truncated) {
    View rewards = Inputs::view(reward, "reward"), next = Inputs::view(next_value, "next_value");
    shape_.assign(rewards.shape.begin(), rewards.shape.end());
    if (shape_.size() != 1 && shape_.size() != 2)
      throw py::value_error("reward: expected shape (T,) or (T, N), got " + shape_text(shape_));
    type_ = next.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
    const Expected numbers{type_, shape_}, flags{DType::kBool, shape_};
    reward_ = inputs_.take(std::move(rewards), numbers, "reward");
    if (value) value_ = inputs_.take(value, numbers, "value");
    next_value_ = inputs_.take(std::move(next), numbers, "next_value");
    terminated_ = inputs_.take_as<uint8_t>(terminated, flags, "terminated");
    truncated_ = inputs_.take_as<uint8_t>(truncated, flags, "truncated");
    for (py::handle given : {truncated, terminated, reward, value, next_value}) {
      if (given && !is_array(given) && is_tensor(given)) like_ = given;
    }
  }

  py::array new_result() const { return new_array(type_, shape_); }

  // The result as a tensor, if an argument was one, and on that one's device.
  py::object deliver(py::object result) const {
    if (!like_) return result;
    return py::module_::import("torch").attr("from_numpy")(result).attr("to")(like_.attr("device"));
  }

  // Calls run(kernels, rollout) for the type in use.
  template <class Run>
  void with_kernels(Run run) const {
    if (count_of(shape_) == 0) return;
    AllowThreads meanwhile(double(count_of(shape_)) * 8);
    if (type_ == DType::kFloat64) return run(kernels().returns64, rollout<double>());
    run(kernels().returns32, rollout<float>());
  }

 private:
  template <class T>
  Rollout<T> rollout() const {
    const auto typed = [](const std::byte* data) { return reinterpret_cast<const T*>(data); };
    return {shape_[0],          shape_.size() == 2 ? shape_[1] : 1,
            typed(reward_),     typed(value_),
            typed(next_value_), terminated_,
            truncated_};
  }

  Inputs inputs_;
  py::handle like_;
  std::vector<int64_t> shape_;
  DType type_;
  const std::byte *reward_, *value_ = nullptr, *next_value_;
  const uint8_t *terminated_, *truncated_;
};

py::object n_step_returns(py::handle reward, py::handle next_value, py::handle terminated,
                          py::handle truncated, int64_t n_step, double gamma) {
  if (n_step < 1) throw py::value_error("n_step is out of range");
  const RolloutArguments arguments(reward, {}, next_value, terminated, truncated);
  py::array returns = arguments.new_result();
  arguments.with_kernels([&]<class T>(const ReturnKernels<T>& run, const Rollout<T>& rollout) {
    run.n_step(rollout, std::min(n_step, rollout.steps), gamma, data_of<T>(returns));
  });
  return arguments.deliver(returns);
}

py::tuple gae(py::handle reward, py::handle value, py::handle next_value, py::handle terminated,
              py::handle truncated, double gamma, double lam) {
  const RolloutArguments arguments(reward, value, next_value, terminated, truncated);
  const py::array advantage = arguments.new_result(), target = arguments.new_result();
  arguments.with_kernels([&]<class T>(const ReturnKernels<T>& run, const Rollout<T>& rollout) {
    std::vector<double> carry(rollout.columns);
    run.gae(rollout, gamma, lam, carry.data(), data_of<T>(advantage), data_of<T>(target));
  });
  return py::make_tuple(arguments.deliver(advantage), arguments.deliver(target));
}

}  // namespace

void bind_returns(py::module_& module) {
  module.def("n_step_returns", n_step_returns);
  module.def("gae", gae);
}

}  // namespace pyrl
