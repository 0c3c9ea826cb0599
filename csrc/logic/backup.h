// A time step turns the return that follows it into its own by an affine map. Such maps compose,
// so n-step returns and GAE are both scans over them.
#pragma once

#include "logic/portable.h"

namespace pyrl {

// Time-major arrays of steps x columns. A flag is any non-zero byte.
template <class T>
struct Rollout {
  int64_t steps;
  int64_t columns;
  const T* reward;
  const T* value;  // read by GAE only
  const T* next_value;
  const uint8_t* terminated;
  const uint8_t* truncated;
};

template <class V>
struct Backup {
  V offset;
  V slope;
};

// A zero slope ignores `later` altogether, so a NaN cannot cross an episode's end.
template <class V>
PYRL_LOGIC V back_up(const Backup<V>& map, V later) {
  return map.offset + (map.slope == V{} ? V{} : map.slope * later);
}

template <class V>
PYRL_LOGIC Backup<V> compose(const Backup<V>& earlier, const Backup<V>& later) {
  return {back_up(earlier, later.offset), earlier.slope * later.slope};
}

template <class V, class Mask>
PYRL_LOGIC V one_step_target(V reward, V next_value, Mask terminated, double gamma) {
  return reward + (terminated ? V{} : gamma * next_value);
}

template <class V, class Mask>
PYRL_LOGIC Backup<V> return_backup(V reward, V next_value, Mask terminated, Mask truncated,
                                   double gamma) {
  const auto ended = terminated | truncated;
  return {ended ? one_step_target(reward, next_value, terminated, gamma) : reward,
          ended ? V{} : V{} + gamma};
}

template <class V, class Mask>
PYRL_LOGIC Backup<V> advantage_backup(V reward, V value, V next_value, Mask terminated,
                                      Mask truncated, double gamma, double lam) {
  return {one_step_target(reward, next_value, terminated, gamma) - value,
          (terminated | truncated) ? V{} : V{} + gamma * lam};
}

}  // namespace pyrl
