// A float32 matrix product with an activation, or its slope, applied as each tile is stored.
// Every sum runs in order of depth, so the result does not depend on how the work is cut.
#pragma once

#include "kernels/product_parts.h"
#include "kernels/sparse_product.h"

namespace pyrl {
namespace {

// A tile is kTileRows by one or two vectors, and stays in registers.
constexpr int kTileRows = PYRL_VECTOR_BYTES == 64 ? 8 : 6;
// A panel of `b` fits the first-level cache, and the rows of `a` that meet it the second.
constexpr int64_t kPanelDepth = 272, kBlockRows = 264;

// `p.b` has whole vectors in each row. With `resume`, `p.c` holds the sums so far.
template <int rows, int vectors>
void multiply_tile(const Product& p, bool resume) {
  Lanes sums[rows][vectors];
  const int64_t a_row = p.a.row, a_column = p.a.column, b_row = p.b.row, c_row = p.c_row;
  float* const c = p.c;
#pragma GCC unroll 16
  for (int i = 0; i < rows * vectors; ++i) {
    const float* so_far = c + i / vectors * c_row + i % vectors * kLanes;
    __builtin_prefetch(so_far);
    sums[i / vectors][i % vectors] = resume ? load_as<Lanes>(so_far) : Lanes{};
  }
  const float *a = p.a.values, *b = p.b.values;
#pragma GCC unroll 4
  for (int64_t left = p.depth; left > 0; --left, a += a_column, b += b_row) {
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const Lanes factor = in_every_lane(a[r * a_row]);
#pragma GCC unroll 2
      for (int v = 0; v < vectors; ++v)
        sums[r][v] = multiply_add(factor, load_as<Lanes>(b + v * kLanes), sums[r][v]);
    }
  }
  const float* const activated = p.activated;
  with_finish(p.finish, [&](Finish finish) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int i = 0; i < rows * vectors; ++i) {
      const int64_t at = i / vectors * c_row + i % vectors * kLanes;
      const Lanes value = finished(finish, sums[i / vectors][i % vectors], activated + at);
      __builtin_memcpy(c + at, &value, sizeof value);
    }
  });
}

template <int vectors, int rows = kTileRows>
PYRL_LOGIC void multiply_rows(const Product& tile, bool resume) {
  if (tile.rows == rows) return multiply_tile<rows, vectors>(tile, resume);
  if constexpr (rows > 1) multiply_rows<vectors, rows - 1>(tile, resume);
}

PYRL_LOGIC void copy_corner(const float* from, int64_t from_row, float* to, int64_t to_row,
                            const Product& tile) {
  for (int64_t j = 0; j < tile.columns; ++j) {
    for (int64_t r = 0; r < tile.rows; ++r) to[r * to_row + j] = from[r * from_row + j];
  }
}

// A product of at most `vectors` vectors of columns and kPanelDepth of depth.
template <int vectors>
void multiply_panel(Product p, bool resume) {
  constexpr int kColumns = vectors * kLanes;
  alignas(64) float panel[kPanelDepth * kColumns];
  if (p.rows > kTileRows || p.columns < kColumns || p.b.column != 1) {
    if (p.columns < kColumns) __builtin_memset(panel, 0, p.depth * kColumns * sizeof(float));
    pack(p.b, p.depth, p.columns, panel, kColumns);
    p.b = {panel, kColumns, 1};
  }
  float corner[kTileRows * kColumns], activated_corner[kTileRows * kColumns];
  if (p.columns < kColumns) {
    for (int i = 0; i < kTileRows * kColumns; ++i) corner[i] = activated_corner[i] = 0;
  }
  const bool has_slope = p.finish >= Finish::kReluSlope;
  Product tile = p;
  for (int64_t row = 0; row < p.rows; row += kTileRows) {
    float* const c = p.c + row * p.c_row;
    const float* const activated = has_slope ? p.activated + row * p.c_row : c;
    tile.rows = smaller(kTileRows, p.rows - row);
    tile.a.values = p.a.values + row * p.a.row;
    if (p.columns == kColumns) {
      tile.c = c, tile.activated = activated;
      multiply_rows<vectors>(tile, resume);
      continue;
    }
    tile.c = corner, tile.activated = activated_corner, tile.c_row = kColumns;
    if (resume) copy_corner(c, p.c_row, corner, kColumns, tile);
    if (has_slope) copy_corner(activated, p.c_row, activated_corner, kColumns, tile);
    multiply_rows<vectors>(tile, resume);
    copy_corner(corner, kColumns, c, p.c_row, tile);
  }
}

void multiply(const Product& whole) {
  if (gains_from_zeros(whole)) return multiply_sparse(whole);
  for (int64_t row = 0; row < whole.rows; row += kBlockRows) {
    for (int64_t k = 0; k < whole.depth; k += kPanelDepth) {
      Product p = whole;
      p.rows = smaller(kBlockRows, whole.rows - row);
      p.depth = smaller(kPanelDepth, whole.depth - k);
      p.a.values += row * p.a.row + k * p.a.column;
      if (k + p.depth < whole.depth) p.finish = Finish::kNone;
      for (int64_t column = 0; column < whole.columns; column += 2 * kLanes) {
        p.columns = smaller(2 * kLanes, whole.columns - column);
        p.b.values = whole.b.values + k * p.b.row + column * p.b.column;
        p.c = whole.c + row * p.c_row + column;
        if (whole.activated) p.activated = whole.activated + row * p.c_row + column;
        const bool resume = k > 0 || whole.adds;
        p.columns > kLanes ? multiply_panel<2>(p, resume) : multiply_panel<1>(p, resume);
      }
    }
  }
}

}  // namespace
}  // namespace pyrl
