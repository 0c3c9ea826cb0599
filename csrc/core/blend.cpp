#include "core/blend.h"

#include <algorithm>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {

constexpr int64_t kValuesPerTask = 1 << 14;
constexpr int64_t kValuesPerThread = 1 << 15;

void blend(std::span<const BlendSpan> spans, double tau, int threads) {
  const auto kernel = kernels().blend;
  int64_t values = 0;
  for (const BlendSpan& span : spans) values += span.count;
  threads = int(std::min<int64_t>(threads, values / kValuesPerThread));
  if (threads <= 1) {
    for (const BlendSpan& span : spans) kernel(span, 0, span.count, tau);
    return;
  }
  struct Task {
    const BlendSpan* span;
    int64_t begin, end;
  };
  const int64_t length =
      kValuesPerTask * std::max<int64_t>(1, values / kValuesPerTask / threads / 16);
  std::vector<Task> tasks;
  for (const BlendSpan& span : spans) {
    for (int64_t begin = 0; begin < span.count; begin += length)
      tasks.push_back({&span, begin, std::min(begin + length, span.count)});
  }
  parallel_for(int64_t(tasks.size()), threads,
               [&](int64_t i) { kernel(*tasks[i].span, tasks[i].begin, tasks[i].end, tau); });
}

}  // namespace pyrl
