#pragma once

#include <cuda_runtime.h>

#include <numeric>

namespace cub {

// As in CUB, only thread 0 gets the result.
template <class T, int threads>
struct BlockReduce {
  struct TempStorage {};
  explicit BlockReduce(TempStorage&) {}

  template <class Combine>
  T Reduce(T own, Combine combine) {
    return exchange_values(own, __syncthreads, [&](const T* all) {
      return threadIdx.x == 0 ? std::accumulate(all + 1, all + threads, all[0], combine) : T(NAN);
    });
  }
  T Sum(T own) { return Reduce(own, std::plus<T>()); }
};

}  // namespace cub
