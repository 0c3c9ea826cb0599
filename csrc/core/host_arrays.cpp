#include "core/host_arrays.h"

#include <algorithm>
#include <stdexcept>

#include "core/bytes.h"
#include "core/text.h"

namespace pyrl {

static int64_t from_start(int64_t index, int64_t count) {
  if (index < -count || index >= count)
    throw std::out_of_range(text("index ", index, " is out of bounds for ", count, " rows"));
  return index < 0 ? index + count : index;
}

void take_rows(const std::byte* rows, int64_t row_count, size_t row_bytes,
               std::span<const int64_t> indices, std::byte* out) {
  constexpr size_t kAhead = 16;
  with_copier(row_bytes, [=](auto copy) {
    for (size_t i = 0; i < indices.size(); ++i) {
      const int64_t later = indices[std::min(i + kAhead, indices.size() - 1)];
      if (later >= 0 && later < row_count) prefetch_bytes(rows + later * row_bytes, row_bytes);
      copy(out + i * row_bytes, rows + from_start(indices[i], row_count) * row_bytes);
    }
  });
}

void neighbours(const Rings& rings, std::span<const int64_t> indices, bool forward, int64_t* out) {
  const auto starts = rings.edges.first(rings.edges.size() - 1);
  for (const int64_t given : indices) {
    const int64_t index = from_start(given, rings.edges.back());
    const int64_t ring = std::ranges::upper_bound(starts.subspan(1), index) - starts.begin() - 1;
    const int64_t start = starts[ring], length = std::max<int64_t>(rings.length[ring], 1);
    const auto wrapped = [&](int64_t step) { return start + (step - start + length) % length; };
    const int64_t earlier = forward ? index : wrapped(index - 1);
    const bool ends = rings.done[from_start(earlier, int64_t(rings.done.size()))] ||
                      earlier == rings.newest[ring];
    *out++ = wrapped(earlier + (forward != ends));
  }
}

}  // namespace pyrl
