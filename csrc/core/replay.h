#pragma once

#include <optional>
#include <span>

#include "core/contents.h"
#include "core/episodes.h"
#include "core/storage.h"
#include "core/sum_tree.h"

namespace pyrl {

constexpr int64_t kMaxLanes = int64_t{1} << 20;
constexpr int64_t kMaxBatch = int64_t{1} << 24;

struct PriorityRule {
  double alpha = 0.6;
  double eps = 1e-6;
  bool stratified = true;
  bool scale_by_buffer = false;  // weights relative to the buffer's largest, not the batch's
};

struct ReplayOptions {
  int64_t lanes = 1;
  int64_t lane_capacity = 1;
  WindowRule window;
  bool drop_reset_rows = false;  // Gymnasium's NextStep autoreset
  std::optional<PriorityRule> priority;
  std::string folder = {};  // keeps the transitions in files there
};

// Throws std::invalid_argument if a size is out of range.
const ReplayOptions& checked(const ReplayOptions&);
// Throws std::invalid_argument, naming `source`, unless all are finite.
void check_rewards(const float* rewards, int64_t count, const char* source = "reward");

// Decides which rows are stored and which are drawn. A method that throws (std::invalid_argument
// for bad values, std::bad_alloc, or std::system_error for a full disk) has changed nothing. Not
// thread-safe.
//
// The step that a lane numbers s has the id s * lanes + lane, and the transition at position p of
// a lane has the tree leaf p * lanes + lane.
class Replay final : public Contents {
 public:
  Replay(Schema, const ReplayOptions&, uint64_t seed);

  const ReplayOptions& options() const { return options_; }
  const Storage& storage() const { return storage_; }
  int64_t size() const { return storage_.size(); }
  size_t bytes() const;

  // `rows` holds steps x lanes rows.
  void add(const Rows& rows, int64_t steps);
  // `mask` has one flag for each lane, or is null for all.
  void end_episodes(const uint8_t* mask);
  // Ids go on counting, and a reset row that is due is still dropped.
  void clear();

  void sample(int64_t count, double beta, const BatchArrays&, const RewardTransform& = {});
  void update_priorities(const int64_t* ids, const double* errors, int64_t count);
  // These two need priorities. An id that is not stored has the priority 0.
  double total_priority() const { return tree_.total(); }
  double priority_of(int64_t id) const;

  // For hosts that choose places themselves. Each throws std::out_of_range for an empty place.
  void check_places(std::span<const Place>) const;
  void gather(std::span<const Place>, const BatchArrays&, const RewardTransform&) const;
  void rewrite(std::span<const Place>, const float* reward, const uint8_t* terminated,
               const uint8_t* truncated);

 private:
  friend class Sequences;
  friend class Snapshot;

  uint64_t generator() const override { return generator_; }
  double largest_priority() const override { return largest_priority_; }
  Lane lane(int64_t lane) const override { return storage_.lane(lane); }
  bool reset_due(int64_t lane) const override { return reset_due_[lane]; }
  const std::byte* final_obs(int64_t lane, size_t field) const override;
  StepHead head(Place place) const override { return storage_.head(place); }
  const std::byte* obs(Place place, size_t f) const override { return storage_.obs(place, f); }
  const std::byte* next_obs(Place place, size_t f) const override {
    return storage_.next_obs(place, f);
  }
  const std::byte* payload(Place place, size_t f) const override {
    return storage_.payload(place, f);
  }
  double priority(Place place) const override { return tree_.leaf(leaf_of(place)); }
  int64_t leaf_of(Place place) const { return place.position * options_.lanes + place.lane; }

  void reserve(int64_t steps, int64_t positions = 0);
  std::byte* final_obs(int64_t lane) const { return final_obs_.data() + lane * obs_bytes_; }
  bool is_reset_row(int64_t lane, const Rows&, int64_t row) const;
  void expect_reset_row(int64_t lane, const Rows&, int64_t row);
  void draw(Place*, int64_t count, double beta, float* weight, uint64_t& generator) const;
  void draw_uniform(Place*, int64_t count, float* weight, uint64_t& generator) const;
  void draw_by_priority(Place*, int64_t count, double beta, float* weight,
                        uint64_t& generator) const;
  SumTree empty_tree() const;
  WindowRule window_with(const RewardTransform& transform) const {
    return {options_.window.n_step, options_.window.gamma, transform};
  }

  ReplayOptions options_;
  Storage storage_;
  EpisodeIndex episodes_;
  uint64_t generator_;
  size_t obs_bytes_ = 0;
  std::vector<uint8_t> reset_due_;  // for each lane: its last row ended an episode
  Block final_obs_;                 // for each such lane: that row's next_obs
  SumTree tree_;                    // grows with the storage; stays at one leaf without priorities
  double largest_priority_ = 1;
};

}  // namespace pyrl
