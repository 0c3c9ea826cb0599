#include "core/knn.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "core/selection.h"
#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

constexpr int64_t kQueriesPerPass = 64;
constexpr int64_t kWorkPerThread = 1 << 20;
constexpr int64_t kKeysPerStride = kScreenStreams * kBlockKeys;

// Some queries against one run of a table's keys. run() allocates nothing.
class Share {
 public:
  Share(const TableSearch& table, int64_t first_query, int64_t queries, int64_t begin, int64_t end)
      : search_(table.search),
        queries_(search_.queries + first_query * search_.width),
        begin_(begin),
        end_(end),
        room_(new Neighbour[queries * Best::room_for(search_.k)]),
        distances_(new float[queries * kRow]) {
    best_.reserve(queries);
    for (int64_t q = 0; q < queries; ++q)
      best_.emplace_back(&room_[q * Best::room_for(search_.k)], search_.k);
    if (!table.codes) return;
    coded_.resize(queries);
    for (int64_t q = 0; q < queries; ++q) table.codes->prepare(query(q), coded_[q]);
    coded_[0].screen.from_memory = true;
    waiting_.reset(new uint32_t[queries * kRow]);
    waiting_count_.resize(queries);
  }

  const Best& best(int64_t q) const { return best_[q]; }

  void run() {
    if (coded_.empty()) return scan(begin_, end_);
    // The keys that are left over come first, and give the screen a bound to start from.
    const int64_t strides = std::max<int64_t>(0, end_ - begin_ - 6 * search_.k) / kKeysPerStride;
    scan(begin_ + strides * kKeysPerStride, end_);
    const int64_t per_round = std::clamp<int64_t>(
        (coded_.size() > 1 ? 20'000 : 80'000) / (search_.width * kKeysPerStride), 1,
        kMostKeysPerRound / kKeysPerStride);
    for (int64_t done = 0, step = std::min<int64_t>(4, per_round); done < strides;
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
    const int64_t step = 4096 / (search_.width + 1) / 4 * 4 + 4;
    for (; begin < end; begin += kMostKeysPerRound) {
      const int64_t count = std::min(kMostKeysPerRound, end - begin);
      for (int64_t done = 0; done < count; done += step) {
        for (size_t q = 0; q < best_.size(); ++q)
          kernels().squared_distances(query(q), search_.keys + (begin + done) * search_.width,
                                      nullptr, std::min(step, count - done), search_.width,
                                      &distances_[q * kRow + done]);
      }
      for (size_t q = 0; q < best_.size(); ++q)
        best_[q].offer(&distances_[q * kRow], count, [begin](int64_t i) { return begin + i; });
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
    std::copy_n(survivors, waiting_count_[q] = count, &waiting_[q * kRow]);
  }

  void measure_waiting(size_t q) {
    if (!waiting_count_[q]) return;
    const uint32_t* slots = &waiting_[q * kRow];
    float distances[kMostKeysPerRound];
    kernels().squared_distances(query(q), search_.keys, slots, waiting_count_[q], search_.width,
                                distances);
    best_[q].offer(distances, waiting_count_[q], [slots](int64_t i) { return slots[i]; });
    bounds_stale_ |= uint64_t{1} << q;
  }

  // Not a power of two, which would put every query's row in the same cache sets.
  static constexpr int64_t kRow = kMostKeysPerRound + 16;

  Search search_;
  const float* queries_;
  int64_t begin_, end_;
  std::unique_ptr<Neighbour[]> room_;
  std::unique_ptr<float[]> distances_;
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
      const int64_t queries = queries_in(search);
      // Splitting the keys repeats the work of finding a bound, so many queries are split instead.
      const bool by_query = queries >= 8 * parts;
      if (!by_query) groups.push_back({&search, first, queries, shares.size(), parts});
      for (int64_t part = 0; part < parts; ++part) {
        if (by_query) {
          const int64_t begin = queries * part / parts,
                        count = queries * (part + 1) / parts - begin;
          groups.push_back({&search, first + begin, count, shares.size(), 1});
          shares.emplace_back(table, first + begin, count, 0, search.key_count);
        } else {
          shares.emplace_back(table, first, queries, edge(part), edge(part + 1));
        }
      }
    }
    parallel_for(int64_t(shares.size()), int(useful), [&](int64_t i) { shares[i].run(); });
    for (const Group& group : groups) merge(group, shares, candidates);
  }
}

}  // namespace pyrl
