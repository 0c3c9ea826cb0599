#include "core/sequences.h"

#include <algorithm>
#include <limits>

#include "logic/random.h"

namespace pyrl {

Sequences::Sequences(Replay& replay, int64_t count, int64_t length, double beta)
    : replay_(replay),
      storage_(replay.storage()),
      length_(length),
      generator_(replay.generator_),
      weights_(scratch<float>(count)) {
  const auto starts = scratch<Place>(count);
  replay.draw(starts.get(), count, beta, weights_.get(), generator_);
  const int64_t farthest = length + replay.options().window.n_step - 1;
  runs_.reserve(count);
  for (const auto [lane, position] : std::span(starts.get(), count)) {
    const int64_t start = step_at(storage_.lane(lane), position, storage_.lane_capacity());
    const Episode episode = replay.episodes_.around(storage_, lane, start);
    runs_.push_back({lane, start, episode, std::min(farthest, episode.last - start + 1)});
  }
}

int64_t Sequences::choose_goals(const HindsightRule& rule) {
  rule_ = rule;
  const auto next_bits = [&] { return random_bits(generator_ = skip_ahead(generator_, 1)); };
  // Evenly spaced from a random phase, since a stratified draw orders its rows by their places.
  double due = random_unit(next_bits());
  for (Run& run : runs_) {
    if ((due += rule.share) < 1) continue;
    due -= 1;
    const int64_t last = run.episode.last;
    const int64_t first = rule.choice == GoalChoice::kFuture  ? run.start
                          : rule.choice == GoalChoice::kFinal ? last
                                                              : run.episode.first;
    uint64_t bits = next_bits();
    run.goal = storage_.place_of(run.lane, first + random_below(bits, last - first + 1));
    storage_.prefetch(run.goal);
    storage_.prefetch(place(run, 0));
    run.first_pair = 0;
  }
  pairs_.reserve(runs_.size());
  for (Run& run : runs_) {
    if (run.first_pair < 0) continue;
    run.first_pair = int64_t(pairs_.size());
    for (int64_t offset = 0; offset < run.reach; ++offset)
      pairs_.push_back({place(run, offset), &run.goal});
    // One more pair tells whether the old goal was what ended the episode.
    if (rule.judges_endings && ends_in_termination(run))
      pairs_.push_back({pairs_.back().step, nullptr});
  }
  return int64_t(pairs_.size());
}

void Sequences::copy_pairs(std::byte* const* achieved, std::byte* const* desired) const {
  for (size_t f = 0; f < rule_.fields; ++f) {
    const size_t field = rule_.achieved + f, bytes = storage_.schema().observation[field].bytes;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      const auto [step, goal] = pairs_[i];
      copy_bytes(achieved[f] + i * bytes, storage_.next_obs(step, field), bytes);
      copy_bytes(desired[f] + i * bytes,
                 goal ? storage_.next_obs(*goal, field) : storage_.obs(step, rule_.desired + f),
                 bytes);
    }
  }
}

void Sequences::take_verdicts(const float* reward, const uint8_t* reached) {
  check_rewards(reward, int64_t(pairs_.size()), "compute_reward");
  rewards_ = reward, reached_ = reached;
}

// A termination that had nothing to do with the old goal, such as a fall, stands under the new one.
StepHead Sequences::relabelled_head(const Run& run, int64_t offset) const {
  const int64_t pair = run.first_pair + offset;
  uint8_t flags = storage_.head(place(run, offset)).flags;
  if (rule_.judges_endings) {
    if ((flags & kTerminated) && reached_[pair + 1]) flags = 0;
    if (reached_[pair]) flags = kTerminated;
  }
  return {rewards_[pair], flags};
}

int64_t Sequences::relabel(const Run& run, int64_t first_row, int64_t rows,
                           const BatchArrays& out) const {
  const auto& fields = storage_.schema().observation;
  const WindowRule& rule = replay_.options().window;
  for (int64_t offset = 0; offset < rows; ++offset) {
    const int64_t row = first_row + offset;
    const Window window = walk_window(rule, offset, std::numeric_limits<int64_t>::max(),
                                      [&](int64_t at) { return relabelled_head(run, at); });
    out.reward[row] = window.reward;
    out.discount[row] = window.discount;
    out.terminated[row] = window.terminated;
    const bool shortened = window.length < std::min(rule.n_step, run.reach - offset);
    for (size_t f = 0; shortened && f < fields.size(); ++f) {
      copy_bytes(out.next_obs[f] + row * fields[f].bytes,
                 storage_.next_obs(place(run, window.last), f), fields[f].bytes);
    }
    for (size_t f = 0; f < rule_.fields; ++f) {
      const size_t desired = rule_.desired + f, bytes = fields[desired].bytes;
      const std::byte* goal = storage_.next_obs(run.goal, rule_.achieved + f);
      copy_bytes(out.obs[desired] + row * bytes, goal, bytes);
      copy_bytes(out.next_obs[desired] + row * bytes, goal, bytes);
    }
    if (window.terminated && window.length == 1) return offset + 1;
  }
  return rows;
}

void Sequences::pad(int64_t first_row, int64_t rows, const BatchArrays& out) const {
  const Schema& schema = storage_.schema();
  const auto zero = [&](void* array, size_t bytes) {
    std::memset(static_cast<std::byte*>(array) + first_row * bytes, 0, rows * bytes);
  };
  for (size_t f = 0; f < schema.observation.size(); ++f) {
    zero(out.obs[f], schema.observation[f].bytes);
    zero(out.next_obs[f], schema.observation[f].bytes);
  }
  for (size_t f = 0; f < schema.payload.size(); ++f) zero(out.payload[f], schema.payload[f]);
  for (float* array : {out.reward, out.discount, out.weight}) zero(array, sizeof(float));
  zero(out.terminated, 1);
  std::fill_n(out.id + first_row, rows, -1);
}

void Sequences::gather(const BatchArrays& out, uint8_t* mask) {
  // Padding first repeats a run's last step, so that one gather serves the whole batch.
  const int64_t count = int64_t(runs_.size()), capacity = storage_.lane_capacity();
  const auto places = scratch<Place>(count * length_);
  Place* next = places.get();
  for (const Run& run : runs_) {
    Place at = place(run, 0);
    for (int64_t offset = 1; offset <= length_; ++offset) {
      *next++ = at;
      if (offset < run.reach) at.position = position_after(at.position, capacity);
    }
  }
  storage_.gather(places.get(), count * length_, replay_.options().window, out);

  for (int64_t i = 0; i < count; ++i) {
    const int64_t first_row = i * length_;
    int64_t rows = std::min(length_, runs_[i].reach);
    if (runs_[i].first_pair >= 0) rows = relabel(runs_[i], first_row, rows, out);
    std::fill_n(out.weight + first_row, rows, weights_[i]);
    if (rows < length_) pad(first_row + rows, length_ - rows, out);
    if (mask) std::fill_n(std::fill_n(mask + first_row, rows, 1), length_ - rows, 0);
  }
  replay_.generator_ = generator_;
}

}  // namespace pyrl
