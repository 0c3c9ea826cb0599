#pragma once

#include <optional>

#include "bindings/view.h"

namespace pyrl {

// Writes the values of a host view to `out`, contiguous and as `type`. Stops at, and returns, the
// first value that the type cannot hold: one that an integer or bool type would change, or a
// finite one that a floating type would make infinite.
std::optional<double> cast_values(const View& from, DType type, std::byte* out);

}  // namespace pyrl
