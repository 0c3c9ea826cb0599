#pragma once

#include <pybind11/pybind11.h>

namespace pyrl {

// The C library may hand a freed block of this size back to the system, and faulting its pages in
// again can take ten times as long as filling them.
constexpr size_t kRecycledFrom = size_t{128} << 10;

struct Recycled {
  void* memory;
  pybind11::capsule owner;  // when it dies, the memory waits for the next request of its size
};

// Needs the GIL.
Recycled recycled_memory(size_t bytes);

}  // namespace pyrl
