#include "core/knn.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

constexpr int64_t kQueriesPerPass = 64;
constexpr int64_t kMostKeysPerRound = 512;
constexpr int64_t kWorkPerThread = 1 << 20;
constexpr int64_t kKeysPerStride = kScreenStreams * kBlockKeys;

// Moves the k least to the front, and returns the largest of them. Comparisons of distances cannot
// be predicted, so the partition has no branch.
Neighbour keep_least(Neighbour* all, int64_t count, int64_t k) {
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
  Neighbour* room_;
  int64_t k_, count_ = 0;
  Neighbour bound_ = kNoNeighbour;
};

// Some queries against one run of a table's keys. run() allocates nothing.
class Share {
 public:
  Share(const TableSearch& table, int64_t first_query, int64_t queries, int64_t begin, int64_t end)
      : search_(table.search),
        queries_(search_.queries + first_query * search_.width),
        begin_(begin),
        end_(end),
        room_(new Neighbour[queries * Best::room_for(search_.k)]) {
    for (int64_t q = 0; q < queries; ++q)
      best_.emplace_back(&room_[q * Best::room_for(search_.k)], search_.k);
    if (!table.codes) return;
    coded_.resize(queries);
    for (int64_t q = 0; q < queries; ++q) table.codes->prepare(query(q), coded_[q]);
    coded_[0].screen.from_memory = true;
    waiting_.reset(new uint32_t[queries * kMostKeysPerRound]);
    waiting_count_.resize(queries);
  }

  const Best& best(int64_t q) const { return best_[q]; }

  void run() {
    if (coded_.empty()) return scan(begin_, end_);
    // The keys that are left over come first, and give the screen a bound to start from.
    const int64_t strides = std::max<int64_t>(0, end_ - begin_ - 2 * search_.k) / kKeysPerStride;
    scan(begin_ + strides * kKeysPerStride, end_);
    const int64_t per_round = std::clamp<int64_t>(
        (coded_.size() > 1 ? 20'000 : 80'000) / (search_.width * kKeysPerStride), 1,
        kMostKeysPerRound / kKeysPerStride);
    for (int64_t done = 0, step = 1; done < strides;
         done += step, step = std::min(2 * step, per_round)) {
      const int64_t block = begin_ / kBlockKeys + done, blocks = std::min(step, strides - done);
      for (size_t q = 0; q < coded_.size(); ++q) {
        if (q > 0) fetch_part(q - 1, coded_.size() - 1, block + blocks, blocks, strides);
        screen(q, block, blocks, strides);
      }
    }
    for (size_t q = 0; q < coded_.size(); ++q) measure_waiting(q);
  }

 private:
  const float* query(int64_t q) const { return queries_ + q * search_.width; }

  // Each run of keys meets every query while it is in the cache.
  void scan(int64_t begin, int64_t end) {
    const int64_t step = std::clamp<int64_t>(4096 / (search_.width + 1) / 4 * 4 + 4, 4, 256);
    float distances[kMostKeysPerRound];
    for (; begin < end; begin += step) {
      const int64_t count = std::min(step, end - begin);
      for (size_t q = 0; q < best_.size(); ++q) {
        kernels().squared_distances(query(q), search_.keys + begin * search_.width, nullptr, count,
                                    search_.width, distances);
        best_[q].offer(distances, count, [begin](int64_t i) { return begin + i; });
      }
    }
  }

  // The later queries of a round find its codes in the cache, and share out fetching the next.
  void fetch_part(int64_t part, int64_t parts, int64_t block, int64_t blocks, int64_t apart) const {
    const Screen& screen = coded_[0].screen;
    const int64_t bytes = code_block_bytes(screen.groups), lines = blocks * bytes / 64;
    for (int64_t line = lines * part / parts, end = lines * (part + 1) / parts; line < end;
         ++line) {
      for (int stream = 0; stream < kScreenStreams; ++stream) {
        const uintptr_t at = uintptr_t(screen.codes) + (block + stream * apart) * bytes + 64 * line;
        __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
      }
    }
  }

