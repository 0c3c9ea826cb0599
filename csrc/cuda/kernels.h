// What pyrl._cuda offers to pyrl._core, which does all checking and allocation. Each function only
// enqueues work, and returns null or the CUDA error's text. Pointers are to the card's memory
// unless they point to spans.
#pragma once

#include "logic/adam.h"
#include "logic/backup.h"
#include "logic/card_replay.h"
#include "logic/neighbour.h"

namespace pyrl {

struct Queue {
  int device;
  void* stream;
};

using CudaError = const char*;

constexpr int kSpansPerLaunch = 40;
constexpr int kNormBlocks = 1024;
// A window is one thread's work, so longer ones are left to the CPU's block algorithm.
constexpr int64_t kLongestCudaWindow = 1024;

constexpr int kMostCudaNeighbours = 512;
constexpr int kKeysPerTile = 32;

PYRL_LOGIC int64_t tiles_for(int64_t keys) { return (keys + kKeysPerTile - 1) / kKeysPerTile; }

template <class T>
struct CudaReturns {
  CudaError (*n_step)(Queue, const Rollout<T>&, int64_t n_step, double gamma, T* returns);
  CudaError (*gae)(Queue, const Rollout<T>&, double gamma, double lam, T* advantage, T* target);
};

struct CudaKernels {
  CudaError (*blend)(Queue, const BlendSpan*, int64_t count, double tau);
  // Clips unless `norms` is null. It needs kNormBlocks values for every kSpansPerLaunch spans.
  CudaError (*adam)(Queue, const AdamSpan*, int64_t count, double max_norm, double* norms,
                    float tau);
  CudaReturns<float> returns32;
  CudaReturns<double> returns64;
  // For each query, `scratch` has kKeysPerTile + 1 values for each tile.
  CudaError (*nearest)(Queue, const Search&, uint32_t* scratch);

  // `misfit` is null, or a flag that refuses the call. `scratch` has two values for each row.
  CudaError (*add)(Queue, const CardReplay&, const CardArrays&, int64_t steps,
                   const uint8_t* misfit, int64_t* scratch);
  CudaError (*end_episodes)(Queue, const CardReplay&, const uint8_t* mask);
  CudaError (*clear)(Queue, const CardReplay&);
  CudaError (*sample)(Queue, const CardReplay&, const CardArrays&, int64_t count, double beta);
  // `errors` holds doubles if `wide`, and floats otherwise.
  CudaError (*update_priorities)(Queue, const CardReplay&, const int64_t* ids, const void* errors,
                                 bool wide, int64_t count, const uint8_t* misfit);
};

constexpr const char* kCudaCapsule = "pyrl._cuda.kernels";

}  // namespace pyrl
