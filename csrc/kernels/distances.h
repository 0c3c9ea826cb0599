#pragma once

#include "kernels/vectors.h"

namespace pyrl {
namespace {

// Eight running sums at every level, so that all levels add in the same order.
constexpr int kPieceWidth = PYRL_VECTOR_BYTES == 16 ? 4 : 8;
typedef float Piece __attribute__((vector_size(kPieceWidth * sizeof(float))));
typedef float Four __attribute__((vector_size(16)));

template <int rows, class RowAt>
PYRL_LOGIC void distances_to_rows(const float* query, RowAt row_at, int64_t width, float* out) {
  const float* key[rows];
  for (int r = 0; r < rows; ++r) key[r] = row_at(r);
  Piece sums[rows][8 / kPieceWidth] = {};
  int64_t d = 0;
  for (; d + 8 <= width; d += 8) {
    // Over this loop, these cover some later rows from start to end.
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(key[0] + rows * d) + 4096;
    for (int line = 0; line < rows / 2; ++line)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + 64 * line));
    for (int r = 0; r < rows; ++r) {
      for (int p = 0; p < 8 / kPieceWidth; ++p) {
        const int64_t at = d + p * kPieceWidth;
        const Piece apart = load_as<Piece>(key[r] + at) - load_as<Piece>(query + at);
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
    for (int64_t t = d; t < width; ++t) sum += (key[r][t] - query[t]) * (key[r][t] - query[t]);
    out[r] = sum;
  }
}

// From direct differences: expanding the norms loses a near key far from the origin.
void squared_distances(const float* query, const float* keys, const uint32_t* slots, int64_t count,
                       int64_t width, float* out) {
  int64_t i = 0;
  const auto row_at = [&](int r) { return keys + (slots ? slots[i + r] : i + r) * width; };
  for (; i + 4 <= count; i += 4) distances_to_rows<4>(query, row_at, width, out + i);
  for (; i < count; ++i) distances_to_rows<1>(query, row_at, width, out + i);
}

}  // namespace
}  // namespace pyrl
