#pragma once

#include <pybind11/pybind11.h>

#include <memory>
#include <mutex>
#include <thread>

namespace pyrl {

// Lets other Python threads run for the length of a scope, if the work is long enough to be worth
// the wait for the GIL afterwards.
class AllowThreads {
 public:
  explicit AllowThreads(double bytes_of_work)
      : state_(bytes_of_work >= 1 << 18 ? PyEval_SaveThread() : nullptr) {}
  AllowThreads(const AllowThreads&) = delete;
  ~AllowThreads();

 private:
  PyThreadState* state_;
};

// Guards one native object. Lock and unlock it holding the GIL; a thread that has to wait gives
// the GIL up, so the two cannot deadlock. os.fork() waits for every CallLock, so a child never
// inherits a half-done call.
class CallLock {
 public:
  CallLock();
  ~CallLock();

  // Throws RuntimeError if this thread holds the lock already, as a signal handler might.
  void lock();
  void unlock() { state_->release(); }

  static void guard_forks();

 private:
  struct State {
    std::mutex mutex;
    std::thread::id holder;  // read and written under the GIL
    void acquire();
    void release();
  };
  struct Registry;
  static Registry& registry();

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace pyrl
