// Exact search in two launches. The first computes every distance from direct differences, and the
// least in each tile of 32 keys. The second takes a bound from those minima, which leaves about k
// tiles to look into.
#include <cub/block/block_merge_sort.cuh>

#include "cuda/launch.cuh"

namespace pyrl {
namespace {

constexpr int kKeysPerBlock = 128;
constexpr int kColumns = 32;  // of the keys, staged in shared memory at a time

struct Distances {
  uint32_t* all;     // queries x tiles x kKeysPerTile
  uint32_t* minima;  // queries x tiles
  int64_t tiles;
};

// A thread has one key, and meets it with `kQueries` queries.
template <int kQueries>
__global__ void __launch_bounds__(kKeysPerBlock) distance_kernel(Search search, Distances out) {
  // The padding spreads the threads' rows over the banks.
  __shared__ __align__(16) float keys[kKeysPerBlock][kColumns + 4], queries[kQueries][kColumns];
  const int64_t first_key = int64_t(blockIdx.x) * kKeysPerBlock,
                first_query = int64_t(blockIdx.y) * kQueries;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float sums[kQueries] = {};
  for (int64_t start = 0; start < search.width; start += kColumns) {
    const auto stage = [&](const float* rows, int64_t row, int64_t count) {
      return row < count && start + lane < search.width
                 ? __ldg(rows + row * search.width + start + lane)
                 : 0.0f;
    };
    __syncthreads();
#pragma unroll
    for (int r = 0; r < 32; ++r)
      keys[warp * 32 + r][lane] = stage(search.keys, first_key + warp * 32 + r, search.key_count);
    for (int q = warp; q < kQueries; q += kKeysPerBlock / 32)
      queries[q][lane] = stage(search.queries, first_query + q, search.query_count);
    __syncthreads();
#pragma unroll 2
    for (int c = 0; c < kColumns; c += 4) {
      const float4 key = *reinterpret_cast<const float4*>(&keys[threadIdx.x][c]);
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        const float4 query = *reinterpret_cast<const float4*>(&queries[q][c]);
        const float apart[] = {key.x - query.x, key.y - query.y, key.z - query.z, key.w - query.w};
        for (const float each : apart) sums[q] += each * each;
      }
    }
  }
  const int64_t key = first_key + threadIdx.x, tile = key / kKeysPerTile;
  if (tile >= out.tiles) return;
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    if (first_query + q >= search.query_count) break;
    const uint32_t bits = key < search.key_count ? distance_bits(sums[q]) : ~0u;
    out.all[(first_query + q) * out.tiles * kKeysPerTile + key] = bits;
    const uint32_t least = __reduce_min_sync(~0u, bits);
    if (lane == 0) out.minima[(first_query + q) * out.tiles + tile] = least;
  }
}
static_assert(kKeysPerTile == 32, "a tile is a warp");

constexpr int kSelectThreads = kMostCudaNeighbours;
constexpr int kTilesPerThread = 8;
constexpr int kKeptPerThread = 3;

