// The first pass of an exact search: rules keys out from their 8-bit codes.
#pragma once

#include "kernels/kernels.h"
#include "kernels/lanes.h"

namespace pyrl {
namespace {

// In each lane, the sum of four unsigned bytes of `keys` times four signed ones of `query`. Query
// bytes are at most kQueryLevels in size, so the sum of two products fits 16 bits.
PYRL_LOGIC LaneBits dot_bytes(LaneBits keys, LaneBits query) {
#if defined(__AVX512BW__)
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(keys), __m512i(query));
  return LaneBits(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#elif defined(__AVX2__) && PYRL_VECTOR_BYTES == 32
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(keys), __m256i(query));
  return LaneBits(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#else
  typedef uint16_t Shorts __attribute__((vector_size(PYRL_VECTOR_BYTES)));
  typedef int16_t SignedShorts __attribute__((vector_size(PYRL_VECTOR_BYTES)));
  typedef uint32_t Bits __attribute__((vector_size(PYRL_VECTOR_BYTES)));
  const SignedShorts low = SignedShorts(Shorts(query) << 8) >> 8, high = SignedShorts(query) >> 8;
  const Bits pairs = Bits(SignedShorts(Shorts(keys) & 255) * low + SignedShorts(Shorts(keys) >> 8) * high);
  return (LaneBits(pairs << 16) >> 16) + (LaneBits(pairs) >> 16);
#endif
}

PYRL_LOGIC uint32_t lanes_set(LaneBits mask) {
#if defined(__AVX512DQ__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__) && PYRL_VECTOR_BYTES == 32
  return uint32_t(_mm256_movemask_ps(__m256(mask)));
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= uint32_t(mask[lane]) & 1u << lane;
  return bits;
#endif
}

// Four blocks that lie far apart advance together, since one core reads several streams faster.
int64_t screen(const Screen& given, int64_t first_block, int64_t blocks, int64_t apart,
               uint32_t* survivors) {
  constexpr int kPerBlock = kBlockKeys / kLanes, kVectors = kScreenStreams * kPerBlock;
  const Screen s = given;
  const int64_t block_bytes = code_block_bytes(s.groups);
  int64_t found = 0;
  for (int64_t block = first_block; block < first_block + blocks; ++block) {
    const uint8_t* const codes = s.codes + block * block_bytes;
    const auto at = [&](int v, int64_t offset) {
      return codes + v / kPerBlock * apart * block_bytes + offset + v % kPerBlock * PYRL_VECTOR_BYTES;
    };
    LaneBits dots[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) dots[v] = LaneBits{} + s.query_offset;
    for (int64_t group = 0; group < s.groups; ++group) {
      const LaneBits query = LaneBits{} + load_as<int32_t>(s.query + 4 * group);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        if (v % kPerBlock == 0 && s.from_memory)
          __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(at(v, group * 64)) + 1024));
        dots[v] += dot_bytes(load_as<LaneBits>(at(v, group * 64)), query);
      }
    }
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const Lanes step = load_as<Lanes>(at(v, s.groups * 64));
      const Lanes norm = load_as<Lanes>(at(v, s.groups * 64 + 64));
      const Lanes cross = __builtin_convertvector(dots[v], Lanes) * (step * s.twice_query_step);
      const Lanes reach = multiply_add(step, in_every_lane(s.error_per_step), in_every_lane(s.reach));
      // A NaN anywhere lets the key through.
      uint32_t kept = lanes_set(~((norm + s.query_norm) - cross > reach * reach));
      const int64_t first = (block + v / kPerBlock * apart) * kBlockKeys + v % kPerBlock * kLanes;
      for (; kept; kept &= kept - 1) survivors[found++] = uint32_t(first + __builtin_ctz(kept));
    }
  }
  return found;
}

}  // namespace
}  // namespace pyrl
