#include "core/card_image.h"

#include <algorithm>
#include <stdexcept>

#include "core/text.h"

namespace pyrl {

// Takes `bytes` after `end`, aligned for the widest pieces that the kernels can copy them in.
static int64_t claim(int64_t& end, int64_t bytes) {
  const int64_t alignment = bytes % 16 == 0 ? 16 : 4;
  end = (end + alignment - 1) / alignment * alignment + bytes;
  return end - bytes;
}

CardReplay plan_card_replay(const Schema& schema, const ReplayOptions& options) {
  if (schema.observation.size() + schema.payload.size() > kMaxCardFields)
    throw std::invalid_argument(text("storage_device: a buffer on the card can have ",
                                     kMaxCardFields,
                                     " fields in all, over observation, action and extras"));
  CardReplay plan{};
  plan.lanes = checked(options).lanes;
  plan.capacity = options.lane_capacity;
  plan.window = options.window;
  plan.drop_reset_rows = options.drop_reset_rows;
  if (const auto& rule = options.priority) {
    plan.prioritized = true;
    plan.stratified = rule->stratified, plan.scale_by_buffer = rule->scale_by_buffer;
    plan.alpha = rule->alpha, plan.eps = rule->eps;
  }

  plan.record_bytes = sizeof(StepHead);
  for (const ObservationField& field : schema.observation) {
    const int64_t bytes = field.bytes;
    plan.field[plan.fields++] = {bytes, claim(plan.record_bytes, bytes),
                                 claim(plan.record_bytes, bytes)};
  }
  plan.observation_fields = plan.fields;
  for (const int64_t bytes : schema.payload)
    plan.field[plan.fields++] = {bytes, claim(plan.record_bytes, bytes), 0};
  claim(plan.record_bytes, 0);

  const int64_t leaves = plan.prioritized ? plan.lanes * plan.capacity : 1;
  const int64_t records = plan.lanes * (plan.capacity + 1);
  if (double(records) * double(plan.record_bytes) > 0x1p60) throw std::bad_alloc();
  plan.tree = tree_shape(leaves);
  const int64_t values = plan.tree.start[plan.tree.levels];
  plan.bytes = sizeof(CardState);
  plan.lanes_at = claim(plan.bytes, plan.lanes * sizeof(CardLane));
  plan.sums_at = claim(plan.bytes, values * sizeof(double));
  plan.minima_at = claim(plan.bytes, (values - plan.tree.start[1]) * sizeof(double));
  plan.winners_at = claim(plan.bytes, leaves * sizeof(int32_t));
  plan.records_at = claim(plan.bytes, records * plan.record_bytes);
  return plan;
}

void CardImage::fill_step(const Contents& source, Place place) {
  head_of(image_, place.lane, place.position) = source.head(place);
  for (int f = 0; f < image_.fields; ++f) {
    const CardField& field = image_.field[f];
    const int payload = f - image_.observation_fields;
    copy_bytes(record(place) + field.at,
               payload < 0 ? source.obs(place, f) : source.payload(place, payload), field.bytes);
    if (payload < 0)
      copy_bytes(record(place) + field.next_at, source.next_obs(place, f), field.bytes);
  }
  if (image_.prioritized) leaf(place) = source.priority(place);
}

void CardImage::fill_from(const Contents& source) {
  CardState& state = state_of(image_);
  state.generator = source.generator();
  state.largest_priority = source.largest_priority();
  for (int64_t lane = 0; lane < image_.lanes; ++lane) {
    const Lane ring = source.lane(lane);
    const bool due = source.reset_due(lane);
    lane_of(image_, lane) = {ring, due};
    state.size += ring.size;
    state.longest_lane = std::max<unsigned long long>(state.longest_lane, ring.size);
    for (int64_t position = 0; position < ring.size; ++position)
      fill_step(source, {lane, position});

    const Place newest{lane, position_before(ring.head, image_.capacity)};
    for (int f = 0; f < image_.observation_fields && (due || ring.size > 0); ++f) {
      copy_bytes(record({lane, -1}) + image_.field[f].next_at,
                 due ? source.final_obs(lane, f) : source.next_obs(newest, f),
                 image_.field[f].bytes);
    }
  }
  for (int level = 0; level + 1 < image_.tree.levels; ++level) {
    for (int64_t node = 0; node < nodes_at(image_.tree, level); ++node)
      refresh_parent(image_, level, node);
  }
}

}  // namespace pyrl