// A block selects for one query.
__global__ void __launch_bounds__(kSelectThreads) select_kernel(Search search, Distances in) {
  using SortOne = cub::BlockMergeSort<Neighbour, kSelectThreads, 1>;
  using SortKept = cub::BlockMergeSort<Neighbour, kSelectThreads, kKeptPerThread>;
  __shared__ union {
    SortOne::TempStorage one;
    SortKept::TempStorage kept;
  } sorting;
  __shared__ Neighbour kept[kSelectThreads * kKeptPerThread], bound;
  __shared__ uint32_t open_tiles[kSelectThreads * kTilesPerThread];
  __shared__ int kept_count, open_count;
  const uint32_t* minima = in.minima + blockIdx.x * in.tiles;
  const uint32_t* all = in.all + blockIdx.x * in.tiles * kKeysPerTile;
  const auto nearer = [](Neighbour a, Neighbour b) { return a < b; };

  // k threads each have a key within the k-th least of the threads' minima.
  Neighbour own[1] = {kNoNeighbour};
#pragma unroll 8
  for (int64_t tile = threadIdx.x; tile < in.tiles; tile += kSelectThreads)
    own[0] = min(own[0], neighbour(minima[tile], (tile + 1) * kKeysPerTile - 1));
  SortOne(sorting.one).Sort(own, nearer);
  if (threadIdx.x == search.k - 1) bound = own[0], kept_count = open_count = 0;
  __syncthreads();

  // Sorts what is kept, cuts it to k and tightens the bound.
  const auto cut = [&] {
    Neighbour items[kKeptPerThread];
    const int count = kept_count, first = threadIdx.x * kKeptPerThread;
    for (int i = 0; i < kKeptPerThread; ++i)
      items[i] = first + i < count ? kept[first + i] : kNoNeighbour;
    __syncthreads();
    SortKept(sorting.kept).Sort(items, nearer);
    for (int i = 0; i < kKeptPerThread; ++i) {
      kept[first + i] = items[i];
      if (first + i == search.k - 1) bound = items[i], kept_count = int(search.k);
    }
    __syncthreads();
  };

  for (int64_t start = 0; start < in.tiles; start += kSelectThreads * kTilesPerThread) {
    uint32_t least[kTilesPerThread];
    const auto tile_at = [&](int i) { return start + i * kSelectThreads + threadIdx.x; };
    for (int i = 0; i < kTilesPerThread; ++i)
      least[i] = tile_at(i) < in.tiles ? minima[tile_at(i)] : 0;
    for (int i = 0; i < kTilesPerThread; ++i) {
      if (tile_at(i) < in.tiles && neighbour(least[i], tile_at(i) * kKeysPerTile) <= bound)
        open_tiles[atomicAdd(&open_count, 1)] = uint32_t(tile_at(i));
    }
    __syncthreads();
    const int open = open_count;
    for (int group = 0; group < open; group += kSelectThreads / kKeysPerTile) {
      const int index = group + threadIdx.x / kKeysPerTile;
      const int64_t key =
          index < open ? int64_t(open_tiles[index]) * kKeysPerTile + threadIdx.x % kKeysPerTile
                       : search.key_count;
      int place = 0;
      if (key < search.key_count && neighbour(all[key], key) <= bound)
        kept[place = atomicAdd(&kept_count, 1)] = neighbour(all[key], key);
      // The next group must find room for one candidate from every thread.
      if (__syncthreads_or(place >= kSelectThreads * (kKeptPerThread - 1))) cut();
    }
    __syncthreads();
    if (threadIdx.x == 0) open_count = 0;
    __syncthreads();
  }
  cut();
  if (threadIdx.x < search.k) report(search, blockIdx.x, threadIdx.x, kept[threadIdx.x]);
}

CudaError nearest(Queue queue, const Search& search, uint32_t* scratch) {
  const int64_t tiles = tiles_for(search.key_count);
  const Distances distances{scratch, scratch + search.query_count * tiles * kKeysPerTile, tiles};
  return on_queue(queue, [&](cudaStream_t stream) {
    const auto start = [&](auto kernel, int queries) {
      const dim3 blocks(blocks_for(search.key_count, kKeysPerBlock, kMaxKeys),
                        blocks_for(search.query_count, queries));
      launch(kernel, blocks, kKeysPerBlock, stream, search, distances);
    };
    search.query_count == 1    ? start(distance_kernel<1>, 1)
    : search.query_count <= 16 ? start(distance_kernel<8>, 8)
                               : start(distance_kernel<32>, 32);
    launch(select_kernel, unsigned(search.query_count), kSelectThreads, stream, search, distances);
  });
}

}  // namespace

void add_search_kernels(CudaKernels& kernels) { kernels.nearest = nearest; }

}  // namespace pyrl
