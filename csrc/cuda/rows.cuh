// One block works on one transition, its threads sharing each field's bytes.
#pragma once

#include "cuda/launch.cuh"

namespace pyrl {

inline unsigned threads_for_row(const CardReplay& replay) {
  return 32 * blocks_for(replay.record_bytes, 2048, 16);
}

struct alignas(16) Sixteen {
  uint64_t low, high;
  __device__ bool operator!=(const Sixteen& other) const {
    return low != other.low || high != other.high;
  }
};

// Calls work(a[i], b[i]) on this thread's pieces, which are the widest that the alignment allows.
template <class Work>
__device__ void for_own_pieces(std::byte* a, std::byte* b, int64_t bytes, Work work) {
  const auto as = [&](auto piece) {
    using Piece = decltype(piece);
    const int count = int(bytes / sizeof(Piece));
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += blockDim.x)
      work(reinterpret_cast<Piece*>(a)[i], reinterpret_cast<Piece*>(b)[i]);
  };
  const uintptr_t misalignment =
      reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b) | bytes;
  if (misalignment % 16 == 0) return as(Sixteen{});
  if (misalignment % 4 == 0) return as(uint32_t{});
  as(uint8_t{});
}

__device__ inline void copy_together(std::byte* to, std::byte* from, int64_t bytes) {
  for_own_pieces(to, from, bytes, [](auto& out, const auto& in) { out = in; });
}

__device__ inline void refuse(const CardReplay& replay, Refusal reason) {
  atomicCAS(reinterpret_cast<int*>(&state_of(replay).first_refusal), int(Refusal::kNone),
            int(reason));
}

}  // namespace pyrl
