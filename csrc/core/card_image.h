// The host's side of a buffer on the card: its layout, and copies of its memory.
#pragma once

#include "core/replay.h"
#include "logic/card_replay.h"

namespace pyrl {

// The layout, with no memory yet. Throws std::invalid_argument for too many fields.
CardReplay plan_card_replay(const Schema&, const ReplayOptions&);

// The arrays that Rows and BatchArrays have in common.
template <class Arrays>
CardArrays card_arrays(const CardReplay& replay, const Arrays& given) {
  CardArrays arrays{};
  const int observations = replay.observation_fields;
  for (int f = 0; f < replay.fields; ++f) {
    arrays.field[f] =
        const_cast<std::byte*>(f < observations ? given.obs[f] : given.payload[f - observations]);
    if (f < observations) arrays.next_obs[f] = const_cast<std::byte*>(given.next_obs[f]);
  }
  arrays.reward = const_cast<float*>(given.reward);
  arrays.terminated = const_cast<uint8_t*>(given.terminated);
  return arrays;
}

// A copy of the card's block in host memory.
class CardImage final : public Contents {
 public:
  CardImage(const CardReplay& plan, std::byte* memory) : image_(plan) { image_.memory = memory; }

  // The memory must be zeroed, and the source must have the plan's schema and options.
  void fill_from(const Contents& source);

  uint64_t generator() const override { return state_of(image_).generator; }
  double largest_priority() const override { return state_of(image_).largest_priority; }
  Lane lane(int64_t lane) const override { return lane_of(image_, lane).ring; }
  bool reset_due(int64_t lane) const override { return lane_of(image_, lane).reset_due; }
  const std::byte* final_obs(int64_t lane, size_t field) const override {
    return next_obs({lane, -1}, field);
  }
  StepHead head(Place place) const override { return head_of(image_, place.lane, place.position); }
  const std::byte* obs(Place place, size_t field) const override {
    return record(place) + image_.field[field].at;
  }
  const std::byte* next_obs(Place place, size_t field) const override {
    return record(place) + image_.field[field].next_at;
  }
  const std::byte* payload(Place place, size_t field) const override {
    return obs(place, image_.observation_fields + field);
  }
  double priority(Place place) const override { return leaf(place); }

 private:
  std::byte* record(Place place) const { return record_of(image_, place.lane, place.position); }
  double& leaf(Place place) const {
    return sums_of(image_, 0)[place.position * image_.lanes + place.lane];
  }
  void fill_step(const Contents& source, Place);

  CardReplay image_;
};

}  // namespace pyrl
