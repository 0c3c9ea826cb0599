// The tape's element-wise operations. As in torch, a NaN passes through a minimum or a maximum.
#pragma once

#include "kernels/kernels.h"
#include "kernels/lanes.h"

namespace pyrl {
namespace {

void map(Operation operation, const float* a, const float* b, const float* c, float* out,
         int64_t count) {
  const auto each_vector = [&](auto function) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const Lanes result =
          function(load_as<Lanes>(a + i), load_as<Lanes>(b + i), load_as<Lanes>(c + i));
      __builtin_memcpy(out + i, &result, sizeof result);
    }
  };
  const auto each_value = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) out[i] = function(a[i], b[i]);
  };
  const Lanes one = in_every_lane(1), zero{};
#define PYRL_MAP(name, result) \
  case Operation::name:        \
    return each_vector(        \
        [&](Lanes x, [[maybe_unused]] Lanes y, [[maybe_unused]] Lanes z) { return result; })
  switch (operation) {
    PYRL_MAP(kAdd, x + y);
    PYRL_MAP(kSubtract, x - y);
    PYRL_MAP(kMultiply, x * y);
    PYRL_MAP(kDivide, x / y);
    PYRL_MAP(kMinimum, ((x < y) | (x != x)) ? x : y);
    PYRL_MAP(kMaximum, ((x > y) | (x != x)) ? x : y);
    PYRL_MAP(kLess, x < y ? one : zero);
    PYRL_MAP(kLessOrEqual, x <= y ? one : zero);
    PYRL_MAP(kEqual, x == y ? one : zero);
    PYRL_MAP(kSelect, x != 0 ? y : z);
    PYRL_MAP(kExp, exponential(x));
    PYRL_MAP(kTanh, hyperbolic_tangent(x));
    case Operation::kLog:
      return each_value([](float x, float) { return __builtin_logf(x); });
    case Operation::kPower:
      return each_value([](float x, float y) { return __builtin_powf(x, y); });
    case Operation::kTruncate:
      return each_value([](float x, float) { return __builtin_truncf(x); });
  }
#undef PYRL_MAP
}

}  // namespace
}  // namespace pyrl
