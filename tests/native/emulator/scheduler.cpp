#include <cuda_runtime.h>
#include <ucontext.h>

#include <numeric>
#include <random>
#include <vector>

#include "../check.h"

namespace {

enum class Waiting { kNo, kForWarp, kForBlock, kDone };

struct Thread {
  ucontext_t context;
  Waiting waiting;
  alignas(16) char stack[1 << 15];
};

Thread threads[1024];
ucontext_t scheduler;
const std::function<void()>* running_kernel;
int any_so_far, any_at_barrier;

void wait_for(Waiting others) {
  threads[threadIdx.x].waiting = others;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

void run_thread() {
  (*running_kernel)();
  threads[threadIdx.x].waiting = Waiting::kDone;
}

// Releases the threads if all that are still alive wait at this kind of barrier.
bool release(Thread* begin, Thread* end, Waiting barrier) {
  const auto is = [](Waiting state) {
    return [=](const Thread& each) { return each.waiting == state; };
  };
  const auto arrived = std::count_if(begin, end, is(barrier));
  if (arrived == 0 || arrived + std::count_if(begin, end, is(Waiting::kDone)) < end - begin)
    return false;
  for (; begin != end; ++begin) {
    if (begin->waiting == barrier) begin->waiting = Waiting::kNo;
  }
  return true;
}

void run_block(std::mt19937& random) {
  std::vector<unsigned> order(blockDim.x);
  std::iota(order.begin(), order.end(), 0);
  for (const unsigned index : order) {
    Thread& thread = threads[index];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, run_thread, 0);
    thread.waiting = Waiting::kNo;
  }
  Thread* const end = threads + blockDim.x;
  for (bool released = true; released;) {
    std::ranges::shuffle(order, random);
    for (const unsigned index : order) {
      threadIdx.x = index;
      if (threads[index].waiting == Waiting::kNo) swapcontext(&scheduler, &threads[index].context);
    }
    if ((released = release(threads, end, Waiting::kForBlock)))
      any_at_barrier = any_so_far, any_so_far = 0;
    for (Thread* warp = threads; warp < end; warp += 32)
      released |= release(warp, warp + 32, Waiting::kForWarp);
  }
  CHECK(
      std::all_of(threads, end, [](const Thread& each) { return each.waiting == Waiting::kDone; }));
}

}  // namespace

void __syncthreads() { wait_for(Waiting::kForBlock); }

void __syncwarp() { wait_for(Waiting::kForWarp); }

int __syncthreads_or(int own) {
  any_so_far |= own != 0;
  __syncthreads();
  return any_at_barrier;
}

void emulate_grid(dim3 blocks, unsigned thread_count, const std::function<void()>& kernel) {
  static std::mt19937 random;
  CHECK(blocks.x > 0 && blocks.y > 0 && blocks.y < 65536);
  CHECK(thread_count > 0 && thread_count <= 1024 && thread_count % 32 == 0);
  gridDim = blocks, blockDim = thread_count, running_kernel = &kernel;
  std::vector<unsigned> order(blocks.x * blocks.y);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  for (const unsigned block : order) {
    blockIdx = {block % blocks.x, block / blocks.x};
    run_block(random);
  }
}
