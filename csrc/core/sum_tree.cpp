#include "core/sum_tree.h"

#include <algorithm>

#include "kernels/dispatch.h"

namespace pyrl {

SumTree::SumTree(int64_t capacity, bool track_minimum)
    : capacity_(capacity),
      track_minimum_(track_minimum),
      shape_(tree_shape(capacity)),
      sums_(shape_.start[shape_.levels], sizeof(double)),
      minima_(track_minimum ? shape_.start[shape_.levels] - shape_.start[1] : 0, sizeof(double)) {}

double* SumTree::minima(int level) const {
  return level == 0 ? sums(0) : minima_.data<double>() + (shape_.start[level] - shape_.start[1]);
}

double SumTree::total() const { return node_sum(sums(shape_.levels - 1)); }

double SumTree::minimum() const { return node_minimum(minima(shape_.levels - 1)); }

// Recomputes the parents' entries for `count` nodes of `level`.
template <class NodeAt>
void SumTree::refresh(int level, int64_t count, NodeAt node_at) {
  const auto each = [&](const double* nodes, double* parents, auto reduce) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t node = node_at(i);
      parents[node] = reduce(nodes + node * kFanOut);
    }
  };
  each(sums(level), sums(level + 1), [](const double* node) { return node_sum(node); });
  if (track_minimum_)
    each(minima(level), minima(level + 1), [](const double* node) { return node_minimum(node); });
}

void SumTree::refresh_from(int level) {
  for (; level + 1 < shape_.levels; ++level)
    refresh(level, nodes_at(shape_, level), [](int64_t node) { return node; });
}

void SumTree::grow(int64_t capacity) {
  if (capacity <= capacity_) return;
  SumTree larger(capacity, track_minimum_);
  std::copy_n(sums(0), capacity_, larger.sums(0));
  larger.refresh_from(0);
  *this = std::move(larger);
}

void SumTree::set(int64_t* index, const double* value, int64_t count) {
  double* leaves = sums(0);
  for (int64_t i = 0; i < count; ++i) leaves[index[i]] = value[i];
  int level = 0;
  for (; level + 1 < shape_.levels && count < nodes_at(shape_, level); ++level) {
    // Neighbours, which adds and stratified draws give, share their parents.
    int64_t distinct = 0, previous = -1;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t node = int64_t(uint64_t(index[i]) / kFanOut);
      index[distinct] = node;
      distinct += node != previous;
      previous = node;
    }
    count = distinct;
    refresh(level, count, [index](int64_t i) { return index[i]; });
  }
  refresh_from(level);
}

void SumTree::find(double* mass, int64_t* index, int64_t count) const {
  kernels().find_leaves(shape_, sums(0), mass, index, count);
}

}  // namespace pyrl
