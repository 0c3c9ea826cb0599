// In-place updates of many tensors, on up to `threads` threads when there is enough work. The
// results do not depend on the number of threads. No written array may overlap another array.
#pragma once

#include <span>

#include "logic/adam.h"

namespace pyrl {

template <class Spans>
int64_t values_in(const Spans& spans) {
  int64_t values = 0;
  for (const auto& span : spans) values += span.count;
  return values;
}

// Moves each span's target toward its source by tau.
void blend(std::span<const BlendSpan>, double tau, int threads);

// One Adam step, with the gradients' joint norm clipped to `max_norm` unless that is infinite.
void adam(std::span<const AdamSpan>, double max_norm, float tau, int threads);

}  // namespace pyrl
