#pragma once

#include "kernels/vectors.h"

namespace pyrl {
namespace {

// Eight running sums at every level, so that all levels add in the same order.
constexpr int kPieceWidth = PYRL_VECTOR_BYTES == 16 ? 4 : 8;
typedef float Piece __attribute__((vector_size(kPieceWidth * sizeof(float))));
typedef float Four __attribute__((vector_size(16)));

template <int rows>
PYRL_LOGIC void distances_to_rows(const float* query, const float* keys, int64_t width,
                                  float* out) {
  Piece sums[rows][8 / kPieceWidth] = {};
  int64_t d = 0;
  for (; d + 8 <= width; d += 8) {
    // Over this loop, these cover a later group's rows from start to end.
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(keys + rows * d) + 4096;
    for (int line = 0; line < rows / 2; ++line)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + 64 * line));
    for (int r = 0; r < rows; ++r) {
      for (int p = 0; p < 8 / kPieceWidth; ++p) {
        const int64_t at = d + p * kPieceWidth;
        const Piece apart = load_as<Piece>(keys + r * width + at) - load_as<Piece>(query + at);
        sums[r][p] += apart * apart;
      }
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < rows; ++r) {
    const Piece low = sums[r][0], high = sums[r][8 / kPieceWidth - 1];
    constexpr int h = kPieceWidth - 4;
    const Four half =
        Four{low[0], low[1], low[2], low[3]} + Four{high[h], high[h + 1], high[h + 2], high[h + 3]};
    float sum = (half[0] + half[2]) + (half[1] + half[3]);
    for (int64_t t = d; t < width; ++t)
      sum += (keys[r * width + t] - query[t]) * (keys[r * width + t] - query[t]);
    out[r] = sum;
  }
}

// From direct differences: expanding the norms loses a near key far from the origin.
void squared_distances(const float* query, const float* keys, int64_t count, int64_t width,
                       float* out) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) distances_to_rows<4>(query, keys + i * width, width, out + i);
  for (; i < count; ++i) distances_to_rows<1>(query, keys + i * width, width, out + i);
}

}  // namespace
}  // namespace pyrl
