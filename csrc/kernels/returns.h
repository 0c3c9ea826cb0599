// Both kernels run across columns, and compute in float64 whatever the arrays hold.
#pragma once

#include "kernels/vectors.h"
#include "logic/backup.h"

namespace pyrl {
namespace {

// Time is cut into blocks of n steps. A window is then the end of one block followed by the start
// of the next, and one sweep over each gives every window: the cost does not depend on n.
template <class T>
void n_step_returns(const Rollout<T>& rollout, int64_t n_step, double gamma, T* returns) {
  const Rollout<T> in = rollout;
  for (int64_t begin = 0; begin < in.steps; begin += n_step) {
    const int64_t end = smaller(begin + n_step, in.steps);
    for_each_vector(0, in.columns, [&]<class L>(L, int64_t column) {
      using V = typename L::Value;
      const auto at = [&](int64_t t) { return t * in.columns + column; };
      const auto backup_at = [&](int64_t t) {
        return return_backup(L::load(in.reward + at(t)), L::load(in.next_value + at(t)),
                             L::load(in.terminated + at(t)), L::load(in.truncated + at(t)), gamma);
      };
      // `returns` first holds the value of the part of each window that lies past the block.
      Backup<V> beyond{V{}, V{} + 1};
      for (int64_t t = begin, last = end - 1; t < end; ++t) {
        if (t > begin && last + 1 < in.steps) beyond = compose(beyond, backup_at(++last));
        L::store(returns + at(t), back_up(beyond, L::load(in.next_value + at(last))));
      }
      Backup<V> within{V{}, V{} + 1};
      for (int64_t t = end - 1; t >= begin; --t) {
        within = compose(backup_at(t), within);
        L::store(returns + at(t), back_up(within, L::load(returns + at(t))));
      }
    });
  }
}

// A few rows at a time keep the running advantage in a register and wide arrays in the cache.
template <class T>
void gae(const Rollout<T>& rollout, double gamma, double lam, double* carry, T* advantage,
         T* target) {
  const Rollout<T> in = rollout;
  const int64_t rows = in.columns > 32 ? 2 : 16;
  for (int64_t end = in.steps; end > 0; end -= rows) {
    for_each_vector(0, in.columns, [&]<class L>(L, int64_t column) {
      auto running = L::load(carry + column);
      for (int64_t t = end - 1; t >= end - smaller(rows, end); --t) {
        const int64_t i = t * in.columns + column;
        const auto value = L::load(in.value + i);
        const auto step =
            advantage_backup(L::load(in.reward + i), value, L::load(in.next_value + i),
                             L::load(in.terminated + i), L::load(in.truncated + i), gamma, lam);
        running = back_up(step, running);
        L::store(advantage + i, running);
        L::store(target + i, running + value);
      }
      L::store(carry + column, running);
    });
  }
}

}  // namespace
}  // namespace pyrl
