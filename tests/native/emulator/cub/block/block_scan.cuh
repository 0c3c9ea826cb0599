#pragma once

#include <cub/whole_block.h>

#include <numeric>

namespace cub {

template <class T, int threads>
struct BlockScan {
  struct TempStorage {
    T all[threads * 8];
  };
  explicit BlockScan(TempStorage& storage) : all(storage.all) {}

  template <int items, class Combine>
  void InclusiveScan(T (&in)[items], T (&out)[items], Combine combine, T& whole) {
    change_all(all, in, out,
               [&](T* begin, T* end) { std::partial_sum(begin, end, begin, combine); });
    whole = all[threads * items - 1];
  }

  T* all;
};

}  // namespace cub
