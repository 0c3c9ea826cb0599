#pragma once

#include "core/block.h"
#include "logic/tree.h"

namespace pyrl {

// Non-negative float64 leaves, all zero at first, with O(log n) updates and draws. Parents are
// recomputed from their children, so rounding errors never accumulate. Methods trust their
// arguments and are not thread-safe.
class SumTree {
 public:
  SumTree(int64_t capacity, bool track_minimum);

  int64_t capacity() const { return capacity_; }
  size_t bytes() const { return sums_.bytes() + minima_.bytes(); }
  double leaf(int64_t index) const { return sums_.data<double>()[index]; }
  double total() const;
  // The smallest positive leaf, or kNoLeaf. Needs track_minimum.
  double minimum() const;

  // Keeps the leaves, and the result of every find(). Changes nothing if it throws.
  void grow(int64_t capacity);

  // Values lie in [0, kMaxPriority]; of duplicates the last wins. Overwrites `index`.
  void set(int64_t* index, const double* value, int64_t count);

  // The leaf whose share of the total holds each mass; never a zero leaf. Needs masses >= 0 and a
  // positive total. Overwrites `mass`.
  void find(double* mass, int64_t* index, int64_t count) const;

 private:
  double* sums(int level) const { return sums_.data<double>() + shape_.start[level]; }
  double* minima(int level) const;
  template <class NodeAt>
  void refresh(int level, int64_t count, NodeAt node_at);
  void refresh_from(int level);

  int64_t capacity_;
  bool track_minimum_;
  TreeShape shape_;
  Block sums_;
  Block minima_;  // levels 1 and up; the leaves are shared with sums_
};

}  // namespace pyrl
