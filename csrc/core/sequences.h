#pragma once

#include "core/replay.h"

namespace pyrl {

// Which step of a transition's episode lends its achieved goal (Andrychowicz et al. 2017).
enum class GoalChoice { kFuture, kFinal, kEpisode };

struct HindsightRule {
  GoalChoice choice;
  double share;              // of the sequences that get a new goal
  size_t achieved, desired;  // the first observation field of each goal
  size_t fields;             // how many fields a goal has
  bool judges_endings;       // whether reaching a goal ends an episode
};

// One draw of sequences: consecutive steps of one episode, each with its own n-step window. A plain
// batch with hindsight is the case of length 1.
//
// The buffer must not change while this lives. Its generator moves only in gather(), so a draw
// that is given up has changed nothing.
class Sequences {
 public:
  Sequences(Replay&, int64_t count, int64_t length, double beta);

  // Gives a share of the sequences a new goal. Returns how many pairs of an achieved and a desired
  // goal the caller has to judge.
  int64_t choose_goals(const HindsightRule&);
  // One array for each field of a goal.
  void copy_pairs(std::byte* const* achieved, std::byte* const* desired) const;
  // One value for each pair, kept until gather(). `reached` is read only if the rule says so.
  void take_verdicts(const float* reward, const uint8_t* reached);

  // Writes count x length rows. Padding is zero, with the id -1. `mask` may be null at length 1.
  void gather(const BatchArrays&, uint8_t* mask);

 private:
  struct Run {
    int64_t lane, start;
    Episode episode;
    int64_t reach;            // steps from the start that some window reads
    int64_t first_pair = -1;  // if it has a new goal
    Place goal = {};
  };
  struct Pair {
    Place step;
    const Place* goal;  // null for the step's own
  };

  Place place(const Run& run, int64_t offset) const {
    return storage_.place_of(run.lane, run.start + offset);
  }
  bool ends_in_termination(const Run& run) const {
    return storage_.head(place(run, run.reach - 1)).flags & kTerminated;
  }
  StepHead relabelled_head(const Run&, int64_t offset) const;
  // Returns how many rows are left before the new goal ends the episode.
  int64_t relabel(const Run&, int64_t first_row, int64_t rows, const BatchArrays&) const;
  void pad(int64_t first_row, int64_t rows, const BatchArrays&) const;

  Replay& replay_;
  const Storage& storage_;
  const int64_t length_;
  uint64_t generator_;
  std::vector<Run> runs_;
  std::unique_ptr<float[]> weights_;
  HindsightRule rule_{};
  std::vector<Pair> pairs_;
  const float* rewards_ = nullptr;
  const uint8_t* reached_ = nullptr;
};

}  // namespace pyrl
