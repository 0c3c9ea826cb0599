// Whole vectors of float32, and the functions on them that networks need.
#pragma once

#if defined(__FMA__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/vectors.h"

namespace pyrl {
namespace {

typedef float Lanes __attribute__((vector_size(PYRL_VECTOR_BYTES)));
typedef int32_t LaneBits __attribute__((vector_size(PYRL_VECTOR_BYTES)));
constexpr int kLanes = PYRL_VECTOR_BYTES / sizeof(float);

PYRL_LOGIC Lanes multiply_add(Lanes a, Lanes b, Lanes c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__) && PYRL_VECTOR_BYTES == 32
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__) && PYRL_VECTOR_BYTES == 16
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// Subtracting zero, unlike adding it, leaves every value as it is and so costs nothing.
PYRL_LOGIC Lanes in_every_lane(float value) { return value - Lanes{}; }

// A bit for each lane in which a comparison held.
PYRL_LOGIC uint32_t lanes_set(LaneBits mask) {
#if defined(__AVX512DQ__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__) && PYRL_VECTOR_BYTES == 32
  return uint32_t(_mm256_movemask_ps(__m256(mask)));
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= uint32_t(mask[lane]) & 1u << lane;
  return bits;
#endif
}

// exp x = scale * (1 + excess), where scale is a power of two. Needs -87 <= x <= 88.
struct Exponential {
  Lanes scale, excess;
};

PYRL_LOGIC Exponential split_exponential(Lanes x) {
  constexpr float kToWhole = 0x1.8p23f, kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  constexpr float kTerms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f};
  const Lanes shifted = x * 1.442695041f + kToWhole, whole = shifted - kToWhole;
  const Lanes rest = (x - whole * kLn2High) - whole * kLn2Low;
  Lanes series = in_every_lane(1.f / 5040);
#pragma GCC unroll 6
  for (const float term : kTerms) series = multiply_add(series, rest, in_every_lane(term));
  return {same_bits<Lanes>(((same_bits<LaneBits>(shifted) + 127) & 255) << 23), series * rest};
}

// Zero below -87, and infinite above 88.
PYRL_LOGIC Lanes exponential(Lanes x) {
  const auto [scale, excess] = split_exponential(x < -87 ? Lanes{} : x > 88 ? Lanes{} : x);
  return x < -87 ? Lanes{} : x > 88 ? in_every_lane(__builtin_inff()) : scale * (1 + excess);
}

// m / (m + 2) with m = exp(2x) - 1, which keeps its precision near zero.
PYRL_LOGIC Lanes hyperbolic_tangent(Lanes x) {
  x = x > 10 ? in_every_lane(10) : x;
  x = x < -10 ? in_every_lane(-10) : x;
  const auto [scale, excess] = split_exponential(x + x);
  const Lanes m = multiply_add(scale, excess, scale - 1);
  return m / (m + 2);
}

}  // namespace
}  // namespace pyrl
