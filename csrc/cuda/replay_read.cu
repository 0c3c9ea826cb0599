// Sampling on the card. It takes the host's random numbers in the host's order, so the two give
// the same batches unless a uniform draw has to be repeated.
#include <cub/block/block_reduce.cuh>

#include "cuda/rows.cuh"
#include "logic/random.h"

namespace pyrl {
namespace {

constexpr int kDrawThreads = 64;

__device__ int64_t draw_uniform(const CardReplay& replay, uint64_t bits) {
  for (;; bits = random_bits(skip_ahead(bits, 1))) {
    const int64_t position = random_below(bits, state_of(replay).longest_lane);
    const int64_t lane = random_below(bits, replay.lanes);
    if (position < lane_of(replay, lane).ring.size) return position * replay.lanes + lane;
  }
}

__device__ int64_t find_leaf(const CardReplay& replay, double mass) {
  struct alignas(16) Node {
    double children[kFanOut];
  };
  int64_t node = 0;
  for (int level = replay.tree.levels - 1; level >= 0; --level) {
    const Node own = reinterpret_cast<const Node*>(sums_of(replay, level))[node];
    node = node * kFanOut + choose_child<int64_t>(own.children, mass);
  }
  return node;
}

// Leaves each draw's leaf, or -1 if there is nothing to draw, in `leaves`.
__global__ void draw_kernel(const __grid_constant__ CardReplay replay, int64_t* leaves,
                            int64_t count) {
  CardState& state = state_of(replay);
  const double total =
      replay.prioritized ? node_sum(sums_of(replay, replay.tree.levels - 1)) : double(state.size);
  double least = kNoLeaf;
  for (int64_t i = grid_index(); i < count; i += grid_size()) {
    const uint64_t bits = random_bits(skip_ahead(state.generator, i + 1));
    if (total == 0) {
      refuse(replay, Refusal::kNothingToDraw);
      leaves[i] = -1;
    } else if (replay.prioritized) {
      leaves[i] = find_leaf(replay, drawn_mass(bits, i, count, total, replay.stratified));
      least = min(least, sums_of(replay, 0)[leaves[i]]);
    } else {
      leaves[i] = draw_uniform(replay, bits);
    }
  }
  if (!replay.prioritized) return;
  using Reduce = cub::BlockReduce<double, kDrawThreads>;
  __shared__ Reduce::TempStorage storage;
  least = Reduce(storage).Reduce(least, [](double a, double b) { return min(a, b); });
  if (threadIdx.x == 0) state.least_drawn[blockIdx.x] = least;
}

// For the first warp of a block.
__device__ float weight_of(const CardReplay& replay, int64_t leaf, int draw_blocks, double beta) {
  double least =
      replay.scale_by_buffer ? node_minimum(minima_of(replay, replay.tree.levels - 1)) : kNoLeaf;
  for (int i = threadIdx.x; i < draw_blocks; i += 32)
    least = min(least, state_of(replay).least_drawn[i]);
  for (int apart = 16; apart > 0; apart /= 2)
    least = min(least, __shfl_xor_sync(~0u, least, apart));
  return float(pow(least / sums_of(replay, 0)[leaf], beta));
}

// A refused draw gives a row of zeros with the id -1.
__global__ void gather_kernel(const __grid_constant__ CardReplay replay,
                              const __grid_constant__ CardArrays out, int64_t count,
                              int draw_blocks, double beta) {
  for (int64_t i = blockIdx.x; i < count; i += gridDim.x) {
    const int64_t leaf = out.id[i];
    __syncthreads();  // the id is about to take the leaf's place
    const int64_t lane = leaf % replay.lanes, position = leaf / replay.lanes;
    const auto head_at = [&](int64_t at) { return head_of(replay, lane, at); };
    const Window window =
        leaf < 0 ? Window{} : walk_window(replay.window, position, replay.capacity, head_at);

    const auto fill = [&](std::byte* array, int64_t bytes, int64_t from_position, int64_t at) {
      std::byte* row = array + i * bytes;
      if (leaf >= 0) return copy_together(row, record_of(replay, lane, from_position) + at, bytes);
      for_own_pieces(row, row, bytes, [](auto& piece, auto&) { piece = {}; });
    };
    for (int f = 0; f < replay.fields; ++f) {
      const CardField& field = replay.field[f];
      fill(out.field[f], field.bytes, position, field.at);
      if (f < replay.observation_fields)
        fill(out.next_obs[f], field.bytes, window.last, field.next_at);
    }

    if (threadIdx.x >= 32) continue;
    const float weight = leaf < 0             ? 0
                         : replay.prioritized ? weight_of(replay, leaf, draw_blocks, beta)
                                              : 1;
    if (threadIdx.x > 0) continue;
    out.weight[i] = weight;
    out.reward[i] = window.reward;
    out.discount[i] = window.discount;
    out.terminated[i] = window.terminated;
    if (leaf < 0) continue;
    out.id[i] =
        step_at(lane_of(replay, lane).ring, position, replay.capacity) * replay.lanes + lane;
    if (i == 0) state_of(replay).generator = skip_ahead(state_of(replay).generator, count);
  }
}

CudaError sample(Queue queue, const CardReplay& replay, const CardArrays& out, int64_t count,
                 double beta) {
  return on_queue(queue, [&](cudaStream_t stream) {
    const unsigned draw_blocks = blocks_for(count, kDrawThreads, kMaxDrawBlocks);
    launch(draw_kernel, draw_blocks, kDrawThreads, stream, replay, out.id, count);
    launch(gather_kernel, blocks_for(count, 1), threads_for_row(replay), stream, replay, out, count,
           draw_blocks, beta);
  });
}

}  // namespace

void add_replay_readers(CudaKernels& kernels) { kernels.sample = sample; }

}  // namespace pyrl
