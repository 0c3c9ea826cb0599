#pragma once

#include <cuda_runtime.h>

namespace cub {

// Lays the threads' items end to end in `all`, has one thread change them, and hands them back.
template <class T, int items, class Change>
void change_all(T* all, const T (&in)[items], T (&out)[items], Change change) {
  std::copy_n(in, items, all + threadIdx.x * items);
  __syncthreads();
  if (threadIdx.x == 0) change(all, all + blockDim.x * items);
  __syncthreads();
  std::copy_n(all + threadIdx.x * items, items, out);
}

}  // namespace cub
