#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels.h"

// The tests' emulator has a launch() of its own, since only nvcc knows this syntax.
#ifdef __CUDACC__
template <class Kernel, class... Arguments>
void launch(Kernel kernel, dim3 blocks, unsigned threads, cudaStream_t stream,
            const Arguments&... arguments) {
  kernel<<<blocks, threads, 0, stream>>>(arguments...);
}
#endif

namespace pyrl {

// Runs enqueue(stream) with the queue's device current, and restores the caller's.
template <class Enqueue>
CudaError on_queue(Queue queue, Enqueue enqueue) {
  int before = queue.device;
  cudaError_t status = cudaGetDevice(&before);
  if (status == cudaSuccess && before != queue.device) status = cudaSetDevice(queue.device);
  if (status == cudaSuccess) enqueue(static_cast<cudaStream_t>(queue.stream));
  const cudaError_t launched = cudaGetLastError();
  if (before != queue.device) cudaSetDevice(before);
  if (status == cudaSuccess) status = launched;
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// Enough blocks for `count` items. Kernels loop over the grid, so the cap loses none.
inline unsigned blocks_for(int64_t count, int64_t per_block, int64_t most = 1 << 22) {
  const int64_t blocks = (count + per_block - 1) / per_block;
  return unsigned(blocks < 1 ? 1 : blocks < most ? blocks : most);
}

__device__ inline int64_t grid_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int64_t grid_size() { return int64_t(gridDim.x) * blockDim.x; }

void add_update_kernels(CudaKernels&);
void add_return_kernels(CudaKernels&);
void add_search_kernels(CudaKernels&);
void add_replay_writers(CudaKernels&);
void add_replay_readers(CudaKernels&);

inline CudaKernels all_kernels() {
  CudaKernels kernels{};
  add_update_kernels(kernels);
  add_return_kernels(kernels);
  add_search_kernels(kernels);
  add_replay_writers(kernels);
  add_replay_readers(kernels);
  return kernels;
}

}  // namespace pyrl
