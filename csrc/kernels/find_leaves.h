#pragma once

#include "kernels/vectors.h"
#include "logic/tree.h"

namespace pyrl {
namespace {

// A group of draws goes down one level at a time, so each draw's next node is fetched while the
// others are worked on.
void find_leaves(const TreeShape& shape, const double* tree, double* mass, int64_t* leaf,
                 int64_t count) {
  constexpr int64_t kGroup = 128;
  for (int64_t begin = 0; begin < count; begin += kGroup) {
    const int64_t end = smaller(begin + kGroup, count);
    for (int64_t i = begin; i < end; ++i) leaf[i] = 0;
    for (int level = shape.levels - 1; level >= 0; --level) {
      const double* nodes = tree + shape.start[level];
      const double* below = level > 0 ? tree + shape.start[level - 1] : nullptr;
      for_each_vector(begin, end, [&]<class L>(L, int64_t i) {
        typename L::Value children[kFanOut], rest = L::load(mass + i);
#pragma GCC unroll 8
        for (int c = 0; c < kFanOut; ++c)
          children[c] = L::build([&](int k) { return nodes[leaf[i + k] * kFanOut + c]; });
        const auto child = choose_child<typename L::Index>(children, rest);
        L::store(leaf + i, L::load(leaf + i) * kFanOut + child);
        L::store(mass + i, rest);
        if (below)
          for (int k = 0; k < L::width; ++k) __builtin_prefetch(below + leaf[i + k] * kFanOut);
      });
    }
  }
}

}  // namespace
}  // namespace pyrl
