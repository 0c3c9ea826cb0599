#pragma once

#include "kernels/kernels.h"
#include "kernels/vectors.h"

namespace pyrl {
namespace {

constexpr size_t kLine = 64;

PYRL_LOGIC void copy_line(std::byte* to, const std::byte* from) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + 4 * kLine));
  for (size_t at = 0; at < kLine; at += sizeof(Words)) {
    const Words value = load_as<Words>(from + at);
    __builtin_memcpy(to + at, &value, sizeof value);
  }
}

// The rows advance together, since one core reads several streams a third faster than one. Each
// next_obs trails its obs by their distance in storage, so shared lines are fetched once.
void copy_observations(const ObservationCopy* given, int count, size_t bytes) {
  const size_t whole = bytes / kLine * kLine;
  ObservationCopy rows[kRowsPerCopy];
  size_t lag[kRowsPerCopy], end = 0;
  for (int r = 0; r < count; ++r) {
    const ObservationCopy row = rows[r] = given[r];
    const size_t apart =
        reinterpret_cast<uintptr_t>(row.next_obs) - reinterpret_cast<uintptr_t>(row.obs);
    lag[r] = apart < bytes ? apart / kLine * kLine : 0;
    if (whole + lag[r] > end) end = whole + lag[r];
  }
  for (size_t at = 0; at < end; at += kLine) {
    for (int r = 0; r < count; ++r) {
      if (at < whole) copy_line(rows[r].obs_out + at, rows[r].obs + at);
      // Wraps around, and so fails the test, while `at` is below the lag.
      if (const size_t behind = at - lag[r]; behind < whole)
        copy_line(rows[r].next_obs_out + behind, rows[r].next_obs + behind);
    }
  }
  for (int r = 0; r < count; ++r) {
    __builtin_memcpy(rows[r].obs_out + whole, rows[r].obs + whole, bytes - whole);
    __builtin_memcpy(rows[r].next_obs_out + whole, rows[r].next_obs + whole, bytes - whole);
  }
}

}  // namespace
}  // namespace pyrl
