#include "core/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace pyrl {
namespace {

constexpr int kMaxThreads = 64;
// Calls come in runs, with at most an environment's step between them, and waking is slow.
constexpr std::chrono::microseconds kSpin{500};

class Pool {
 public:
  bool try_run(int64_t count, int threads, const std::function<void(int64_t)>& task) {
    std::unique_lock caller(caller_, std::try_to_lock);
    if (!caller) return false;
    start_helpers(threads - 1);
    {
      std::lock_guard lock(mutex_);
      task_ = &task, count_ = count, front_ = 0, claimed_ = 0, seats_ = threads - 1;
      back_ = count;
      ++round_;
    }
    wake_.notify_all();
    // The caller starts at the front and helpers at the back, so that repeated calls find their
    // data in the same core's cache.
    while (claimed_++ < count) task(front_++);
    {
      std::lock_guard lock(mutex_);
      seats_ = 0;
    }
    while (working_ > 0) std::this_thread::yield();
    return true;
  }

 private:
  void start_helpers(int wanted) {
    try {
      for (; helpers_ < wanted; ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // The work gets done with the threads there are.
    }
  }

  [[noreturn]] void help() {
    for (uint64_t seen = 0;;) {
      const auto give_up = std::chrono::steady_clock::now() + kSpin;
      while (round_ == seen && std::chrono::steady_clock::now() < give_up)
        std::this_thread::yield();
      {
        std::unique_lock lock(mutex_);
        wake_.wait(lock, [&] { return round_ != seen; });
        seen = round_;
        if (seats_ == 0) continue;
        --seats_, ++working_;
      }
      while (claimed_++ < count_) (*task_)(--back_);
      --working_;
    }
  }

  std::mutex caller_, mutex_;
  std::condition_variable wake_;
  const std::function<void(int64_t)>* task_ = nullptr;
  int64_t count_ = 0, front_ = 0;
  int helpers_ = 0, seats_ = 0;
  std::atomic<int64_t> claimed_{0}, back_{0};
  std::atomic<uint64_t> round_{0};
  std::atomic<int> working_{0};
};

// Never destroyed, since helpers outlive static destructors. A forked child abandons its copy.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task) {
  threads = int(std::min<int64_t>({threads, count, kMaxThreads}));
  if (threads > 1 && pool->try_run(count, threads, task)) return;
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace pyrl