  // Survivors wait for a round, while their keys are fetched.
  void screen(size_t q, int64_t block, int64_t blocks, int64_t apart) {
    uint32_t survivors[kMostKeysPerRound];
    if (bounds_stale_ >> q & 1) coded_[q].keep_within(best_[q].bound());
    bounds_stale_ &= ~(uint64_t{1} << q);
    const int64_t count = kernels().screen(coded_[q].screen, block, blocks, apart, survivors);
    for (int64_t i = 0; i < std::min<int64_t>(count, 16); ++i) {
      for (int64_t at = 0; at < std::min<int64_t>(search_.width, 128); at += 16)
        __builtin_prefetch(search_.keys + survivors[i] * search_.width + at, 0, 2);
    }
    measure_waiting(q);
    std::copy_n(survivors, waiting_count_[q] = count, &waiting_[q * kMostKeysPerRound]);
  }

  void measure_waiting(size_t q) {
    if (!waiting_count_[q]) return;
    const uint32_t* slots = &waiting_[q * kMostKeysPerRound];
    float distances[kMostKeysPerRound];
    kernels().squared_distances(query(q), search_.keys, slots, waiting_count_[q], search_.width,
                                distances);
    best_[q].offer(distances, waiting_count_[q], [slots](int64_t i) { return slots[i]; });
    bounds_stale_ |= uint64_t{1} << q;
  }

  Search search_;
  const float* queries_;
  int64_t begin_, end_;
  std::unique_ptr<Neighbour[]> room_;
  std::vector<Best> best_;
  std::vector<KeyCodes::Query> coded_;
  std::unique_ptr<uint32_t[]> waiting_;
  std::vector<int64_t> waiting_count_;
  uint64_t bounds_stale_ = ~uint64_t{0};  // a bit for each query
};

// The shares [first_share, first_share + parts) hold these queries' candidates.
struct Group {
  const Search* search;
  int64_t first_query, queries;
  size_t first_share;
  int64_t parts;
};

void merge(const Group& group, std::span<const Share> shares, std::vector<Neighbour>& all) {
  const Search& search = *group.search;
  for (int64_t q = 0; q < group.queries; ++q) {
    all.clear();
    for (const Share& share : shares.subspan(group.first_share, group.parts))
      all.insert(all.end(), share.best(q).kept().begin(), share.best(q).kept().end());
    keep_least(all.data(), int64_t(all.size()), search.k);
    std::sort(all.begin(), all.begin() + search.k);
    for (int64_t rank = 0; rank < search.k; ++rank)
      report(search, group.first_query + q, rank, all[rank]);
  }
}

}  // namespace

void find_nearest(std::span<const TableSearch> tables, int threads) {
  std::vector<Neighbour> candidates;
  for (int64_t first = 0;; first += kQueriesPerPass) {
    const auto queries_in = [&](const Search& search) {
      return std::clamp<int64_t>(search.query_count - first, 0, kQueriesPerPass);
    };
    const auto work_in = [&](const Search& search) {
      return double(queries_in(search)) * double(search.key_count) * double(search.width + 8);
    };
    double work = 0;
    for (const TableSearch& table : tables) work += work_in(table.search);
    if (work == 0) return;
    const double useful =
        std::clamp<double>(int64_t(work / kWorkPerThread), 1, std::max(threads, 1));

    std::vector<Share> shares;
    std::vector<Group> groups;
    for (const TableSearch& table : tables) {
      const Search& search = table.search;
      if (!queries_in(search)) continue;
      const int64_t parts =
          std::max<int64_t>(1, std::min(int64_t(useful * work_in(search) / work + 0.9),
                                        search.key_count / search.k / 4));
      const auto edge = [&](int64_t part) {
        return part == parts ? search.key_count
                             : search.key_count * part / parts / kBlockKeys * kBlockKeys;
      };
      groups.push_back({&search, first, queries_in(search), shares.size(), parts});
      for (int64_t part = 0; part < parts; ++part)
        shares.emplace_back(table, first, queries_in(search), edge(part), edge(part + 1));
    }
    parallel_for(int64_t(shares.size()), int(useful), [&](int64_t i) { shares[i].run(); });
    for (const Group& group : groups) merge(group, shares, candidates);
  }
}

}  // namespace pyrl
