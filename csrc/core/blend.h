#pragma once

#include <span>

#include "logic/blend.h"

namespace pyrl {

// Moves each span's target toward its source by tau, on up to `threads` threads when there is
// enough work. No target may overlap another target or a source.
void blend(std::span<const BlendSpan> spans, double tau, int threads);

}  // namespace pyrl
