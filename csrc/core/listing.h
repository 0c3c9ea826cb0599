// A buffer's single steps in order: each lane's, oldest first, after those of the lanes before it.
#pragma once

#include "core/replay.h"

namespace pyrl {

int64_t count_steps(const ReplayOptions&, const Contents&);

// Writes steps [begin, begin + count), which must exist, and leaves `discount` and `weight` alone.
// A step that end_episodes() cut is truncated.
void list_steps(const Schema&, const ReplayOptions&, const Contents&, int64_t begin, int64_t count,
                const BatchArrays&, uint8_t* truncated);

}  // namespace pyrl
