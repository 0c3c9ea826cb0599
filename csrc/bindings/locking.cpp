#include "bindings/locking.h"

#include <unistd.h>

#include <cmath>
#include <set>
#include <utility>
#include <vector>

namespace pyrl {

namespace py = pybind11;

AllowThreads::~AllowThreads() {
  if (!state_) return;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // At shutdown, Python before 3.14 ends a daemon thread by unwinding from here, which would
    // abort the process. The thread waits for the exit instead, as it does in later versions.
    for (;;) pause();
  }
}

void CallLock::State::acquire() {
  if (!mutex.try_lock()) {
    AllowThreads waiting(HUGE_VAL);
    mutex.lock();
  }
  holder = std::this_thread::get_id();
}

void CallLock::State::release() {
  holder = {};
  mutex.unlock();
}

// Used under the GIL only.
struct CallLock::Registry {
  std::set<std::shared_ptr<State>> live;
  State forking;  // one thread forks at a time, so locks are never taken in two orders
  std::vector<std::shared_ptr<State>> held_for_fork;
};

CallLock::Registry& CallLock::registry() {
  static Registry* const only = new Registry;
  return *only;
}

CallLock::CallLock() { registry().live.insert(state_); }

CallLock::~CallLock() { registry().live.erase(state_); }

void CallLock::lock() {
  if (state_->holder == std::this_thread::get_id())
    throw std::runtime_error("this object is in the middle of another call on the same thread");
  state_->acquire();
}

void CallLock::guard_forks() {
  const py::cpp_function lock_all([] {
    Registry& all = registry();
    all.forking.acquire();
    // Waiting lets other threads make new objects, hence the repeat.
    for (bool took_any = true; std::exchange(took_any, false);) {
      for (const auto& state : std::vector(all.live.begin(), all.live.end())) {
        if (state->holder == std::this_thread::get_id()) continue;
        state->acquire();
        all.held_for_fork.push_back(state);
        took_any = true;
      }
    }
  });
  const py::cpp_function unlock_all([] {
    for (const auto& state : std::exchange(registry().held_for_fork, {})) state->release();
    registry().forking.release();
  });
  py::module_::import("os").attr("register_at_fork")(py::arg("before") = lock_all,
                                                     py::arg("after_in_parent") = unlock_all,
                                                     py::arg("after_in_child") = unlock_all);
}

}  // namespace pyrl
