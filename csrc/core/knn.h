#pragma once

#include "logic/neighbour.h"

namespace pyrl {

// An exact search by a scan of all keys, on up to `threads` threads. May throw std::bad_alloc.
void find_nearest(const Search&, int threads);

}  // namespace pyrl
