// Soft updates and Adam, for many tensors in one launch.
#include <cub/block/block_reduce.cuh>

#include "cuda/launch.cuh"

namespace pyrl {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kChunk = 4 * kThreads;

// Spans travel as the kernel's argument, and are cut into chunks that blocks take.
template <class Span>
struct SpanList {
  Span span[kSpansPerLaunch];
  int64_t chunks_through[kSpansPerLaunch];
  int count;

  __host__ __device__ int64_t chunks() const { return chunks_through[count - 1]; }

  // Calls work(span, begin, end) for each of this block's chunks.
  template <class Work>
  __device__ void for_own_chunks(Work work) const {
    int s = 0;
    for (int64_t chunk = blockIdx.x; chunk < chunks(); chunk += gridDim.x) {
      while (chunk >= chunks_through[s]) ++s;
      const int64_t begin = (chunk - (s ? chunks_through[s - 1] : 0)) * kChunk;
      work(span[s], begin, min(begin + kChunk, span[s].count));
    }
  }
};

template <class Span, class Use>
void for_each_list(const Span* spans, int64_t count, Use use) {
  for (int64_t first = 0; first < count; first += kSpansPerLaunch) {
    SpanList<Span> list;
    int64_t chunks = 0;
    for (list.count = 0; list.count < kSpansPerLaunch && first + list.count < count; ++list.count) {
      list.span[list.count] = spans[first + list.count];
      list.chunks_through[list.count] = chunks +=
          (spans[first + list.count].count + kChunk - 1) / kChunk;
    }
    use(list);
  }
}

// A whole chunk of aligned floats moves in 16-byte pieces, which is what fills the memory bus.
template <class... T>
__device__ bool in_fours(int64_t begin, int64_t end, const T*... arrays) {
  return end - begin == kChunk && (reinterpret_cast<uintptr_t>(arrays) | ...) % 16 == 0;
}

struct alignas(16) Four {
  float value[4];
};

__device__ Four& own_four(const void* array, int64_t begin) {
  return static_cast<Four*>(const_cast<void*>(array))[begin / 4 + threadIdx.x];
}

__global__ void blend_kernel(const __grid_constant__ SpanList<BlendSpan> list, double tau) {
  list.for_own_chunks([&](const BlendSpan& span, int64_t begin, int64_t end) {
    if (span.kind != BlendKind::kFloat32 || !in_fours(begin, end, span.target, span.source))
      return blend_range(span, begin + threadIdx.x, end, kThreads, tau);
    Four target = own_four(span.target, begin);
    const Four source = own_four(span.source, begin);
    for (int k = 0; k < 4; ++k)
      target.value[k] = blended(target.value[k], source.value[k], float(tau));
    own_four(span.target, begin) = target;
  });
}

// Every thread gets the sum. Its order is fixed, so a run can be repeated exactly.
__device__ double block_sum(double own) {
  using Reduce = cub::BlockReduce<double, kThreads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ double sum;
  own = Reduce(storage).Sum(own);
  if (threadIdx.x == 0) sum = own;
  __syncthreads();
  return sum;
}

__global__ void norm_kernel(const __grid_constant__ SpanList<AdamSpan> list, double* norms) {
  double sum = 0;
  list.for_own_chunks([&](const AdamSpan& span, int64_t begin, int64_t end) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int64_t i = begin + k * kThreads + threadIdx.x;
      const double gradient = i < end ? span.gradient[i] : 0;
      sum += gradient * gradient;
    }
  });
  sum = block_sum(sum);
  if (threadIdx.x == 0) norms[blockIdx.x] = sum;
}

__global__ void adam_kernel(const __grid_constant__ SpanList<AdamSpan> list, double max_norm,
                            const double* norms, int norm_count, float tau) {
  float clip = 1;
  if (norms) {
    double sum = 0;
    for (int i = threadIdx.x; i < norm_count; i += kThreads) sum += norms[i];
    clip = clip_factor(block_sum(sum), max_norm);
  }
  list.for_own_chunks([&](const AdamSpan& span, int64_t begin, int64_t end) {
    if (!in_fours(begin, end, span.parameter, span.gradient, span.mean, span.square, span.target))
      return adam_range(span, begin + threadIdx.x, end, kThreads, clip, tau);
    Four parameter = own_four(span.parameter, begin), gradient = own_four(span.gradient, begin);
    Four mean = own_four(span.mean, begin), square = own_four(span.square, begin);
    Four target = span.target ? own_four(span.target, begin) : Four{};
    adam_range(
        {parameter.value, gradient.value, mean.value, square.value, target.value, 4, span.rule}, 0,
        4, 1, clip, tau);
    own_four(span.parameter, begin) = parameter;
    own_four(span.mean, begin) = mean;
    own_four(span.square, begin) = square;
    if (span.target) own_four(span.target, begin) = target;
  });
}

CudaError blend(Queue queue, const BlendSpan* spans, int64_t count, double tau) {
  return on_queue(queue, [&](cudaStream_t stream) {
    for_each_list(spans, count, [&](const SpanList<BlendSpan>& list) {
      launch(blend_kernel, blocks_for(list.chunks(), 1), kThreads, stream, list, tau);
    });
  });
}

CudaError adam(Queue queue, const AdamSpan* spans, int64_t count, double max_norm, double* norms,
               float tau) {
  return on_queue(queue, [&](cudaStream_t stream) {
    int norm_count = 0;
    for_each_list(spans, norms ? count : 0, [&](const SpanList<AdamSpan>& list) {
      const unsigned blocks = blocks_for(list.chunks(), 1, kNormBlocks);
      launch(norm_kernel, blocks, kThreads, stream, list, norms + norm_count);
      norm_count += blocks;
    });
    for_each_list(spans, count, [&](const SpanList<AdamSpan>& list) {
      // Each block adds up the norms again, so with clipping there are fewer, longer-lived blocks.
      const unsigned blocks = blocks_for(list.chunks(), 1, norms ? 1 << 12 : 1 << 22);
      launch(adam_kernel, blocks, kThreads, stream, list, max_norm, norms, norm_count, tau);
    });
  });
}

}  // namespace

void add_update_kernels(CudaKernels& kernels) {
  kernels.blend = blend;
  kernels.adam = adam;
}

}  // namespace pyrl
