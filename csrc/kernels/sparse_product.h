// The matrix product for an `a` that is mostly zeros, as a ReLU leaves its outputs and their
// gradients. It skips them, and adds the rest in the dense product's order, so the sums are equal.
#pragma once

#include "kernels/product_parts.h"

namespace pyrl {
namespace {

// One row's sums stay in registers. With few vectors, each addition would wait for the last.
constexpr int kLeastSparseVectors = 4, kMostSparseVectors = 8;
constexpr int64_t kSparseColumns = kMostSparseVectors * kLanes;
// A panel of `b` fits the first-level cache. The last may be deeper, to save a thin one after it.
constexpr int64_t kSparseDepth = 64, kDeepestSparse = 88, kSparseRows = 264;
constexpr int kMaskWords = (kDeepestSparse + 63) / 64;

// Judged from a sample. The choice changes no result.
PYRL_LOGIC bool gains_from_zeros(const Product& p) {
  constexpr int kSample = 64;
  if (p.columns < 6 * kLanes || p.depth < 16 || (p.a.column != 1 && p.a.row != 1)) return false;
  int nonzero = 0;
  for (uint32_t i = 0; i < kSample; ++i) {
    const int64_t row = uint64_t(i * 0x9e3779b9u) * p.rows >> 32;
    const int64_t k = uint64_t(i * 0xc13fa9a9u) * p.depth >> 32;
    nonzero += p.a.values[row * p.a.row + k * p.a.column] != 0;
  }
  return nonzero <= kSample * 2 / 3;
}

// For each row, a bit for each of up to 64 columns that is not zero.
void find_nonzero(Matrix a, int64_t rows, int64_t depth, uint64_t* masks) {
  typedef uint32_t Bits __attribute__((vector_size(PYRL_VECTOR_BYTES)));
  int64_t row = 0;
  for (; a.column != 1 && row + kLanes <= rows; row += kLanes) {
    Bits halves[2] = {};
    for (int half = 0; half < 2; ++half) {
      for (int64_t k = smaller(depth, 32 * half + 32) - 1; k >= 32 * half; --k) {
        const Lanes values = load_as<Lanes>(a.values + row + k * a.column);
        halves[half] = halves[half] + halves[half] - same_bits<Bits>(values != 0);
      }
    }
    for (int lane = 0; lane < kLanes; ++lane)
      masks[row + lane] = halves[0][lane] | uint64_t{halves[1][lane]} << 32;
  }
  for (; row < rows; ++row) {
    const float* values = a.values + row * a.row;
    uint64_t mask = 0;
    int64_t k = 0;
    for (; a.column == 1 && k + kLanes <= depth; k += kLanes)
      mask |= uint64_t(lanes_set(load_as<Lanes>(values + k) != 0)) << k;
    for (; k < depth; ++k) mask |= uint64_t(values[k * a.column] != 0) << k;
    masks[row] = mask;
  }
}

using Masks = uint64_t[kMaskWords][kSparseRows];

// The last vector ends at the last column, and so may overlap the one before it.
template <int vectors, bool packed>
void multiply_sparse_rows(const Product& given, const Masks& masks) {
  const Product p = given;
  const int64_t b_row = packed ? kSparseColumns : p.b.row, last = p.columns - kLanes;
  const auto offset = [last](int v) { return v + 1 < vectors ? v * kLanes : last; };
  for (int64_t row = 0; row < p.rows; ++row) {
    float* const c = p.c + row * p.c_row;
    const float* const activated = p.activated + row * p.c_row;
    Lanes sums[vectors];
#pragma GCC unroll 16
    for (int v = 0; v < vectors; ++v) {
      if (v * kLanes % 16 == 0) __builtin_prefetch(c + 2 * p.c_row + v * kLanes);
      sums[v] = p.adds ? load_as<Lanes>(c + offset(v)) : Lanes{};
    }
    const float *a = p.a.values + row * p.a.row, *b = p.b.values;
    for (int line = 0; line < 4; ++line) __builtin_prefetch(a + 2 * p.a.row + 16 * line);
    for (int word = 0; word * 64 < p.depth; ++word, a += 64 * p.a.column, b += 64 * b_row) {
      for (uint64_t mask = masks[word][row]; mask; mask &= mask - 1) {
        const int64_t k = __builtin_ctzll(mask);
        const Lanes factor = in_every_lane(a[k * p.a.column]);
#pragma GCC unroll 16
        for (int v = 0; v < vectors; ++v)
          sums[v] = multiply_add(factor, load_as<Lanes>(b + k * b_row + offset(v)), sums[v]);
      }
    }
    with_finish(p.finish, [&](Finish finish) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int v = 0; v < vectors; ++v) {
        const Lanes value = finished(finish, sums[v], activated + offset(v));
        __builtin_memcpy(c + offset(v), &value, sizeof value);
      }
    });
  }
}

template <int vectors = kMostSparseVectors>
void multiply_sparse_panel(Product p, const Masks& masks) {
  if constexpr (vectors > kLeastSparseVectors) {
    if (p.columns <= (vectors - 1) * kLanes) return multiply_sparse_panel<vectors - 1>(p, masks);
  }
  if (p.rows <= 4 && p.b.column == 1) return multiply_sparse_rows<vectors, false>(p, masks);
  alignas(64) float panel[kDeepestSparse * kSparseColumns];
  pack(p.b, p.depth, p.columns, panel, kSparseColumns);
  p.b.values = panel;
  multiply_sparse_rows<vectors, true>(p, masks);
}

void multiply_sparse(const Product& whole) {
  const int64_t vectors = (whole.columns + kLanes - 1) / kLanes;
  const int64_t panels = (vectors + kMostSparseVectors - 1) / kMostSparseVectors;
  Masks masks;
  Product p = whole;
  for (int64_t row = 0; row < whole.rows; row += p.rows) {
    p.rows = smaller(kSparseRows, whole.rows - row);
    for (int64_t k = 0; k < whole.depth; k += p.depth) {
      const bool last = whole.depth - k <= kDeepestSparse;
      p.depth = last ? whole.depth - k : kSparseDepth;
      p.finish = last ? whole.finish : Finish::kNone;
      p.adds = k > 0 || whole.adds;
      p.a.values = whole.a.values + row * p.a.row + k * p.a.column;
      for (int word = 0; word * 64 < p.depth; ++word) {
        find_nonzero({p.a.values + word * 64 * p.a.column, p.a.row, p.a.column}, p.rows,
                     smaller(64, p.depth - word * 64), masks[word]);
      }
      for (int64_t panel = 0, column = 0; panel < panels; ++panel, column += p.columns) {
        p.columns = smaller(vectors * (panel + 1) / panels * kLanes, whole.columns) - column;
        p.b.values = whole.b.values + k * p.b.row + column * p.b.column;
        p.c = whole.c + row * p.c_row + column;
        p.activated = whole.activated ? whole.activated + row * p.c_row + column : p.c;
        multiply_sparse_panel(p, masks);
      }
    }
  }
}

}  // namespace
}  // namespace pyrl
