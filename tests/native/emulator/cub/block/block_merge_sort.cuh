#pragma once

#include <cub/whole_block.h>

namespace cub {

template <class T, int threads, int items>
struct BlockMergeSort {
  struct TempStorage {
    T all[threads * items];
  };
  explicit BlockMergeSort(TempStorage& storage) : all(storage.all) {}

  template <class Less>
  void Sort(T (&own)[items], Less less) {
    change_all(all, own, own, [&](T* begin, T* end) { std::sort(begin, end, less); });
  }

  T* all;
};

}  // namespace cub
