// Adam (Kingma and Ba 2015) as torch.optim.Adam computes it, with clipping and a soft update.
#pragma once

#include "logic/blend.h"

namespace pyrl {

struct AdamRule {
  float step_size;      // the learning rate over 1 - beta1^t
  float root_unbiased;  // 1 / sqrt(1 - beta2^t)
  float mean_rate;      // 1 - beta1
  float square_rate;    // 1 - beta2
  float eps;
  float weight_decay;
};

// One parameter's consecutive values. No two arrays overlap.
struct AdamSpan {
  float* parameter;
  const float* gradient;
  float* mean;
  float* square;
  float* target;  // moved toward the new parameter, unless null
  int64_t count;
  AdamRule rule;
};

// What gradients are multiplied by, as in torch's clip_grad_norm_. A NaN norm gives NaN.
PYRL_LOGIC float clip_factor(double squared_norm, double max_norm) {
  const double factor = max_norm / (__builtin_sqrt(squared_norm) + 1e-6);
  return factor > 1 ? 1.0f : float(factor);
}

PYRL_LOGIC void adam_step(const AdamRule& rule, float gradient, float& parameter, float& mean,
                          float& square) {
  // A moment that decays into the subnormal range stays there, and slows every later CPU step.
  constexpr float kNegligible = 1e-35f;
  gradient += rule.weight_decay * parameter;
  mean = blended(mean, gradient, rule.mean_rate);
  square = blended(square, gradient * gradient, rule.square_rate);
  mean = __builtin_fabsf(mean) < kNegligible ? 0.0f : mean;
  square = square < kNegligible ? 0.0f : square;
  parameter -= rule.step_size * mean / (__builtin_sqrtf(square) * rule.root_unbiased + rule.eps);
}

// Updates values begin, begin + stride, ... below end.
PYRL_LOGIC void adam_range(const AdamSpan& span, int64_t begin, int64_t end, int64_t stride,
                           float clip, float tau) {
  const AdamRule rule = span.rule;
  const auto run = [=](float* __restrict parameter, const float* __restrict gradient,
                       float* __restrict mean, float* __restrict square, float* __restrict target) {
    for (int64_t i = begin; i < end; i += stride) {
      adam_step(rule, gradient[i] * clip, parameter[i], mean[i], square[i]);
      if (target) target[i] = blended(target[i], parameter[i], tau);
    }
  };
  run(span.parameter, span.gradient, span.mean, span.square, span.target);
}

}  // namespace pyrl
