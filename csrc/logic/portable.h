// The headers in logic/ hold the per-element rules that the CPU core, the SIMD kernels and the
// CUDA kernels all compile. A type parameter V is a scalar or a compiler vector, so these
// functions choose with ?: and never branch on a V.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define PYRL_LOGIC static __host__ __device__ __forceinline__
#else
// Internal linkage keeps a copy built for AVX from being linked into baseline code.
#define PYRL_LOGIC static inline __attribute__((always_inline))
#endif

namespace pyrl {

template <class To, class From>
PYRL_LOGIC To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace pyrl
