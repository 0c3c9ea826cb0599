// Compiler vectors of the width this level is built for. Kernel files use no inline function
// from the standard library: the linker could pick this level's copy for the whole module.
#pragma once

#include "logic/portable.h"

namespace pyrl {
namespace {

constexpr int kWidth = PYRL_VECTOR_BYTES / sizeof(double);

typedef double Doubles __attribute__((vector_size(PYRL_VECTOR_BYTES)));
typedef int64_t Longs __attribute__((vector_size(PYRL_VECTOR_BYTES)));
typedef uint64_t Words __attribute__((vector_size(PYRL_VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(PYRL_VECTOR_BYTES / 2)));

template <class V>
PYRL_LOGIC V load_as(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

// A loop body written against Wide or Single serves both a row's whole vectors and its tail.
struct Wide {
  using Value = Doubles;
  using Index = Longs;
  static constexpr int width = kWidth;

  // A vector whose lane k is make(k).
  template <class Make>
  PYRL_LOGIC Doubles build(Make make) {
#if PYRL_VECTOR_BYTES == 16
    return Doubles{make(0), make(1)};
#elif PYRL_VECTOR_BYTES == 32
    return Doubles{make(0), make(1), make(2), make(3)};
#else
    return Doubles{make(0), make(1), make(2), make(3), make(4), make(5), make(6), make(7)};
#endif
  }
  PYRL_LOGIC Doubles load(const double* from) { return load_as<Doubles>(from); }
  PYRL_LOGIC Doubles load(const float* from) {
    return build([from](int k) { return double(from[k]); });
  }
  PYRL_LOGIC Longs load(const int64_t* from) { return load_as<Longs>(from); }
  PYRL_LOGIC auto load(const uint8_t* flags) {
    uint64_t packed = 0;
    __builtin_memcpy(&packed, flags, kWidth);
    Words own_byte;
    for (int k = 0; k < kWidth; ++k) own_byte[k] = uint64_t{0xff} << (8 * k);
    return (own_byte & packed) != 0;
  }
  PYRL_LOGIC void store(double* to, Doubles value) { __builtin_memcpy(to, &value, sizeof value); }
  PYRL_LOGIC void store(int64_t* to, Longs value) { __builtin_memcpy(to, &value, sizeof value); }
  PYRL_LOGIC void store(float* to, Doubles value) {
    const Floats narrowed = __builtin_convertvector(value, Floats);
    __builtin_memcpy(to, &narrowed, sizeof narrowed);
  }
};

struct Single {
  using Value = double;
  using Index = int64_t;
  static constexpr int width = 1;

  template <class Make>
  PYRL_LOGIC double build(Make make) {
    return make(0);
  }
  PYRL_LOGIC double load(const double* from) { return *from; }
  PYRL_LOGIC double load(const float* from) { return *from; }
  PYRL_LOGIC int64_t load(const int64_t* from) { return *from; }
  PYRL_LOGIC bool load(const uint8_t* flag) { return *flag != 0; }
  template <class T, class V>
  PYRL_LOGIC void store(T* to, V value) {
    *to = T(value);
  }
};

// Calls body(Wide{}, i) for each whole vector of [begin, end), and body(Single{}, i) for the rest.
template <class Body>
PYRL_LOGIC void for_each_vector(int64_t begin, int64_t end, Body body) {
  int64_t i = begin;
  for (; i + kWidth <= end; i += kWidth) body(Wide{}, i);
  for (; i < end; ++i) body(Single{}, i);
}

PYRL_LOGIC int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace
}  // namespace pyrl
