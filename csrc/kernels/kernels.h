// The loops that gain from SIMD. Each is written once and compiled for every instruction level.
// Only `multiply`, `map` and `screen` fuse multiplications with additions; the rest give the same
// bits at every level. Kernels check nothing and keep no state.
#pragma once

#include "logic/adam.h"
#include "logic/backup.h"
#include "logic/tree.h"

namespace pyrl {

template <class T>
struct ReturnKernels {
  void (*n_step)(const Rollout<T>&, int64_t n_step, double gamma, T* returns);
  // `carry` is one zero for each column, and is overwritten.
  void (*gae)(const Rollout<T>&, double gamma, double lam, double* carry, T* advantage, T* target);
};

// The two sources may overlap.
struct ObservationCopy {
  const std::byte *obs, *next_obs;
  std::byte *obs_out, *next_obs_out;
};
constexpr int kRowsPerCopy = 4;

// Element (i, j) is values[i * row + j * column].
struct Matrix {
  const float* values;
  int64_t row, column;
};

// A slope multiplies by the activation's derivative, given the activation's output.
enum class Finish : uint8_t { kNone, kRelu, kTanh, kReluSlope, kTanhSlope };

// c = finish(a b), where a is rows x depth and depth is at least 1. A zero in `a` may hide a value
// of `b` that is not finite.
struct Product {
  Matrix a, b;
  float* c;
  int64_t c_row, rows, columns, depth;
  Finish finish = Finish::kNone;
  const float* activated = nullptr;  // for a slope; laid out like c
  bool adds = false;                 // the sums start from what c holds
};

// Of operands a, b and c. A comparison gives 0 or 1, and kSelect is `a ? b : c`.
enum class Operation : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMinimum,
  kMaximum,
  kLess,
  kLessOrEqual,
  kEqual,
  kSelect,
  kExp,
  kLog,
  kTanh,
  kPower,
  kTruncate,
};
// `map` may read and write up to this many values past its count.
constexpr int64_t kMapOverrun = 15;

// A block of codes is a cache line for each group of four dimensions, with four bytes for each of
// 16 keys; then a line of the keys' steps, and a line of their bases. See core/key_codes.h.
constexpr int kBlockKeys = 16, kScreenStreams = 4, kQueryLevels = 63;
// Products are summed in 16 bits over this many groups: one sum for each group's first two
// dimensions, and one for its last two. The sums may wrap on the way, but must end within range.
constexpr int kGroupsPerSum = 4;
PYRL_LOGIC int64_t code_block_bytes(int64_t groups) { return (groups + 2) * 64; }

struct Screen {
  const uint8_t* codes;
  int64_t groups;
  const int8_t* query;
  const uint16_t* offsets;  // each sum's start, which undoes the 128 added to the keys' codes
  // A key is ruled out if its base + its step * (per_dot * the codes' dot product + slope) > limit.
  float per_dot, slope, limit;
  bool from_memory;  // no earlier query has fetched these codes
};

struct Kernels {
  const char* level;
  // The leaf that holds each mass. Needs masses >= 0 and a positive total; overwrites `mass`.
  void (*find_leaves)(const TreeShape&, const double* tree, double* mass, int64_t* leaf,
                      int64_t count);
  // values[i] **= exponent, for finite values and exponent >= 0, with a relative error under
  // 1e-12. Non-zero arguments and results are held within float64's normal range.
  void (*power)(double* values, double exponent, int64_t count);
  void (*blend)(const BlendSpan&, int64_t begin, int64_t end, double tau);
  void (*adam)(const AdamSpan&, int64_t begin, int64_t end, float clip, float tau);
  double (*sum_of_squares)(const float* values, int64_t count);
  // To the rows `slots` of `keys`, or with null to the first `count` rows.
  void (*squared_distances)(const float* query, const float* keys, const uint32_t* slots,
                            int64_t count, int64_t width, float* out);
  // Distance bits that at least k of the distances are within, and seldom many more.
  uint32_t (*bound_among)(const float* distances, int64_t count, int64_t k);
  // Lists the positions of the distances within those bits. Returns their number.
  int64_t (*find_within)(const float* distances, int64_t count, uint32_t bound,
                         uint32_t* positions);
  // Lists the keys that are not ruled out, in kScreenStreams runs of `blocks` that start `apart`
  // blocks from each other. Returns their number.
  int64_t (*screen)(const Screen&, int64_t first_block, int64_t blocks, int64_t apart,
                    uint32_t* survivors);
  // Copies up to kRowsPerCopy pairs of long observations, of `bytes` each.
  void (*copy_observations)(const ObservationCopy*, int count, size_t bytes);
  void (*multiply)(const Product&);
  // Copies a matrix into contiguous rows.
  void (*transpose)(Matrix, int64_t rows, int64_t columns, float* to);
  void (*map)(Operation, const float* a, const float* b, const float* c, float* out, int64_t count);
  ReturnKernels<float> returns32;
  ReturnKernels<double> returns64;
};

}  // namespace pyrl
