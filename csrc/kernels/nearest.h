// The passes over a row of distances that choosing the nearest needs. Distances are compared as
// their bits, so that a NaN comes last.
#pragma once

#include "kernels/lanes.h"
#include "logic/neighbour.h"

namespace pyrl {
namespace {

uint32_t bound_among(const float* distances, int64_t count, int64_t k) {
  int32_t low = INT32_MAX, high = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = int32_t(distance_bits(distances[i]));
    low = bits < low ? bits : low, high = bits > high ? bits : high;
  }
  for (int round = 0; round < 20 && low < high; ++round) {
    const int32_t middle = low + (high - low) / 2;
    int32_t within = 0;
    for (int64_t i = 0; i < count; ++i) within += int32_t(distance_bits(distances[i])) <= middle;
    within < k ? low = middle + 1 : high = middle;
    if (within >= k && within <= k + k / 4) break;
  }
  return uint32_t(high);
}

int64_t find_within(const float* distances, int64_t count, uint32_t bound, uint32_t* positions) {
  const int32_t limit = bound > INT32_MAX ? INT32_MAX : int32_t(bound);
  int64_t found = 0, i = 0;
  for (; i + 64 <= count; i += 64) {
    uint64_t within = 0;
    for (int at = 0; at < 64; at += kLanes) {
      const LaneBits bits = load_as<LaneBits>(distances + i + at) & INT32_MAX;
      within |= uint64_t(lanes_set(bits <= limit)) << at;
    }
    for (; within; within &= within - 1) positions[found++] = uint32_t(i + __builtin_ctzll(within));
  }
  for (; i < count; ++i) {
    positions[found] = uint32_t(i);
    found += distance_bits(distances[i]) <= bound;
  }
  return found;
}

}  // namespace
}  // namespace pyrl
