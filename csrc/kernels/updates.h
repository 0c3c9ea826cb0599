// The compiler vectorises the shared loops for this level.
#pragma once

#include "kernels/vectors.h"
#include "logic/adam.h"

namespace pyrl {
namespace {

// Several streams and prefetching help Zen 3 to read memory. They hinder Zen 5, for which the
// widest level is tuned.
constexpr bool kFetchesAhead = PYRL_VECTOR_BYTES < 64;

// Parts of a float32 range advance together.
void blend(const BlendSpan& given, int64_t begin, int64_t end, double tau) {
  constexpr int64_t kParts = kFetchesAhead ? 4 : 1, kStep = 32;
  const BlendSpan span = given;
  const int64_t part =
      span.kind == BlendKind::kFloat32 ? (end - begin) / (kParts * kStep) * kStep : 0;
  for (int64_t at = begin; at < begin + part; at += kStep) {
    for (int64_t k = 0; k < kParts; ++k) {
      const BlendSpan piece{static_cast<float*>(span.target) + at + k * part,
                            static_cast<const float*>(span.source) + at + k * part, nullptr, kStep,
                            span.kind};
      blend_each<float, float>(piece, 0, kStep, 1, tau);
    }
  }
  blend_range(span, begin + kParts * part, end, 1, tau);
}

void adam(const AdamSpan& span, int64_t begin, int64_t end, float clip, float tau) {
  constexpr int64_t kStep = 64, kAhead = 512;
  const AdamSpan own = span;
  for (; kFetchesAhead && begin + kAhead < end; begin += kStep) {
    for (int64_t at = begin + kAhead - kStep; at < begin + kAhead; at += 16) {
      __builtin_prefetch(own.parameter + at), __builtin_prefetch(own.gradient + at);
      __builtin_prefetch(own.mean + at), __builtin_prefetch(own.square + at);
    }
    adam_range(own, begin, begin + kStep, 1, clip, tau);
  }
  adam_range(own, begin, end, 1, clip, tau);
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
