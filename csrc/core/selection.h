// Choosing a search's k nearest from the distances that it has measured.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "kernels/dispatch.h"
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
    // Counting is vectorised, and much cheaper than keeping candidates.
    if (bound_ == kNoNeighbour && count >= 2 * k_)
      bound_ = neighbour(kernels().bound_among(distances, count, k_), UINT32_MAX);
    const Neighbour bound = bound_;
    uint32_t positions[kMostKeysPerRound];
    const int64_t found = kernels().find_within(distances, count, uint32_t(bound >> 32), positions);
    Neighbour* end = room_ + count_;
    for (const uint32_t i : std::span(positions, found)) {
      *end = neighbour(distance_bits(distances[i]), slot_of(i));
      end += *end < bound;
    }
    count_ = end - room_;
    if (count_ >= k_ + (k_ + 1) / 2) bound_ = keep_least(room_, std::exchange(count_, k_), k_);
  }

 private:
  Neighbour* room_;
  int64_t k_, count_ = 0;
  Neighbour bound_ = kNoNeighbour;
};

}  // namespace pyrl
