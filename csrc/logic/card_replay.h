// A replay buffer in one block of GPU memory. The host knows the layout; the contents, counters
// included, change only on the card, so no call has to wait for it.
#pragma once

#include "logic/tree.h"
#include "logic/window.h"

namespace pyrl {

constexpr int kMaxCardFields = 32;
constexpr int kMaxDrawBlocks = 128;

// What a kernel found wrong. The call that it belonged to changed nothing.
enum class Refusal : int32_t {
  kNone,
  kValueDoesNotFit,
  kRewardNotFinite,
  kErrorNotFinite,
  kPriorityTooLarge,
  kIdNeverIssued,
  kNothingToDraw,
};

struct CardState {
  uint64_t generator;
  double largest_priority;
  unsigned long long size, longest_lane;
  Refusal first_refusal;  // kept until the host reads it
  int32_t add_refused;    // passes from an add's first kernel to its later ones
  double least_drawn[kMaxDrawBlocks];
};

struct CardLane {
  Lane ring;
  int64_t reset_due;
};

// Observation fields come first, and have a next_obs too.
struct CardField {
  int64_t bytes, at, next_at;
};

struct CardReplay {
  int64_t lanes, capacity;
  WindowRule window;
  bool drop_reset_rows, prioritized, stratified, scale_by_buffer;
  double alpha, eps;
  int observation_fields, fields;
  CardField field[kMaxCardFields];
  int64_t record_bytes;  // a StepHead, then the fields
  TreeShape tree;

  // Offsets into `memory`, which starts with the CardState.
  int64_t lanes_at, sums_at, minima_at, winners_at, records_at, bytes;
  std::byte* memory;
};

// A call's arrays, on the card.
struct CardArrays {
  std::byte* field[kMaxCardFields];
  std::byte* next_obs[kMaxCardFields];
  float* reward;
  uint8_t* terminated;
  uint8_t* truncated;        // add only
  float *discount, *weight;  // sample only
  int64_t* id;
};

template <class T>
PYRL_LOGIC T* part_at(const CardReplay& replay, int64_t offset) {
  return reinterpret_cast<T*>(replay.memory + offset);
}

PYRL_LOGIC CardState& state_of(const CardReplay& replay) { return *part_at<CardState>(replay, 0); }

PYRL_LOGIC CardLane& lane_of(const CardReplay& replay, int64_t lane) {
  return part_at<CardLane>(replay, replay.lanes_at)[lane];
}

// Position -1 keeps the next_obs of the last row that the lane was given, stored or not.
PYRL_LOGIC std::byte* record_of(const CardReplay& replay, int64_t lane, int64_t position) {
  return replay.memory + replay.records_at +
         (lane * (replay.capacity + 1) + position + 1) * replay.record_bytes;
}

PYRL_LOGIC StepHead& head_of(const CardReplay& replay, int64_t lane, int64_t position) {
  return *reinterpret_cast<StepHead*>(record_of(replay, lane, position));
}

PYRL_LOGIC double* sums_of(const CardReplay& replay, int level) {
  return part_at<double>(replay, replay.sums_at) + replay.tree.start[level];
}

PYRL_LOGIC double* minima_of(const CardReplay& replay, int level) {
  if (level == 0) return sums_of(replay, 0);
  return part_at<double>(replay, replay.minima_at) +
         (replay.tree.start[level] - replay.tree.start[1]);
}

PYRL_LOGIC void refresh_parent(const CardReplay& replay, int level, int64_t node) {
  sums_of(replay, level + 1)[node] = node_sum(sums_of(replay, level) + node * kFanOut);
  if (replay.scale_by_buffer)
    minima_of(replay, level + 1)[node] = node_minimum(minima_of(replay, level) + node * kFanOut);
}

}  // namespace pyrl
