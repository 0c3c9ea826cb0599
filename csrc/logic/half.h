// The 16-bit floating types in integer arithmetic, since compilers differ in which they offer.
#pragma once

#include "logic/portable.h"

namespace pyrl {

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

// Branch-free, so that loops over these functions vectorise.
PYRL_LOGIC uint32_t either(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0u - condition;
  return (yes & mask) | (no & ~mask);
}

PYRL_LOGIC float widen(float value) { return value; }

PYRL_LOGIC float widen(BFloat16 value) { return same_bits<float>(uint32_t(value.bits) << 16); }

PYRL_LOGIC float widen(Float16 value) {
  const uint32_t magnitude = value.bits & 0x7fffu;
  const uint32_t normal = (magnitude << 13) + either(magnitude >= 0x7c00, 224 << 23, 112 << 23);
  const uint32_t subnormal = same_bits<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  return same_bits<float>(either(magnitude < 0x400, subnormal, normal) |
                          uint32_t(value.bits & 0x8000u) << 16);
}

// Both round to nearest, ties to even.
PYRL_LOGIC void narrow(float value, BFloat16& out) {
  const uint32_t bits = same_bits<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  out.bits = uint16_t(either((bits & 0x7fffffff) > 0x7f800000, 0x7fc0, rounded));
}

PYRL_LOGIC void narrow(float value, Float16& out) {
  const uint32_t bits = same_bits<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  const uint32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats next to 0.5 are 2^-24 apart, as float16's subnormals are, so the addition rounds.
  const uint32_t subnormal = same_bits<uint32_t>(same_bits<float>(magnitude) + 0.5f) - (126 << 23);
  const uint32_t finite = either(magnitude < (113 << 23), subnormal, normal);
  const uint32_t special = either(magnitude > 0x7f800000, 0x7e00, 0x7c00);
  out.bits = uint16_t(either(magnitude >= (143 << 23), special, finite) | (bits >> 16 & 0x8000));
}

}  // namespace pyrl
