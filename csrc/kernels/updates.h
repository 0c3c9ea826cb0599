// The compiler vectorises the shared loops for this level.
#pragma once

#include "kernels/vectors.h"
#include "logic/adam.h"

namespace pyrl {
namespace {

void blend(const BlendSpan& span, int64_t begin, int64_t end, double tau) {
  blend_range(span, begin, end, 1, tau);
}

void adam(const AdamSpan& span, int64_t begin, int64_t end, float clip, float tau) {
  adam_range(span, begin, end, 1, clip, tau);
}

// Sixteen running sums at every level, so that all levels add in the same order.
double sum_of_squares(const float* values, int64_t count) {
  constexpr int kSums = 16;
  Doubles sums[kSums / kWidth] = {};
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int v = 0; v < kSums / kWidth; ++v) {
      const Doubles x = Wide::load(values + i + v * kWidth);
      sums[v] += x * x;
    }
  }
  double total = 0;
  for (int k = 0; k < kSums; ++k) total += sums[k / kWidth][k % kWidth];
  for (; i < count; ++i) total += double(values[i]) * values[i];
  return total;
}

}  // namespace
}  // namespace pyrl
