// Reading replay storage that another library owns. Both functions throw std::out_of_range for a
// bad index, and count a negative one from the end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace pyrl {

// out[i] = rows[indices[i]], for a contiguous array of `row_count` rows.
void take_rows(const std::byte* rows, int64_t row_count, size_t row_bytes,
               std::span<const int64_t> indices, std::byte* out);

// Rings laid end to end in one array. Ring r holds `length[r]` steps from `edges[r]` on.
struct Rings {
  std::span<const int64_t> edges;  // one more than there are rings
  const int64_t* length;
  const int64_t* newest;
  std::span<const uint8_t> done;
};

// The step before or after each index, or the index itself where its episode has none.
void neighbours(const Rings&, std::span<const int64_t> indices, bool forward, int64_t* out);

}  // namespace pyrl
