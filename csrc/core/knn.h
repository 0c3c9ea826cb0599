#pragma once

#include <span>

#include "core/key_codes.h"
#include "logic/neighbour.h"

namespace pyrl {

// Fewer keys than this are searched faster without codes.
constexpr int64_t kLeastCodedKeys = 2048;

struct TableSearch {
  Search search;
  const KeyCodes* codes;  // of exactly these keys, or null
};

// Exact searches on up to `threads` threads. The results depend on neither the threads nor the
// codes. May throw std::bad_alloc.
void find_nearest(std::span<const TableSearch>, int threads);

}  // namespace pyrl
