#pragma once

#include <cstdint>
#include <functional>

namespace pyrl {

// Runs task(0) to task(count - 1), which must not throw, on up to `threads` threads, and returns
// when all are done. The caller works too and never waits for a helper to wake, so this is not
// slower than a loop by more than one wake-up call.
//
// Helpers start on first use, and again in a forked child. OpenMP is avoided on purpose: a second
// runtime beside torch's can crash, or hang after fork. A caller that finds the pool busy works
// alone.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task);

}  // namespace pyrl
