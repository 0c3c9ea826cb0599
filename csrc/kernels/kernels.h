// The loops that gain from SIMD. Each is written once and compiled for every instruction level.
// No level contracts a multiply and an add, so all levels give the same bits. Kernels check
// nothing and keep no state.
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
  void (*squared_distances)(const float* query, const float* keys, int64_t count, int64_t width,
                            float* out);
  // Copies up to kRowsPerCopy pairs of long observations, of `bytes` each.
  void (*copy_observations)(const ObservationCopy*, int count, size_t bytes);
  ReturnKernels<float> returns32;
  ReturnKernels<double> returns64;
};

}  // namespace pyrl
