#include <cub/block/block_scan.cuh>

#include "cuda/launch.cuh"

namespace pyrl {
namespace {

constexpr int kThreads = 256;
// From this width on, a thread for each column keeps the card busy and reads whole rows.
constexpr int64_t kWideRollout = 2048;

template <class T>
__global__ void n_step_kernel(Rollout<T> in, int64_t n_step, double gamma, T* returns) {
  const int64_t count = in.steps * in.columns;
  for (int64_t first = grid_index(); first < count; first += grid_size()) {
    Backup<double> window{0, 1};
    int64_t i = first;
    for (int64_t length = 1;; ++length, i += in.columns) {
      window = compose(window,
                       return_backup<double>(in.reward[i], in.next_value[i], in.terminated[i] != 0,
                                             in.truncated[i] != 0, gamma));
      if (length == n_step || window.slope == 0 || i + in.columns >= count) break;
    }
    returns[first] = T(back_up<double>(window, in.next_value[i]));
  }
}

template <class T>
struct Advantages {
  Rollout<T> in;
  double gamma, lam;
  T *advantage, *target;

  __device__ Backup<double> step(int64_t i) const {
    return advantage_backup<double>(__ldg(in.reward + i), __ldg(in.value + i),
                                    __ldg(in.next_value + i), __ldg(in.terminated + i) != 0,
                                    __ldg(in.truncated + i) != 0, gamma, lam);
  }
  __device__ void store(int64_t i, double value) const {
    advantage[i] = T(value);
    target[i] = T(value + in.value[i]);
  }
};

template <class T>
__global__ void wide_gae_kernel(Advantages<T> job) {
  constexpr int kRows = 8;  // loaded together, to overlap their latency
  for (int64_t column = grid_index(); column < job.in.columns; column += grid_size()) {
    double running = 0;
    for (int64_t last = job.in.steps - 1; last >= 0; last -= kRows) {
      Backup<double> steps[kRows];
#pragma unroll
      for (int k = 0; k < kRows; ++k)
        steps[k] = job.step(max(last - k, int64_t{0}) * job.in.columns + column);
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        if (last - k >= 0)
          job.store((last - k) * job.in.columns + column, running = back_up(steps[k], running));
      }
    }
  }
}

// A block scans one column from its end, a tile of steps at a time.
template <class T>
__global__ void narrow_gae_kernel(Advantages<T> job) {
  constexpr int kRows = 4;
  using Scan = cub::BlockScan<Backup<double>, kThreads>;
  __shared__ Scan::TempStorage storage;
  const auto then_earlier = [](const Backup<double>& later, const Backup<double>& earlier) {
    return compose(earlier, later);
  };
  double carried = 0;
  for (int64_t tile = job.in.steps - 1; tile >= 0; tile -= kThreads * kRows) {
    const int64_t last = tile - int64_t(threadIdx.x) * kRows;
    const auto at = [&](int k) { return (last - k) * job.in.columns + blockIdx.x; };
    Backup<double> steps[kRows], whole;
    for (int k = 0; k < kRows; ++k)
      steps[k] = last - k >= 0 ? job.step(at(k)) : Backup<double>{0, 1};
    Scan(storage).InclusiveScan(steps, steps, then_earlier, whole);
    for (int k = 0; k < kRows; ++k) {
      if (last - k >= 0) job.store(at(k), back_up(steps[k], carried));
    }
    carried = back_up(whole, carried);
    __syncthreads();
  }
}

template <class T>
CudaError n_step(Queue queue, const Rollout<T>& in, int64_t n_step, double gamma, T* returns) {
  return on_queue(queue, [&](cudaStream_t stream) {
    launch(n_step_kernel<T>, blocks_for(in.steps * in.columns, kThreads), kThreads, stream, in,
           n_step, gamma, returns);
  });
}

template <class T>
CudaError gae(Queue queue, const Rollout<T>& in, double gamma, double lam, T* advantage,
              T* target) {
  const Advantages<T> job{in, gamma, lam, advantage, target};
  return on_queue(queue, [&](cudaStream_t stream) {
    if (in.columns >= kWideRollout) {
      launch(wide_gae_kernel<T>, blocks_for(in.columns, 32), 32, stream, job);
    } else {
      launch(narrow_gae_kernel<T>, unsigned(in.columns), kThreads, stream, job);
    }
  });
}

}  // namespace

void add_return_kernels(CudaKernels& kernels) {
  kernels.returns32 = {n_step<float>, gae<float>};
  kernels.returns64 = {n_step<double>, gae<double>};
}

}  // namespace pyrl
