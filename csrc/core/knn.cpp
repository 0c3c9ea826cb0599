#include "core/knn.h"

#include <algorithm>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

constexpr int64_t kQueriesPerPass = 64;
constexpr int64_t kMostKeysPerBlock = 256;
constexpr int64_t kWorkPerThread = 1 << 19;

// Keeps the k least candidates offered, in room for 2k that is halved whenever it fills.
class Best {
 public:
  Best(Neighbour* room, int64_t k) : room_(room), k_(k) {}

  bool takes(Neighbour candidate) const { return candidate < bound_; }

  void offer(Neighbour candidate) {
    if (!takes(candidate)) return;
    room_[count_++] = candidate;
    if (count_ < 2 * k_) return;
    std::nth_element(room_, room_ + k_, room_ + count_);
    bound_ = room_[count_ = k_];
  }

 private:
  Neighbour* room_;
  int64_t k_, count_ = 0;
  Neighbour bound_ = kNoNeighbour;
};

// Each block of keys meets every query while it is in the cache.
void scan(const Search& search, const float* queries, int64_t count, int64_t begin, int64_t end,
          Best* best) {
  const int64_t block =
      std::clamp<int64_t>(4096 / (search.width + 1) / 4 * 4 + 4, 4, kMostKeysPerBlock);
  float distances[kMostKeysPerBlock];
  for (; begin < end; begin += block) {
    const int64_t keys = std::min(block, end - begin);
    for (int64_t q = 0; q < count; ++q) {
      kernels().squared_distances(queries + q * search.width, search.keys + begin * search.width,
                                  keys, search.width, distances);
      uint32_t least = ~0u;
      for (int64_t i = 0; i < keys; ++i) least = std::min(least, distance_bits(distances[i]));
      Best own = best[q];
      if (!own.takes(neighbour(least, begin))) continue;
      for (int64_t i = 0; i < keys; ++i)
        own.offer(neighbour(distance_bits(distances[i]), begin + i));
      best[q] = own;
    }
  }
}

}  // namespace

void find_nearest(const Search& search, int threads) {
  for (int64_t first = 0; first < search.query_count; first += kQueriesPerPass) {
    const int64_t count = std::min(kQueriesPerPass, search.query_count - first);
    const int64_t worth = std::min(count * search.key_count * search.width / kWorkPerThread,
                                   search.key_count / search.k);
    const int64_t shares = std::max<int64_t>(1, std::min<int64_t>(worth, threads));
    const int64_t room = 2 * search.k;
    std::vector<Neighbour> found(count * shares * room, kNoNeighbour);
    std::vector<Best> best;
    for (int64_t share = 0; share < shares; ++share) {
      for (int64_t q = 0; q < count; ++q)
        best.emplace_back(&found[(q * shares + share) * room], search.k);
    }
    parallel_for(shares, threads, [&](int64_t share) {
      scan(search, search.queries + first * search.width, count, search.key_count * share / shares,
           search.key_count * (share + 1) / shares, &best[share * count]);
    });
    for (int64_t q = 0; q < count; ++q) {
      const auto own = found.begin() + q * shares * room;
      std::partial_sort(own, own + search.k, own + shares * room);
      for (int64_t rank = 0; rank < search.k; ++rank) report(search, first + q, rank, own[rank]);
    }
  }
}

}  // namespace pyrl
