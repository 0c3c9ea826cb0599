// A sum tree whose nodes have eight float64 children: one cache line a node.
#pragma once

#include "logic/portable.h"

namespace pyrl {

constexpr int kFanOut = 8;
constexpr int kMaxTreeLevels = 14;
constexpr int64_t kMaxCapacity = int64_t{1} << 40;
// kMaxCapacity leaves of this size still have a finite sum.
constexpr double kMaxPriority = 1e290;
constexpr double kNoLeaf = __builtin_huge_val();

// Where each level starts in one array of doubles. Level 0 holds the leaves, the top level is a
// single node, and every level is padded with zeros to whole nodes.
struct TreeShape {
  int levels;
  int64_t start[kMaxTreeLevels + 1];  // start[levels] is the array's length
};

PYRL_LOGIC TreeShape tree_shape(int64_t leaves) {
  TreeShape shape{};
  int64_t nodes = leaves;
  do {
    nodes = (nodes + kFanOut - 1) / kFanOut;
    shape.start[shape.levels + 1] = shape.start[shape.levels] + nodes * kFanOut;
    ++shape.levels;
  } while (nodes > 1);
  return shape;
}

PYRL_LOGIC int64_t nodes_at(const TreeShape& shape, int level) {
  return (shape.start[level + 1] - shape.start[level]) / kFanOut;
}

PYRL_LOGIC double node_sum(const double* c) {
  return ((c[0] + c[2]) + (c[4] + c[6])) + ((c[1] + c[3]) + (c[5] + c[7]));
}

// The smallest child above zero, or kNoLeaf.
PYRL_LOGIC double node_minimum(const double* children) {
  double least = kNoLeaf;
  for (int k = 0; k < kFanOut; ++k) {
    const double child = children[k] > 0 ? children[k] : kNoLeaf;
    least = child < least ? child : least;
  }
  return least;
}

// Picks the child that holds `mass` and subtracts what lies before it. Needs mass >= 0 and a
// positive child. Each halving enters a positive half whatever rounding has done to `mass`, so a
// zero child is never picked.
template <class Index, class V>
PYRL_LOGIC Index choose_child(const V (&c)[kFanOut], V& mass) {
  const V zero{};
  const Index none{};
  const V pair[4] = {c[0] + c[1], c[2] + c[3], c[4] + c[5], c[6] + c[7]};

  V left = pair[0] + pair[1];
  const auto half = (mass >= left) & (pair[2] + pair[3] > zero);
  mass -= half ? left : zero;

  left = half ? pair[2] : pair[0];
  const auto quarter = (mass >= left) & ((half ? pair[3] : pair[1]) > zero);
  mass -= quarter ? left : zero;

  left = quarter ? (half ? c[6] : c[2]) : (half ? c[4] : c[0]);
  const V right = quarter ? (half ? c[7] : c[3]) : (half ? c[5] : c[1]);
  const auto odd = (mass >= left) & (right > zero);
  mass -= odd ? left : zero;

  return (half ? none + 4 : none) + (quarter ? none + 2 : none) + (odd ? none + 1 : none);
}

}  // namespace pyrl
