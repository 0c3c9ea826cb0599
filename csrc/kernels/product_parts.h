// What the dense and the sparse matrix product share.
#pragma once

#include "kernels/kernels.h"
#include "kernels/lanes.h"

namespace pyrl {
namespace {

// Each comparison lets a NaN through.
PYRL_LOGIC Lanes finished(Finish finish, Lanes sum, const float* activated) {
  switch (finish) {
    case Finish::kRelu:
      return sum < 0 ? Lanes{} : sum;
    case Finish::kTanh:
      return hyperbolic_tangent(sum);
    case Finish::kReluSlope:
      return load_as<Lanes>(activated) <= 0 ? Lanes{} : sum;
    case Finish::kTanhSlope:
      return sum * (1 - load_as<Lanes>(activated) * load_as<Lanes>(activated));
    default:
      return sum;
  }
}

// Calls store(finish) with a constant, so that its loop is compiled once for each.
template <class Store>
[[gnu::always_inline]] inline void with_finish(Finish finish, Store store) {
  switch (finish) {
    case Finish::kRelu:
      return store(Finish::kRelu);
    case Finish::kTanh:
      return store(Finish::kTanh);
    case Finish::kReluSlope:
      return store(Finish::kReluSlope);
    case Finish::kTanhSlope:
      return store(Finish::kTanhSlope);
    case Finish::kNone:
      return store(Finish::kNone);
  }
}

// Copies `b` into rows that are `width` apart.
[[gnu::always_inline]] inline void pack(Matrix b, int64_t depth, int64_t columns, float* panel,
                                        int64_t width) {
  typedef float Quad __attribute__((vector_size(16)));
  int64_t whole_depth = 0, whole_columns = 0;
  if (b.column == 1) {
    whole_depth = depth, whole_columns = columns / kLanes * kLanes;
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < whole_columns; j += kLanes) {
        Lanes value = load_as<Lanes>(b.values + k * b.row + j);
        asm("" : "+m"(panel[k * width + j]));  // or the loop becomes a slower call to memcpy
        __builtin_memcpy(panel + k * width + j, &value, sizeof value);
      }
    }
  } else if (b.row == 1) {
    whole_depth = depth / 4 * 4, whole_columns = columns / 4 * 4;
    for (int64_t j = 0; j < whole_columns; j += 4) {
      for (int64_t k = 0; k < whole_depth; k += 4) {
        Quad in[4];
        for (int i = 0; i < 4; ++i) in[i] = load_as<Quad>(b.values + (j + i) * b.column + k);
        const Quad pairs[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                              __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5),
                              __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                              __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
        const Quad out[] = {__builtin_shufflevector(pairs[0], pairs[1], 0, 1, 4, 5),
                            __builtin_shufflevector(pairs[0], pairs[1], 2, 3, 6, 7),
                            __builtin_shufflevector(pairs[2], pairs[3], 0, 1, 4, 5),
                            __builtin_shufflevector(pairs[2], pairs[3], 2, 3, 6, 7)};
        for (int i = 0; i < 4; ++i) __builtin_memcpy(panel + (k + i) * width + j, &out[i], 16);
      }
    }
  }
  for (int64_t j = whole_depth < depth ? 0 : whole_columns; j < columns; ++j) {
    for (int64_t k = j < whole_columns ? whole_depth : 0; k < depth; ++k)
      panel[k * width + j] = b.values[k * b.row + j * b.column];
  }
}

void transpose(Matrix from, int64_t rows, int64_t columns, float* to) {
  constexpr int64_t kRows = 64;  // so that the rows being written stay in the cache
  for (int64_t row = 0; row < rows; row += kRows) {
    pack({from.values + row * from.row, from.row, from.column}, smaller(kRows, rows - row), columns,
         to + row * columns, columns);
  }
}

}  // namespace
}  // namespace pyrl
