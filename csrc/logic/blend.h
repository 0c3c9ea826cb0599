// The soft update of a target network's values.
#pragma once

#include "logic/half.h"

namespace pyrl {

// Named by the target's type, then the source's where it differs.
enum class BlendKind : uint8_t {
  kCopyBytes,
  kFloat32,
  kFloat64,
  kBFloat16,
  kBFloat16FromFloat32,
  kFloat16,
  kFloat16FromFloat32,
};

// `count` consecutive values (bytes, for kCopyBytes). Only 16-bit targets have a master.
struct BlendSpan {
  void* target;
  const void* source;
  float* master;
  int64_t count;
  BlendKind kind;
};

template <class T>
PYRL_LOGIC T blended(T target, T source, T tau) {
  return target + tau * (source - target);
}

// A master that does not round to its target is out of date, because something else wrote the
// target or because it is new, and starts again from the target's value.
template <class Half>
PYRL_LOGIC void blend_through_master(Half& target, float& master, float source, float tau) {
  Half rounded;
  narrow(master, rounded);
  const uint32_t start = either(rounded.bits == target.bits, same_bits<uint32_t>(master),
                                same_bits<uint32_t>(widen(target)));
  master = blended(same_bits<float>(start), source, tau);
  narrow(master, target);
}

template <class Target, class Source>
PYRL_LOGIC void blend_each(const BlendSpan& span, int64_t begin, int64_t end, int64_t stride,
                           double tau) {
  Target* __restrict target = static_cast<Target*>(span.target);
  const Source* __restrict source = static_cast<const Source*>(span.source);
  if constexpr (sizeof(Target) == 1) {
    for (int64_t i = begin; i < end; i += stride) target[i] = source[i];
  } else if constexpr (sizeof(Target) == 2) {
    float* __restrict master = span.master;
    for (int64_t i = begin; i < end; i += stride)
      blend_through_master(target[i], master[i], widen(source[i]), float(tau));
  } else {
    for (int64_t i = begin; i < end; i += stride)
      target[i] = blended(target[i], source[i], Target(tau));
  }
}

// Updates values begin, begin + stride, ... below end. Target and source must not overlap.
PYRL_LOGIC void blend_range(const BlendSpan& span, int64_t begin, int64_t end, int64_t stride,
                            double tau) {
  switch (span.kind) {
    case BlendKind::kCopyBytes:
      return blend_each<uint8_t, uint8_t>(span, begin, end, stride, tau);
    case BlendKind::kFloat32:
      return blend_each<float, float>(span, begin, end, stride, tau);
    case BlendKind::kFloat64:
      return blend_each<double, double>(span, begin, end, stride, tau);
    case BlendKind::kBFloat16:
      return blend_each<BFloat16, BFloat16>(span, begin, end, stride, tau);
    case BlendKind::kBFloat16FromFloat32:
      return blend_each<BFloat16, float>(span, begin, end, stride, tau);
    case BlendKind::kFloat16:
      return blend_each<Float16, Float16>(span, begin, end, stride, tau);
    case BlendKind::kFloat16FromFloat32:
      return blend_each<Float16, float>(span, begin, end, stride, tau);
  }
}

}  // namespace pyrl
