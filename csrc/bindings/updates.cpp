#include "core/updates.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "bindings/areas.h"
#include "bindings/blend_plan.h"
#include "bindings/card.h"
#include "bindings/locking.h"

namespace pyrl {
namespace {

// Returns the targets, and the indices of the pairs left for torch.
py::tuple run_plan(const BlendPlan& plan, double tau, int threads) {
  for (const auto& [device, spans] : plan.devices) {
    if (device == kHost) {
      AllowThreads meanwhile(values_in(spans));
      blend(spans, tau, threads);
    } else if (!spans.empty()) {
      Card& card = Card::at(device);
      card.run(card.kernels()->blend, spans.data(), spans.size(), tau);
    }
  }
  return py::make_tuple(plan.targets, plan.others);
}

// One Adam step over dense float32 tensors on one device, gathered without writing anything.
class AdamPlan {
 public:
  // A group is (parameters, gradients, states, lr, beta1, beta2, eps, weight decay), with states as
  // torch.optim.Adam keeps them. Returns whether a kernel can do it.
  bool add_group(const py::tuple& group) {
    static PyObject* const names[] = {PyUnicode_InternFromString("exp_avg"),
                                      PyUnicode_InternFromString("exp_avg_sq"),
                                      PyUnicode_InternFromString("step")};
    const py::list parameters = group[0], gradients = group[1], states = group[2];
    const auto number = [&](int i) { return group[i].cast<double>(); };
    const double lr = number(3), beta1 = number(4), beta2 = number(5), eps = number(6),
                 decay = number(7);
    AdamRule rule{};
    float rule_step = -1;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const py::object state = states[i];
      const View parameter = view(parameters[i]), gradient = view(gradients[i]);
      const View mean = view(state[names[0]]), square = view(state[names[1]]),
                 step = view(state[names[2]]);
      if (spans_.empty()) device_ = parameter.device;
      const auto fits = [&](const View& each) {
        return each.dtype == DType::kFloat32 && same_layout(each, parameter);
      };
      if (parameter.device != device_ || !is_dense(parameter) || !fits(parameter) ||
          !fits(gradient) || !fits(mean) || !fits(square) || step.device != kHost ||
          step.dtype != DType::kFloat32 || step.count() != 1)
        return false;
      steps_.push_back(floats(step));
      if (const float t = *floats(step) + 1; t != std::exchange(rule_step, t)) {
        rule = {float(lr / (1 - std::pow(beta1, t))),
                float(1 / std::sqrt(1 - std::pow(beta2, t))),
                float(1 - beta1),
                float(1 - beta2),
                float(eps),
                float(decay)};
      }
      spans_.push_back({floats(parameter), floats(gradient), floats(mean), floats(square), nullptr,
                        parameter.count(), rule});
    }
    return true;
  }

  // Parameters that share memory must be stepped one after the other, which torch does.
  bool usable() {
    std::ranges::sort(by_address_ = addresses(), {}, &AdamSpan::parameter);
    const auto overlap = [](const AdamSpan* a, const AdamSpan* b) {
      return a->parameter + a->count > b->parameter;
    };
    return std::ranges::adjacent_find(by_address_, overlap) == by_address_.end() &&
           has_kernels(device_);
  }

  // Takes over the soft updates whose source is one of the parameters.
  void fuse(BlendPlan& plan) {
    for (auto& [device, spans] : plan.devices) {
      if (device != device_) continue;
      std::erase_if(spans, [&](const BlendSpan& pair) {
        AdamSpan* own = starting_at(pair.source);
        const bool fused = own && !own->target && pair.kind == BlendKind::kFloat32 &&
                           own->count == pair.count && !starting_at(pair.target);
        if (fused) own->target = static_cast<float*>(pair.target);
        return fused;
      });
    }
  }

  void run(double max_norm, float tau, int threads) {
    if (device_ == kHost) {
      AllowThreads meanwhile(4 * values_in(spans_));
      adam(spans_, max_norm, tau, threads);
    } else {
      Card& card = Card::at(device_);
      const int64_t lengths[] = {int64_t(spans_.size()) / kSpansPerLaunch + 1, kNormBlocks};
      const Allocation norms =
          std::isinf(max_norm) ? Allocation{} : card.empty(DType::kFloat64, lengths);
      card.run(card.kernels()->adam, spans_.data(), spans_.size(), max_norm, norms.as<double>(),
               tau);
    }
    for (float* step : steps_) ++*step;
  }

 private:
  static View view(const py::object& value) {
    if (!is_tensor(value)) throw py::type_error("Adam's state must hold tensors");
    return view_tensor(value);
  }
  static float* floats(const View& view) { return reinterpret_cast<float*>(view.data); }

  std::vector<AdamSpan*> addresses() {
    std::vector<AdamSpan*> all;
    for (AdamSpan& span : spans_) all.push_back(&span);
    return all;
  }
  AdamSpan* starting_at(const void* address) const {
    const auto found = std::ranges::lower_bound(by_address_, static_cast<const float*>(address), {},
                                                &AdamSpan::parameter);
    return found != by_address_.end() && (*found)->parameter == address ? *found : nullptr;
  }

  int device_ = kHost;
  std::vector<AdamSpan> spans_;
  std::vector<AdamSpan*> by_address_;
  std::vector<float*> steps_;
};

// Returns None, having written nothing, if the step is torch's to do. Otherwise returns what
// blend() does, or () without a soft update. Either way the soft update has been checked.
py::object adam_step_all(const py::list& groups, double max_norm, int threads, py::handle update,
                         double tau) {
  std::optional<BlendPlan> targets;
  if (!update.is_none()) targets.emplace(update, tau);
  AdamPlan plan;
  for (const py::handle group : groups) {
    if (!plan.add_group(group.cast<py::tuple>())) return py::none();
  }
  if (!plan.usable()) return py::none();
  if (targets) plan.fuse(*targets);
  plan.run(max_norm, float(tau), threads);
  return targets ? run_plan(*targets, tau, threads) : py::tuple();
}

}  // namespace

void bind_updates(py::module_& module) {
  module.def("blend", [](py::handle update, double tau, int threads) {
    return run_plan(BlendPlan(update, tau), tau, threads);
  });
  module.def("adam", adam_step_all);
}

}  // namespace pyrl
