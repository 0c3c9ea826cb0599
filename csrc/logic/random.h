// SplitMix64 (Steele, Lea and Flood 2014). Its state advances by a constant, so the k-th number
// ahead needs none of the numbers before it.
#pragma once

#include "logic/portable.h"

namespace pyrl {

PYRL_LOGIC uint64_t skip_ahead(uint64_t state, uint64_t count) {
  return state + count * 0x9e3779b97f4a7c15ull;
}

PYRL_LOGIC uint64_t random_bits(uint64_t state) {
  state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9ull;
  state = (state ^ (state >> 27)) * 0x94d049bb133111ebull;
  return state ^ (state >> 31);
}

// Uniform on [0, 1).
PYRL_LOGIC double random_unit(uint64_t bits) { return double(int64_t(bits >> 11)) * 0x1p-53; }

// Draw `index` of `count` from a total mass: from its own equal share of it, if stratified.
PYRL_LOGIC double drawn_mass(uint64_t bits, int64_t index, int64_t count, double total,
                             bool stratified) {
  return (double(stratified ? index : 0) + random_unit(bits)) *
         (stratified ? total / double(count) : total);
}

// Uniform on [0, bound). The unused part of `bits` is left in it for a second draw.
PYRL_LOGIC int64_t random_below(uint64_t& bits, int64_t bound) {
  const unsigned __int128 product = static_cast<unsigned __int128>(bits) * uint64_t(bound);
  bits = uint64_t(product);
  return int64_t(product >> 64);
}

}  // namespace pyrl
