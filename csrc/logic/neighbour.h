// A candidate of a nearest-neighbour search as one integer that sorts nearest first. Of equal
// distances the lower slot comes first, and NaN comes last.
#pragma once

#include "logic/portable.h"

namespace pyrl {

using Neighbour = uint64_t;
constexpr Neighbour kNoNeighbour = ~Neighbour{0};
constexpr int64_t kMaxKeys = int64_t{1} << 31;

// Contiguous rows of `width` floats. 1 <= k <= key_count <= kMaxKeys.
struct Search {
  const float* keys;
  const float* queries;
  int64_t key_count, query_count, width, k;
  float* squared_distance;  // query_count x k
  int64_t* slot;
};

// Non-negative floats sort as their bits do.
PYRL_LOGIC uint32_t distance_bits(float squared_distance) {
  return same_bits<uint32_t>(squared_distance) & 0x7fffffff;
}

PYRL_LOGIC Neighbour neighbour(uint32_t bits, int64_t slot) {
  return Neighbour(bits) << 32 | uint32_t(slot);
}

PYRL_LOGIC void report(const Search& search, int64_t query, int64_t rank, Neighbour found) {
  search.squared_distance[query * search.k + rank] = same_bits<float>(uint32_t(found >> 32));
  search.slot[query * search.k + rank] = uint32_t(found);
}

}  // namespace pyrl
