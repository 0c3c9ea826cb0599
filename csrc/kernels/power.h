// Priorities and importance weights take two powers for each draw, and the C library's scalar
// pow() would cost more than the tree does.
#pragma once

#include "kernels/vectors.h"

namespace pyrl {
namespace {

constexpr double kLn2 = 0.6931471805599453094;
// Adding this rounds to a whole number and leaves that number in the low bits.
constexpr double kRounder = 0x1.8p52;

// x = 2^e * m with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh((m - 1) / (m + 1)) as a series.
PYRL_LOGIC Doubles log_base2(Doubles x) {
  constexpr uint64_t kSqrtHalf = 0x3fe6a09e667f3bcd, kOne = 0x3ff0000000000000;
  const Words shifted = same_bits<Words>(x) + (kOne - kSqrtHalf);
  const Doubles e =
      same_bits<Doubles>((shifted >> 52) + same_bits<uint64_t>(kRounder)) - (kRounder + 1023);
  const Doubles m = same_bits<Doubles>((shifted & 0xfffffffffffff) + kSqrtHalf);
  const Doubles s = (m - 1) / (m + 1), s2 = s * s, s4 = s2 * s2, s8 = s4 * s4;
  const Doubles low = (1 + s2 * (1. / 3)) + s4 * (1. / 5 + s2 * (1. / 7));
  const Doubles high = (1. / 9 + s2 * (1. / 11)) + s4 * (1. / 13 + s2 * (1. / 15));
  return e + s * (2 / kLn2) * (low + s8 * high);
}

// 2^y = 2^round(y) * exp(t) with |t| <= ln(2) / 2, and exp(t) as a series.
PYRL_LOGIC Doubles exp_base2(Doubles y) {
  y = y < -1022 ? Doubles{} - 1022 : y;
  y = y > 1023 ? Doubles{} + 1023 : y;
  const Doubles whole = y + kRounder;
  const Doubles t = (y - (whole - kRounder)) * kLn2, t2 = t * t, t4 = t2 * t2;
  const Doubles low = (1 + t) + t2 * (1. / 2 + t * (1. / 6));
  const Doubles middle = (1. / 24 + t * (1. / 120)) + t2 * (1. / 720 + t * (1. / 5040));
  const Doubles high = (1. / 40320 + t * (1. / 362880)) + t2 * (1. / 3628800 + t * (1. / 39916800));
  return (low + t4 * (middle + t4 * high)) *
         same_bits<Doubles>((same_bits<Words>(whole) + 1023) << 52);
}

PYRL_LOGIC Doubles raised(Doubles x, double exponent) {
  const Doubles normal = x < 0x1p-1022 ? Doubles{} + 0x1p-1022 : x;
  return x == 0 ? Doubles{} + double(exponent == 0) : exp_base2(exponent * log_base2(normal));
}

void power(double* values, double exponent, int64_t count) {
  if (exponent == 1) return;
  for_each_vector(0, count, [&]<class L>(L, int64_t i) {
    const Doubles result = raised(Doubles{} + L::load(values + i), exponent);
    L::store(values + i, load_as<typename L::Value>(&result));
  });
}

}  // namespace
}  // namespace pyrl
