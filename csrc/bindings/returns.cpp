#include <algorithm>
#include <optional>

#include "bindings/areas.h"
#include "bindings/card.h"
#include "bindings/locking.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

// The arguments of one call, on the card if one of them is and the kernels work there. Results have
// the shape of `reward`, and are float64 only if `next_value` is.
class RolloutArguments {
 public:
  RolloutArguments(py::handle reward, py::handle value, py::handle next_value,
                   py::handle terminated, py::handle truncated, int64_t window) {
    const View rewards = Inputs::view(reward, "reward");
    if (rewards.shape.size() != 1 && rewards.shape.size() != 2)
      throw py::value_error("reward: expected shape (T,) or (T, N), got " +
                            shape_text(rewards.shape));
    shape_ = Shape(lengths_, std::ranges::copy(rewards.shape, lengths_).out);
    const bool wide = Inputs::view(next_value, "next_value").dtype == DType::kFloat64;
    type_ = wide ? DType::kFloat64 : DType::kFloat32;

    int device = kHost;
    for (py::handle given : {next_value, value, reward, terminated, truncated}) {
      if (device != kHost || !given || is_array(given) || !is_tensor(given)) continue;
      like_ = given;
      device = view_tensor(given).device;
    }
    if (device >= 0 && std::min(window, shape_[0]) <= kLongestCudaWindow &&
        Card::at(device).kernels()) {
      card_ = &Card::at(device);
      on_card_.emplace(*card_);
    }

    const auto take = [&](py::handle given, DType type, const char* name, const std::byte*& out) {
      if (card_) return on_card_->take(given, {type, shape_}, name, out, nullptr, false);
      out = inputs_.take(given, {type, shape_}, name);
    };
    take(reward, type_, "reward", reward_);
    if (value) take(value, type_, "value", value_);
    take(next_value, type_, "next_value", next_value_);
    take(terminated, DType::kBool, "terminated", terminated_);
    take(truncated, DType::kBool, "truncated", truncated_);
    if (card_) on_card_->finish();
  }

  Allocation new_result() const {
    return allocate_on(card_ ? card_->index() : kHost, type_, shape_);
  }

  // The result as a tensor, if an argument was one, and on that one's device.
  py::object deliver(const Allocation& result) const {
    if (!like_ || card_) return result.tensor;
    return py::module_::import("torch")
        .attr("from_numpy")(result.tensor)
        .attr("to")(like_.attr("device"));
  }

  // Calls on_host(kernels, rollout) or on_card(card, kernels, rollout), for the type in use.
  template <class OnHost, class OnCard>
  void compute(OnHost on_host, OnCard on_card) const {
    if (count_of(shape_) == 0) return;
    const bool wide = type_ == DType::kFloat64;
    if (card_) {
      const CudaKernels& cuda = *card_->kernels();
      return wide ? on_card(*card_, cuda.returns64, rollout<double>())
                  : on_card(*card_, cuda.returns32, rollout<float>());
    }
    AllowThreads meanwhile(double(count_of(shape_)) * 8);
    wide ? on_host(kernels().returns64, rollout<double>())
         : on_host(kernels().returns32, rollout<float>());
  }

 private:
  template <class T>
  Rollout<T> rollout() const {
    return {lengths_[0],
            lengths_[1],
            typed<T>(reward_),
            typed<T>(value_),
            typed<T>(next_value_),
            typed<uint8_t>(terminated_),
            typed<uint8_t>(truncated_)};
  }

  Inputs inputs_;
  Card* card_ = nullptr;
  std::optional<CardInputs> on_card_;
  py::handle like_;
  int64_t lengths_[2] = {0, 1};
  Shape shape_;
  DType type_;
  const std::byte *reward_, *value_ = nullptr, *next_value_, *terminated_, *truncated_;
};

py::object n_step_returns(py::handle reward, py::handle next_value, py::handle terminated,
                          py::handle truncated, int64_t n_step, double gamma) {
  if (n_step < 1) throw py::value_error("n_step is out of range");
  const RolloutArguments arguments(reward, {}, next_value, terminated, truncated, n_step);
  const Allocation returns = arguments.new_result();
  arguments.compute(
      [&]<class T>(const ReturnKernels<T>& run, const Rollout<T>& rollout) {
        run.n_step(rollout, std::min(n_step, rollout.steps), gamma, returns.as<T>());
      },
      [&]<class T>(Card& card, const CudaReturns<T>& launch, const Rollout<T>& rollout) {
        card.run(launch.n_step, rollout, n_step, gamma, returns.as<T>());
      });
  return arguments.deliver(returns);
}

py::tuple gae(py::handle reward, py::handle value, py::handle next_value, py::handle terminated,
              py::handle truncated, double gamma, double lam) {
  const RolloutArguments arguments(reward, value, next_value, terminated, truncated, 1);
  const Allocation advantage = arguments.new_result(), target = arguments.new_result();
  arguments.compute(
      [&]<class T>(const ReturnKernels<T>& run, const Rollout<T>& rollout) {
        std::vector<double> carry(rollout.columns);
        run.gae(rollout, gamma, lam, carry.data(), advantage.as<T>(), target.as<T>());
      },
      [&]<class T>(Card& card, const CudaReturns<T>& launch, const Rollout<T>& rollout) {
        card.run(launch.gae, rollout, gamma, lam, advantage.as<T>(), target.as<T>());
      });
  return py::make_tuple(arguments.deliver(advantage), arguments.deliver(target));
}

}  // namespace

void bind_returns(py::module_& module) {
  module.def("n_step_returns", n_step_returns);
  module.def("gae", gae);
}

}  // namespace pyrl
