#pragma once

#include "kernels/lanes.h"

namespace pyrl {
namespace {

// Eight running sums at every level, so that all levels add in the same order.
constexpr int kPieceWidth = PYRL_VECTOR_BYTES == 16 ? 4 : 8;
typedef float Piece __attribute__((vector_size(kPieceWidth * sizeof(float))));
typedef float Four __attribute__((vector_size(16)));

// Over a loop along some rows, these cover later ones from start to end.
PYRL_LOGIC void fetch_later_rows(const float* at, int lines) {
  for (int line = 0; line < lines; ++line)
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(at) + 4096 + 64 * line));
}

#if PYRL_VECTOR_BYTES == 64
// The same sums with two rows' in each vector, as far as whole vectors go. Returns how far.
template <int rows>
PYRL_LOGIC int64_t sum_in_pairs(const float* query, const float* const* key, int64_t width,
                                Piece (*sums)[1]) {
  Lanes pairs[rows / 2] = {};
  int64_t d = 0;
  for (; d + kLanes <= width; d += kLanes) {
    fetch_later_rows(key[0] + rows * d, rows);
#pragma GCC unroll 4
    for (int r = 0; r < rows; r += 2) {
      Lanes a = load_as<Lanes>(key[r] + d) - load_as<Lanes>(query + d);
      Lanes b = load_as<Lanes>(key[r + 1] + d) - load_as<Lanes>(query + d);
      a *= a, b *= b;
      pairs[r / 2] +=
          __builtin_shufflevector(a, b, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23);
      pairs[r / 2] += __builtin_shufflevector(a, b, 8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27,
                                              28, 29, 30, 31);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < rows; r += 2) {
    sums[r][0] = __builtin_shufflevector(pairs[r / 2], pairs[r / 2], 0, 1, 2, 3, 4, 5, 6, 7);
    sums[r + 1][0] =
        __builtin_shufflevector(pairs[r / 2], pairs[r / 2], 8, 9, 10, 11, 12, 13, 14, 15);
  }
  return d;
}
#endif

template <int rows, class RowAt>
PYRL_LOGIC void distances_to_rows(const float* query, RowAt row_at, int64_t width, float* out) {
  const float* key[rows];
  for (int r = 0; r < rows; ++r) key[r] = row_at(r);
  Piece sums[rows][8 / kPieceWidth] = {};
  int64_t d = 0;
#if PYRL_VECTOR_BYTES == 64
  if constexpr (rows > 1) d = sum_in_pairs<rows>(query, key, width, sums);
#endif
  for (; d + 8 <= width; d += 8) {
    fetch_later_rows(key[0] + rows * d, rows / 2);
    for (int r = 0; r < rows; ++r) {
      for (int p = 0; p < 8 / kPieceWidth; ++p) {
        const int64_t at = d + p * kPieceWidth;
        const Piece apart = load_as<Piece>(key[r] + at) - load_as<Piece>(query + at);
        sums[r][p] += apart * apart;
      }
    }
  }
  // Each row's eight sums are halved three times, the last two for four rows at once.
  Four half[4] = {};
#pragma GCC unroll 4
  for (int r = 0; r < rows; ++r) {
    const Piece low = sums[r][0], high = sums[r][8 / kPieceWidth - 1];
    constexpr int h = kPieceWidth - 4;
    half[r] = __builtin_shufflevector(low, low, 0, 1, 2, 3) +
              __builtin_shufflevector(high, high, h, h + 1, h + 2, h + 3);
  }
  const auto quarters = [](Four a, Four b) {
    return __builtin_shufflevector(a, b, 0, 1, 4, 5) + __builtin_shufflevector(a, b, 2, 3, 6, 7);
  };
  const Four first = quarters(half[0], half[1]), second = quarters(half[2], half[3]);
  Four totals = __builtin_shufflevector(first, second, 0, 2, 4, 6) +
                __builtin_shufflevector(first, second, 1, 3, 5, 7);
  for (; d < width; ++d) {
    const Four apart =
        Four{key[0][d], key[1 % rows][d], key[2 % rows][d], key[3 % rows][d]} - query[d];
    totals += apart * apart;
  }
  __builtin_memcpy(out, &totals, rows * sizeof(float));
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
