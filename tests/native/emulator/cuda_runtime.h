// Enough of CUDA to run pyrl's kernels on a CPU, under the sanitizers. Blocks run one after the
// other. A block's threads are coroutines that switch only at barriers, in a shuffled order, so a
// missing barrier tends to show. Nothing here says how a real card behaves or how fast it is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
  unsigned x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

using cudaStream_t = void*;
using cudaError_t = int;
constexpr cudaError_t cudaSuccess = 0;
inline cudaError_t cudaGetDevice(int*) { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "error"; }
inline void cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  std::memset(to, value, bytes);
}

void emulate_grid(dim3 blocks, unsigned threads, const std::function<void()>& kernel);
void __syncthreads();
void __syncwarp();

template <class Kernel, class... Arguments>
void launch(Kernel kernel, dim3 blocks, unsigned threads, cudaStream_t,
            const Arguments&... arguments) {
  emulate_grid(blocks, threads, [&] { kernel(arguments...); });
}

using std::isfinite, std::max, std::min;

template <class T>
T __ldg(const T* from) {
  return *from;
}

template <class T, class U>
T atomicAdd(T* at, U value) {
  const T old = *at;
  *at += value;
  return old;
}

template <class T, class U>
void atomicMax(T* at, U value) {
  *at = std::max(*at, T(value));
}

inline int atomicCAS(int* at, int expected, int value) {
  const int old = *at;
  if (old == expected) *at = value;
  return old;
}

// Every thread of a block or warp leaves its value, and then `read` sees all of them.
template <class T, class Read>
auto exchange_values(const T& own, void (*barrier)(), Read read) {
  static T values[1024];
  values[threadIdx.x] = own;
  barrier();
  const auto result = read(values);
  barrier();
  return result;
}

int __syncthreads_or(int own);

inline unsigned __reduce_min_sync(unsigned, unsigned own) {
  return exchange_values(own, __syncwarp, [](const unsigned* all) {
    return *std::min_element(all + threadIdx.x / 32 * 32, all + threadIdx.x / 32 * 32 + 32);
  });
}

inline double __shfl_xor_sync(unsigned, double own, int apart) {
  return exchange_values(own, __syncwarp,
                         [=](const double* all) { return all[threadIdx.x ^ apart]; });
}
