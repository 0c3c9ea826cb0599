// Everything that changes a buffer on the card.
#include <cub/block/block_reduce.cuh>

#include "cuda/rows.cuh"

namespace pyrl {
namespace {

constexpr int kLaneThreads = 128;
// The tree's levels depend on each other, so one block does them all.
constexpr int kTreeThreads = 1024;

// An add: `steps` x lanes rows, and two values of scratch for each.
struct Addition {
  CardArrays in;
  int64_t steps;
  int64_t* repeats;  // whether the row's obs is the next_obs of the row before it
  int64_t* placed;   // the row's step number, or -1 if it is dropped; later its leaf, or -1

  __device__ bool ended(int64_t row) const { return in.terminated[row] || in.truncated[row]; }
};

__global__ void inspect_rows(const __grid_constant__ CardReplay replay,
                             const __grid_constant__ Addition add, const uint8_t* misfit) {
  for (int64_t row = blockIdx.x; row < add.steps * replay.lanes; row += gridDim.x) {
    bool differs = false;
    for (int f = 0; f < replay.observation_fields; ++f) {
      const CardField& field = replay.field[f];
      std::byte* before = row < replay.lanes
                              ? record_of(replay, row, -1) + field.next_at
                              : add.in.next_obs[f] + (row - replay.lanes) * field.bytes;
      for_own_pieces(add.in.field[f] + row * field.bytes, before, field.bytes,
                     [&](const auto& a, const auto& b) { differs |= a != b; });
    }
    differs = __syncthreads_or(differs);
    if (threadIdx.x > 0) continue;
    add.repeats[row] = !differs;
    const bool unfit = misfit && *misfit;
    if (unfit || !isfinite(add.in.reward[row])) {
      refuse(replay, unfit ? Refusal::kValueDoesNotFit : Refusal::kRewardNotFinite);
      state_of(replay).add_refused = true;
    }
  }
}

// Moves each lane's counters to where the whole add leaves them.
__global__ void advance_lanes(const __grid_constant__ CardReplay replay,
                              const __grid_constant__ Addition add) {
  CardState& state = state_of(replay);
  const int64_t index = grid_index();
  if (index >= replay.lanes || state.add_refused) return;
  CardLane lane = lane_of(replay, index);
  Lane& ring = lane.ring;
  if (ring.size > 0 && add.repeats[index]) {
    uint8_t& flags = head_of(replay, index, position_before(ring.head, replay.capacity)).flags;
    if (!(flags & kEndsEpisode)) flags |= kLinked;
  }
  int64_t stored = replay.drop_reset_rows ? 0 : add.steps;
  for (int64_t step = 0; replay.drop_reset_rows && step < add.steps; ++step) {
    const int64_t row = step * replay.lanes + index;
    const bool dropped = lane.reset_due && add.repeats[row];
    add.placed[row] = dropped ? -1 : ring.issued + stored++;
    lane.reset_due = !dropped && add.ended(row);
  }
  const int64_t grown = min(stored, replay.capacity - ring.size);
  ring = {ring.issued + stored, ring.size + grown, (ring.head + stored) % replay.capacity};
  lane_of(replay, index) = lane;
  if (grown == 0) return;
  atomicAdd(&state.size, grown);
  atomicMax(&state.longest_lane, ring.size);
}

__global__ void store_rows(const __grid_constant__ CardReplay replay,
                           const __grid_constant__ Addition add) {
  if (state_of(replay).add_refused) return;
  const int64_t rows = add.steps * replay.lanes;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t lane = row % replay.lanes;
    const Lane ring = lane_of(replay, lane).ring;
    const int64_t step =
        replay.drop_reset_rows ? add.placed[row] : ring.issued - add.steps + row / replay.lanes;
    // A row that a later one of the same add would overwrite is not written at all.
    const int64_t position = step < 0 ? -1 : position_of(ring, step, replay.capacity);
    const bool last = row + replay.lanes >= rows;
    std::byte* record = record_of(replay, lane, position);
    for (int f = 0; f < replay.fields; ++f) {
      const CardField& field = replay.field[f];
      if (position >= 0)
        copy_together(record + field.at, add.in.field[f] + row * field.bytes, field.bytes);
      if (f >= replay.observation_fields) continue;
      std::byte* next_obs = add.in.next_obs[f] + row * field.bytes;
      if (position >= 0) copy_together(record + field.next_at, next_obs, field.bytes);
      if (last) copy_together(record_of(replay, lane, -1) + field.next_at, next_obs, field.bytes);
    }
    __syncthreads();
    if (threadIdx.x > 0) continue;
    add.placed[row] = position < 0 ? -1 : position * replay.lanes + lane;
    if (position < 0) continue;
    const bool linked = !last && !add.ended(row) && add.repeats[row + replay.lanes];
    const uint8_t ending = ending_flags(add.in.terminated[row], add.in.truncated[row]);
    head_of(replay, lane, position) = {add.in.reward[row],
                                       uint8_t(ending | (linked ? kLinked : 0))};
    if (replay.prioritized) sums_of(replay, 0)[add.placed[row]] = state_of(replay).largest_priority;
  }
}

// Recomputes the ancestors of leaf_at(0) to leaf_at(count - 1), skipping those of -1. Threads that
// share a parent write the same value to it.
template <class LeafAt>
__device__ void refresh_tree(const CardReplay& replay, int64_t count, LeafAt leaf_at) {
  for (int level = 0; level + 1 < replay.tree.levels; ++level) {
    __syncthreads();
    const int64_t nodes = nodes_at(replay.tree, level);
    for (int64_t i = threadIdx.x; i < min(count, nodes); i += blockDim.x) {
      const int64_t node = nodes <= count ? i : leaf_at(i) >> (3 * level + 3);
      if (node >= 0) refresh_parent(replay, level, node);
    }
  }
}
static_assert(kFanOut == 1 << 3);

__global__ void __launch_bounds__(kTreeThreads)
    finish_add(const __grid_constant__ CardReplay replay, const int64_t* leaves, int64_t rows) {
  const bool refused = state_of(replay).add_refused;
  __syncthreads();
  state_of(replay).add_refused = false;
  if (replay.prioritized && !refused)
    refresh_tree(replay, rows, [&](int64_t i) { return leaves[i]; });
}

template <class T>
__global__ void __launch_bounds__(kTreeThreads)
    update_kernel(const __grid_constant__ CardReplay replay, const int64_t* ids, const T* errors,
                  int count, const uint8_t* misfit) {
  const auto place_of = [&](int64_t i, int64_t& lane) {
    lane = replay.lanes == 1 ? 0 : ids[i] % replay.lanes;
    return replay.lanes == 1 ? ids[i] : ids[i] / replay.lanes;
  };
  const auto leaf_at = [&](int64_t i) {
    int64_t lane;
    const int64_t step = place_of(i, lane);
    const int64_t position = position_of(lane_of(replay, lane).ring, step, replay.capacity);
    return position < 0 ? -1 : position * replay.lanes + lane;
  };
  const auto priority_of = [&](double error) { return pow(error + replay.eps, replay.alpha); };

  Refusal reason = misfit && *misfit ? Refusal::kValueDoesNotFit : Refusal::kNone;
  double largest = -1;
  for (int i = threadIdx.x; i < count && reason == Refusal::kNone; i += kTreeThreads) {
    int64_t lane;
    const int64_t step = place_of(i, lane);
    if (ids[i] < 0 || step >= lane_of(replay, lane).ring.issued) {
      reason = Refusal::kIdNeverIssued;
    } else if (!isfinite(errors[i])) {
      reason = Refusal::kErrorNotFinite;
    } else if (leaf_at(i) >= 0) {
      largest = max(largest, fabs(double(errors[i])));
    }
  }
  largest = largest < 0 ? 0 : priority_of(largest);
  if (largest > kMaxPriority) reason = Refusal::kPriorityTooLarge;
  if (reason != Refusal::kNone) refuse(replay, reason);
  if (__syncthreads_or(reason != Refusal::kNone)) return;

  using Reduce = cub::BlockReduce<double, kTreeThreads>;
  __shared__ typename Reduce::TempStorage storage;
  largest = Reduce(storage).Reduce(largest, [](double a, double b) { return max(a, b); });
  double& so_far = state_of(replay).largest_priority;
  if (threadIdx.x == 0) so_far = max(so_far, largest);

  // Of duplicates the last wins: each claims its leaf with its number, and the winner resets it.
  int* winners = part_at<int>(replay, replay.winners_at);
  for (int i = threadIdx.x; i < count; i += kTreeThreads) {
    if (const int64_t leaf = leaf_at(i); leaf >= 0) atomicMax(winners + leaf, i + 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kTreeThreads) {
    if (const int64_t leaf = leaf_at(i); leaf >= 0 && atomicCAS(winners + leaf, i + 1, 0) == i + 1)
      sums_of(replay, 0)[leaf] = priority_of(fabs(double(errors[i])));
  }
  refresh_tree(replay, count, leaf_at);
}

__global__ void end_episodes_kernel(const __grid_constant__ CardReplay replay,
                                    const uint8_t* mask) {
  const int64_t index = grid_index();
  if (index >= replay.lanes || (mask && !mask[index])) return;
  CardLane& lane = lane_of(replay, index);
  lane.reset_due = false;
  if (lane.ring.size > 0)
    head_of(replay, index, position_before(lane.ring.head, replay.capacity)).flags |= kCut;
}

__global__ void clear_kernel(const __grid_constant__ CardReplay replay) {
  const int64_t index = grid_index();
  if (index >= replay.lanes) return;
  Lane& ring = lane_of(replay, index).ring;
  ring = {ring.issued, 0, 0};
  if (index > 0) return;
  CardState& state = state_of(replay);
  state.size = state.longest_lane = 0;
  state.largest_priority = 1;
}

CudaError add(Queue queue, const CardReplay& replay, const CardArrays& in, int64_t steps,
              const uint8_t* misfit, int64_t* scratch) {
  const int64_t rows = steps * replay.lanes;
  const Addition addition{in, steps, scratch, scratch + rows};
  return on_queue(queue, [&](cudaStream_t stream) {
    const unsigned blocks = blocks_for(rows, 1), threads = threads_for_row(replay);
    launch(inspect_rows, blocks, threads, stream, replay, addition, misfit);
    launch(advance_lanes, blocks_for(replay.lanes, kLaneThreads), kLaneThreads, stream, replay,
           addition);
    launch(store_rows, blocks, threads, stream, replay, addition);
    launch(finish_add, 1, 32 * blocks_for(rows, 32, kTreeThreads / 32), stream, replay,
           addition.placed, rows);
  });
}

CudaError update_priorities(Queue queue, const CardReplay& replay, const int64_t* ids,
                            const void* errors, bool wide, int64_t count, const uint8_t* misfit) {
  return on_queue(queue, [&](cudaStream_t stream) {
    const auto start = [&]<class T>(const T* typed) {
      launch(update_kernel<T>, 1, kTreeThreads, stream, replay, ids, typed, int(count), misfit);
    };
    wide ? start(static_cast<const double*>(errors)) : start(static_cast<const float*>(errors));
  });
}

CudaError end_episodes(Queue queue, const CardReplay& replay, const uint8_t* mask) {
  return on_queue(queue, [&](cudaStream_t stream) {
    launch(end_episodes_kernel, blocks_for(replay.lanes, kLaneThreads), kLaneThreads, stream,
           replay, mask);
  });
}

CudaError clear(Queue queue, const CardReplay& replay) {
  return on_queue(queue, [&](cudaStream_t stream) {
    cudaMemsetAsync(replay.memory + replay.sums_at, 0, replay.winners_at - replay.sums_at, stream);
    launch(clear_kernel, blocks_for(replay.lanes, kLaneThreads), kLaneThreads, stream, replay);
  });
}

}  // namespace

void add_replay_writers(CudaKernels& kernels) {
  kernels.add = add;
  kernels.update_priorities = update_priorities;
  kernels.end_episodes = end_episodes;
  kernels.clear = clear;
}

}  // namespace pyrl
