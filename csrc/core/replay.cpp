#include "core/replay.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "core/text.h"
#include "kernels/dispatch.h"
#include "logic/random.h"

namespace pyrl {

const ReplayOptions& checked(const ReplayOptions& options) {
  if (options.lanes < 1 || options.lanes > kMaxLanes || options.lane_capacity < 1 ||
      options.lane_capacity > kMaxCapacity / options.lanes || options.window.n_step < 1)
    throw std::invalid_argument("num_envs, capacity or n_step is out of range");
  return options;
}

void check_rewards(const float* rewards, int64_t count, const char* source) {
  int misfits = 0;  // with no exit, the loop can be vectorised
  for (int64_t i = 0; i < count; ++i) misfits |= !std::isfinite(rewards[i]);
  if (!misfits) return;
  const float first =
      *std::find_if(rewards, rewards + count, [](float r) { return !std::isfinite(r); });
  throw std::invalid_argument(text(source, ": expected finite values, got ", first));
}

Replay::Replay(Schema schema, const ReplayOptions& options, uint64_t seed)
    : options_(checked(options)),
      storage_(std::move(schema), options.lanes, options.lane_capacity, options.folder),
      generator_(seed),
      reset_due_(options.lanes),
      tree_(empty_tree()) {
  for (const ObservationField& field : storage_.schema().observation) obs_bytes_ += field.bytes;
}

SumTree Replay::empty_tree() const {
  return SumTree(1, options_.priority && options_.priority->scale_by_buffer);
}

size_t Replay::bytes() const {
  return storage_.bytes() + final_obs_.bytes() + (options_.priority ? tree_.bytes() : 0);
}

void Replay::reserve(int64_t steps, int64_t positions) {
  storage_.reserve(steps, positions);
  if (options_.priority) tree_.grow(storage_.positions_reserved() * options_.lanes);
  if (options_.drop_reset_rows && !final_obs_.data())
    final_obs_ = Block(options_.lanes, obs_bytes_ + 1);
}

const std::byte* Replay::final_obs(int64_t lane, size_t field) const {
  const std::byte* bytes = final_obs(lane);
  for (size_t f = 0; f < field; ++f) bytes += storage_.schema().observation[f].bytes;
  return bytes;
}

// The reset row starts from the final observation. Any other obs shows that the caller reset the
// environment, and the row is a real transition.
bool Replay::is_reset_row(int64_t lane, const Rows& rows, int64_t row) const {
  const std::byte* expected = final_obs(lane);
  const std::byte* const* given = rows.obs;
  for (const ObservationField& field : storage_.schema().observation) {
    if (std::memcmp(expected, *given++ + row * field.bytes, field.bytes) != 0) return false;
    expected += field.bytes;
  }
  return true;
}

void Replay::expect_reset_row(int64_t lane, const Rows& rows, int64_t row) {
  reset_due_[lane] = true;
  std::byte* kept = final_obs(lane);
  const std::byte* const* given = rows.next_obs;
  for (const ObservationField& field : storage_.schema().observation) {
    std::memcpy(kept, *given++ + row * field.bytes, field.bytes);
    kept += field.bytes;
  }
}

void Replay::add(const Rows& rows, int64_t steps) {
  const int64_t lanes = options_.lanes;
  check_rewards(rows.reward, steps * lanes);
  reserve(steps);

  constexpr int64_t kMost = Storage::kMostArrivals;
  const int64_t most = steps == 1 ? kMost : storage_.most_arrivals_in_a_lane();
  Storage::Arrival arrivals[kMost];
  int64_t waiting = 0;
  const auto store = [&] {
    const int64_t count = std::exchange(waiting, 0);
    storage_.append({arrivals, size_t(count)}, rows);
    if (!options_.priority) return;
    int64_t leaves[kMost];
    double priorities[kMost];
    for (int64_t i = 0; i < count; ++i)
      leaves[i] = leaf_of(arrivals[i].place), priorities[i] = largest_priority_;
    tree_.set(leaves, priorities, count);
  };
  const bool drops = options_.drop_reset_rows;
  for (int64_t step = 0, row = 0; step < steps; ++step) {
    for (int64_t lane = 0; lane < lanes; ++lane, ++row) {
      if (drops) {
        if (std::exchange(reset_due_[lane], false) && is_reset_row(lane, rows, row)) continue;
        if (rows.terminated[row] || rows.truncated[row]) expect_reset_row(lane, rows, row);
      }
      arrivals[waiting++] = {{lane, 0}, row};
      if (waiting == most) store();
    }
  }
  if (waiting > 0) store();
}

void Replay::end_episodes(const uint8_t* mask) {
  for (int64_t lane = 0; lane < options_.lanes; ++lane) {
    if (mask && !mask[lane]) continue;
    storage_.flag_newest(lane, kCut);
    reset_due_[lane] = false;
  }
}

void Replay::clear() {
  tree_ = empty_tree();
  largest_priority_ = 1;
  storage_.clear();
  episodes_.forget();
}

// A draw that lands past the end of a shorter lane is repeated. Only dropped reset rows make
// lanes differ, so none is much under half the longest.
void Replay::draw_uniform(Place* places, int64_t count, float* weight, uint64_t& generator) const {
  const int64_t positions = storage_.longest_lane(), lanes = options_.lanes;
  uint64_t state = generator;
  for (int64_t drawn = 0; drawn < count;) {
    state = skip_ahead(state, 1);
    uint64_t bits = random_bits(state);
    const int64_t position = random_below(bits, positions), lane = random_below(bits, lanes);
    places[drawn] = {lane, position};
    drawn += position < storage_.lane(lane).size;
  }
  generator = state;
  std::fill_n(weight, count, 1.0f);
}

void Replay::draw_by_priority(Place* places, int64_t count, double beta, float* weight,
                              uint64_t& generator) const {
  const double total = tree_.total();
  if (total == 0) throw std::invalid_argument("sample: every priority is zero; use an eps above 0");
  const auto values = scratch<double>(count);
  const auto leaves = scratch<int64_t>(count);
  const bool stratified = options_.priority->stratified;
  for (int64_t i = 0; i < count; ++i)
    values[i] = drawn_mass(random_bits(skip_ahead(generator, i + 1)), i, count, total, stratified);
  generator = skip_ahead(generator, count);
  tree_.find(values.get(), leaves.get(), count);

  const int64_t lanes = options_.lanes;
  double least = options_.priority->scale_by_buffer ? tree_.minimum() : kNoLeaf;
  for (int64_t i = 0; i < count; ++i) {
    places[i] = lanes == 1 ? Place{0, leaves[i]} : Place{leaves[i] % lanes, leaves[i] / lanes};
    values[i] = tree_.leaf(leaves[i]);
    least = std::min(least, values[i]);
  }
  // (N P)^-beta over its largest value is (least priority / priority)^beta.
  for (int64_t i = 0; i < count; ++i) values[i] = least / values[i];
  kernels().power(values.get(), beta, count);
  std::copy_n(values.get(), count, weight);
}

void Replay::draw(Place* places, int64_t count, double beta, float* weight,
                  uint64_t& generator) const {
  if (size() == 0) throw std::invalid_argument("sample: the buffer is empty");
  if (options_.priority) return draw_by_priority(places, count, beta, weight, generator);
  draw_uniform(places, count, weight, generator);
}

void Replay::sample(int64_t count, double beta, const BatchArrays& out,
                    const RewardTransform& transform) {
  const auto places = scratch<Place>(count);
  draw(places.get(), count, beta, out.weight, generator_);
  storage_.gather(places.get(), count, window_with(transform), out);
}

void Replay::check_places(std::span<const Place> places) const {
  for (const auto [lane, position] : places) {
    if (lane < 0 || lane >= options_.lanes || position < 0 || position >= storage_.lane(lane).size)
      throw std::out_of_range(text("environment ", lane, " has no step at position ", position));
  }
}

void Replay::gather(std::span<const Place> places, const BatchArrays& out,
                    const RewardTransform& transform) const {
  check_places(places);
  std::fill_n(out.weight, places.size(), 1.0f);
  storage_.gather(places.data(), int64_t(places.size()), window_with(transform), out);
}

void Replay::rewrite(std::span<const Place> places, const float* reward, const uint8_t* terminated,
                     const uint8_t* truncated) {
  check_places(places);
  check_rewards(reward, int64_t(places.size()));
  episodes_.forget();
  for (size_t i = 0; i < places.size(); ++i)
    storage_.rewrite(places[i], {reward[i], ending_flags(terminated[i], truncated[i])});
}

double Replay::priority_of(int64_t id) const {
  const int64_t lane = id % options_.lanes, step = id / options_.lanes;
  if (id < 0 || step >= storage_.lane(lane).issued) return 0;
  const Place place = storage_.place_of(lane, step);
  return place.position < 0 ? 0 : priority(place);
}

void Replay::update_priorities(const int64_t* ids, const double* errors, int64_t count) {
  if (!options_.priority) throw std::invalid_argument("this buffer has no priorities");
  const auto priorities = scratch<double>(count);
  const auto leaves = scratch<int64_t>(count);
  const int64_t lanes = options_.lanes, capacity = options_.lane_capacity;
  const double eps = options_.priority->eps;
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = ids[i];
    const int64_t lane = lanes == 1 ? 0 : id % lanes, step = lanes == 1 ? id : id / lanes;
    if (id < 0 || step >= storage_.lane(lane).issued)
      throw std::invalid_argument(text("ids: this buffer never issued the id ", id));
    priorities[kept] = std::abs(errors[i]) + eps;
    if (!std::isfinite(priorities[kept]))
      throw std::invalid_argument(text("errors: expected finite values, got ", errors[i]));
    const int64_t position = position_of(storage_.lane(lane), step, capacity);
    leaves[kept] = position * lanes + lane;
    kept += position >= 0;
  }
  kernels().power(priorities.get(), options_.priority->alpha, kept);
  double largest = largest_priority_;
  for (int64_t i = 0; i < kept; ++i) largest = std::max(largest, priorities[i]);
  if (largest > kMaxPriority)
    throw std::invalid_argument(text("errors: a priority would pass the limit of ", kMaxPriority));
  largest_priority_ = largest;
  tree_.set(leaves.get(), priorities.get(), kept);
}

}  // namespace pyrl
