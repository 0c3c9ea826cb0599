// Choosing a search's k nearest from the distances that it has measured.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "logic/neighbour.h"

namespace pyrl {

constexpr int64_t kMostKeysPerRound = 1024;

// Moves the k least to the front, and returns the largest of them. Comparisons of distances cannot
// be predicted, so the partition has no branch.
inline Neighbour keep_least(Neighbour* all, int64_t count, int64_t k) {
  int64_t low = 0, high = count;
  for (int rounds = 0; high - low > 2 && rounds < 48; ++rounds) {
    Neighbour &first = all[low], &middle = all[(low + high) / 2], &last = all[high - 1];
    const Neighbour least = std::min({first, middle, last}), most = std::max({first, middle, last});
    const Neighbour pivot = first ^ middle ^ last ^ least ^ most;
    first = least, middle = most, last = pivot;
    int64_t below = low;
    for (int64_t i = low; i < high - 1; ++i) {
      const Neighbour value = all[i];
      all[i] = all[below], all[below] = value;
      below += value < pivot;
    }
    std::swap(all[below], last);
    if (below == k - 1) return pivot;
    below < k ? low = below + 1 : high = below;
  }
  std::nth_element(all + low, all + k - 1, all + high);
  return all[k - 1];
}

// Keeps the k least candidates offered, in room that is cut back to k whenever it fills.
class Best {
 public:
  static int64_t room_for(int64_t k) { return 2 * k + kMostKeysPerRound; }
  Best(Neighbour* room, int64_t k) : room_(room), k_(k) {}

  std::span<const Neighbour> kept() const { return {room_, size_t(count_)}; }
  // NaN until k have come.
  float bound() const { return same_bits<float>(uint32_t(bound_ >> 32)); }

  // Up to kMostKeysPerRound at a time.
  template <class SlotOf>
  void offer(const float* distances, int64_t count, SlotOf slot_of) {
    uint32_t least = ~0u;
    for (int64_t i = 0; i < count; ++i) least = std::min(least, distance_bits(distances[i]));
    if (least > bound_ >> 32) return;
    if (bound_ == kNoNeighbour && count >= 2 * k_) bound_ = bound_among(distances, count, least);
    const Neighbour bound = bound_;
    Neighbour* end = room_ + count_;
    for (int64_t i = 0; i < count; ++i) {
      *end = neighbour(distance_bits(distances[i]), slot_of(i));
      end += *end < bound;
    }
    count_ = end - room_;
    if (count_ >= k_ + (k_ + 1) / 2) bound_ = keep_least(room_, std::exchange(count_, k_), k_);
  }

 private:
  // One that at least k of the distances are under, and seldom many more. Counting is vectorised,
  // and much cheaper than keeping candidates.
  Neighbour bound_among(const float* distances, int64_t count, int32_t low) const {
    int32_t high = 0;
    for (int64_t i = 0; i < count; ++i) high = std::max(high, int32_t(distance_bits(distances[i])));
    for (int round = 0; round < 20 && low < high; ++round) {
      const int32_t middle = low + (high - low) / 2;
      int32_t within = 0;
      for (int64_t i = 0; i < count; ++i) within += int32_t(distance_bits(distances[i])) <= middle;
      within < k_ ? low = middle + 1 : high = middle;
      if (within >= k_ && within <= k_ + k_ / 4) break;
    }
    return neighbour(uint32_t(high), UINT32_MAX);
  }

  Neighbour* room_;
  int64_t k_, count_ = 0;
  Neighbour bound_ = kNoNeighbour;
};

}  // namespace pyrl
