#include "core/updates.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

constexpr int64_t kValuesPerThread = 1 << 15;

// Spans cut into pieces for the thread pool.
template <class Span>
class Pieces {
 public:
  Pieces(std::span<const Span> spans, int threads) {
    const int64_t values = values_in(spans);
    threads_ = int(std::min<int64_t>(threads, values / kValuesPerThread));
    const int64_t length = std::max<int64_t>(1, values >> 21) << 14;
    pieces_.reserve(spans.size() + values / length);
    for (const Span& span : spans) {
      for (int64_t begin = 0; begin < span.count; begin += length)
        pieces_.push_back({&span, begin, std::min(begin + length, span.count)});
    }
  }

  size_t size() const { return pieces_.size(); }

  // Calls work(number, span, begin, end) for each piece.
  template <class Work>
  void run(Work work) const {
    parallel_for(int64_t(size()), threads_,
                 [&](int64_t i) { work(i, *pieces_[i].span, pieces_[i].begin, pieces_[i].end); });
  }

 private:
  struct Piece {
    const Span* span;
    int64_t begin, end;
  };
  std::vector<Piece> pieces_;
  int threads_;
};

}  // namespace

void blend(std::span<const BlendSpan> spans, double tau, int threads) {
  if (values_in(spans) < 2 * kValuesPerThread) {
    for (const BlendSpan& span : spans) kernels().blend(span, 0, span.count, tau);
    return;
  }
  Pieces(spans, threads).run([tau](int64_t, const BlendSpan& span, int64_t begin, int64_t end) {
    kernels().blend(span, begin, end, tau);
  });
}

void adam(std::span<const AdamSpan> spans, double max_norm, float tau, int threads) {
  const Pieces pieces(spans, threads);
  float clip = 1;
  if (!std::isinf(max_norm)) {
    std::vector<double> sums(pieces.size());
    pieces.run([&](int64_t i, const AdamSpan& span, int64_t begin, int64_t end) {
      sums[i] = kernels().sum_of_squares(span.gradient + begin, end - begin);
    });
    clip = clip_factor(std::accumulate(sums.begin(), sums.end(), 0.0), max_norm);
  }
  pieces.run([=](int64_t, const AdamSpan& span, int64_t begin, int64_t end) {
    kernels().adam(span, begin, end, clip, tau);
  });
}

}  // namespace pyrl
