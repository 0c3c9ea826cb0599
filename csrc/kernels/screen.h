// The first pass of an exact search: rules keys out from their 8-bit codes.
#pragma once

#include "kernels/kernels.h"
#include "kernels/lanes.h"

namespace pyrl {
namespace {

typedef uint16_t Shorts __attribute__((vector_size(PYRL_VECTOR_BYTES)));

// In each 16 bits, the sum of two unsigned bytes of `keys` times two signed ones of `query`. Query
// bytes are at most kQueryLevels in size, so it fits.
PYRL_LOGIC Shorts multiply_pairs(Shorts keys, LaneBits query) {
#if defined(__AVX512BW__)
  return Shorts(_mm512_maddubs_epi16(__m512i(keys), __m512i(query)));
#elif defined(__AVX2__) && PYRL_VECTOR_BYTES == 32
  return Shorts(_mm256_maddubs_epi16(__m256i(keys), __m256i(query)));
#else
  typedef int16_t Signed __attribute__((vector_size(PYRL_VECTOR_BYTES)));
  const Shorts low = Shorts(Signed(Shorts(query) << 8) >> 8), high = Shorts(Signed(query) >> 8);
  return (keys & 255) * low + (keys >> 8) * high;
#endif
}

// In each lane, the sum of its two signed halves.
PYRL_LOGIC LaneBits add_pairs(Shorts pairs) {
#if defined(__AVX512BW__)
  return LaneBits(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi16(1)));
#elif defined(__AVX2__) && PYRL_VECTOR_BYTES == 32
  return LaneBits(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
#else
  typedef uint32_t Bits __attribute__((vector_size(PYRL_VECTOR_BYTES)));
  return (LaneBits(Bits(pairs) << 16) >> 16) + (LaneBits(pairs) >> 16);
#endif
}

// Four blocks that lie far apart advance together, since one core reads several streams faster.
template <bool from_memory>
int64_t screen_blocks(const Screen& given, int64_t first_block, int64_t blocks, int64_t apart,
                      uint32_t* survivors) {
  constexpr int kPerBlock = kBlockKeys / kLanes, kVectors = kScreenStreams * kPerBlock;
  const Screen s = given;
  const int64_t block_bytes = code_block_bytes(s.groups);
  int64_t found = 0;
  for (int64_t block = first_block; block < first_block + blocks; ++block) {
    const uint8_t* const codes = s.codes + block * block_bytes;
    const auto at = [&](int v, int64_t offset) {
      return codes + v / kPerBlock * apart * block_bytes + offset +
             v % kPerBlock * PYRL_VECTOR_BYTES;
    };
    LaneBits dots[kVectors] = {};
    for (int64_t group = 0; group < s.groups; group += kGroupsPerSum) {
      LaneBits query[kGroupsPerSum];
      for (int g = 0; g < kGroupsPerSum; ++g)
        query[g] = LaneBits{} + load_as<int32_t>(s.query + 4 * (group + g));
      const Shorts offsets =
          Shorts(LaneBits{} + load_as<int32_t>(s.offsets + group / kGroupsPerSum * 2));
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        Shorts sums = offsets;
#pragma GCC unroll 4
        for (int g = 0; g < kGroupsPerSum; ++g) {
          const uint8_t* line = at(v, (group + g) * 64);
          if (from_memory && v % kPerBlock == 0)
            __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(line) + 1024));
          sums += multiply_pairs(load_as<Shorts>(line), query[g]);
        }
        dots[v] += add_pairs(sums);
      }
    }
    uint64_t ruled_out = 0;
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const Lanes step = load_as<Lanes>(at(v, s.groups * 64));
      const Lanes base = load_as<Lanes>(at(v, s.groups * 64 + 64));
      const Lanes slope = multiply_add(__builtin_convertvector(dots[v], Lanes),
                                       in_every_lane(s.per_dot), in_every_lane(s.slope));
      // A NaN anywhere lets the key through.
      ruled_out |= uint64_t(lanes_set(multiply_add(step, slope, base) > s.limit)) << (v * kLanes);
    }
    for (uint64_t kept = ~ruled_out; kept; kept &= kept - 1) {
      const int bit = __builtin_ctzll(kept);
      survivors[found++] =
          uint32_t((block + bit / kBlockKeys * apart) * kBlockKeys + bit % kBlockKeys);
    }
  }
  return found;
}

int64_t screen(const Screen& s, int64_t first_block, int64_t blocks, int64_t apart,
               uint32_t* survivors) {
  static_assert(kScreenStreams * kBlockKeys == 64);
  return (s.from_memory ? screen_blocks<true> : screen_blocks<false>)(s, first_block, blocks, apart,
                                                                      survivors);
}

}  // namespace
}  // namespace pyrl
