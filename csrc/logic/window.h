// One environment's ring of steps: ids, positions and the n-step window.
#pragma once

#include "logic/portable.h"

namespace pyrl {

// These values are written into snapshots.
enum StepFlag : uint8_t {
  kTerminated = 1,
  kTruncated = 2,
  kLinked = 4,  // the following step continues this one; never set on the newest step
  kCut = 8,     // end_episodes() closed the episode here
};
constexpr uint8_t kEndsEpisode = kTerminated | kTruncated | kCut;

PYRL_LOGIC uint8_t ending_flags(bool terminated, bool truncated) {
  return (terminated ? kTerminated : 0) | (truncated ? kTruncated : 0);
}

// A lane is one environment's ring. Its steps fill positions [0, size).
struct Lane {
  int64_t issued;  // steps ever added, which clearing does not reset
  int64_t size;
  int64_t head;  // the position written next
};

PYRL_LOGIC int64_t position_after(int64_t position, int64_t capacity) {
  return position + 1 == capacity ? 0 : position + 1;
}

PYRL_LOGIC int64_t position_before(int64_t position, int64_t capacity) {
  return (position == 0 ? capacity : position) - 1;
}

PYRL_LOGIC void advance(Lane& lane, int64_t capacity) {
  ++lane.issued;
  lane.size += lane.size < capacity;
  lane.head = position_after(lane.head, capacity);
}

// The number, counted over the lane's whole life, of the step now at `position`.
PYRL_LOGIC int64_t step_at(const Lane& lane, int64_t position, int64_t capacity) {
  return lane.issued - lane.head + position - (position >= lane.head ? capacity : 0);
}

// The position of an issued step, or -1 if it has been overwritten or cleared.
PYRL_LOGIC int64_t position_of(const Lane& lane, int64_t step, int64_t capacity) {
  const int64_t back = lane.issued - step;
  if (back > lane.size) return -1;
  return lane.head - back + (back > lane.head ? capacity : 0);
}

// If active, each reward is scaled, then clipped to +-clip, before it enters a window's sum.
struct RewardTransform {
  bool active = false;
  double scale = 1;
  double clip = 0;
};

struct WindowRule {
  int64_t n_step = 1;
  double gamma = 0.99;
  RewardTransform transform = {};
};

struct StepHead {
  float reward;
  uint8_t flags;
};

struct Window {
  float reward;
  float discount;
  bool terminated;
  int64_t length;
  int64_t last;  // the position of the window's last step
};

// `head_at(position)` gives a StepHead.
template <class HeadAt>
PYRL_LOGIC Window walk_window(const WindowRule& rule, int64_t position, int64_t capacity,
                              HeadAt head_at) {
  double sum = -0.0, discount = 1;  // adding to -0.0 changes nothing, so the compiler can skip it
  for (int64_t length = 1;; ++length) {
    const StepHead step = head_at(position);
    double reward = step.reward;
    if (rule.transform.active) {
      reward *= rule.transform.scale;
      reward = reward < rule.transform.clip ? reward : rule.transform.clip;
      reward = reward > -rule.transform.clip ? reward : -rule.transform.clip;
    }
    sum += discount * reward;
    discount *= rule.gamma;
    if (length == rule.n_step || !(step.flags & kLinked)) {
      const bool terminated = step.flags & kTerminated;
      return {float(sum), terminated ? 0.0f : float(discount), terminated, length, position};
    }
    position = position_after(position, capacity);
  }
}

}  // namespace pyrl
