#include "core/storage.h"

#include <algorithm>
#include <span>

namespace pyrl {

static size_t count_inline_bytes(const Schema& schema) {
  size_t bytes = 0;
  for (const ObservationField& field : schema.observation) bytes += is_inline(field) * field.bytes;
  return bytes;
}

Storage::Storage(Schema schema, int64_t lanes, int64_t lane_capacity, std::string folder)
    : schema_(std::move(schema)),
      lane_capacity_(lane_capacity),
      folder_(std::move(folder)),
      lanes_(lanes),
      inline_bytes_(count_inline_bytes(schema_)),
      spill_(lanes, lane_capacity, inline_bytes_, folder_) {
  size_t offset = kSpillAt + (inline_bytes_ ? sizeof(std::byte*) : 0), inline_offset = 0;
  for (size_t f = 0; f < schema_.observation.size(); ++f) {
    const ObservationField& field = schema_.observation[f];
    if (is_inline(field)) {
      index_in_kind_.push_back(inline_.size());
      inline_.push_back({f, field.bytes, inline_offset});
      inline_offset += field.bytes;
    } else {
      index_in_kind_.push_back(queued_.size());
      queued_.push_back({f, offset, FrameStore(lanes, lane_capacity, 2 * field.bytes, folder_)});
      offset += sizeof(FrameRef);
    }
  }
  for (size_t bytes : schema_.payload) {
    payload_offsets_.push_back(offset);
    offset += bytes;
  }
  inline_at_ = offset;
  record_bytes_ = offset + inline_bytes_;
}

size_t Storage::bytes() const {
  size_t total = records_.bytes() + spill_.bytes();
  for (const QueuedField& queued : queued_) total += queued.frames.bytes();
  return total;
}

void Storage::reserve(int64_t steps, int64_t positions) {
  const int64_t needed = std::min(lane_capacity_, std::max(positions, longest_lane_ + steps));
  if (needed > positions_) {
    // Sizes are the capacity halved some times, so the old and the new copy together never take
    // more than the full buffer will.
    int64_t grown = lane_capacity_;
    while (grown > 64 && (grown + 1) / 2 >= needed) grown = (grown + 1) / 2;
    Block larger(lanes() * (grown + 1), record_bytes_, folder_);
    for (int64_t lane = 0; lane < lanes() && positions_ > 0; ++lane) {
      // No lane has wrapped yet, so its spare record holds nothing.
      std::memcpy(larger.data() + (lane * (grown + 1) + 1) * record_bytes_, record({lane, 0}),
                  lanes_[lane].size * record_bytes_);
    }
    records_ = std::move(larger);
    positions_ = grown;
  }
  reserve_frames(steps, 0, lanes());
}

void Storage::reserve_frames(int64_t steps, int64_t begin, int64_t end) {
  spill_.reserve(steps, begin, end);
  for (QueuedField& queued : queued_) queued.frames.reserve(steps, begin, end);
}

void Storage::append_inline(std::span<const Arrival> arrivals, Slot* slots, const Rows& rows) {
  const size_t count = arrivals.size();
  for (const InlineField& f : inline_) {
    with_copier(f.bytes, [&, bytes = f.bytes, at = inline_at_ + f.offset](auto copy) {
      const std::byte *const obs = rows.obs[f.field], *const next_obs = rows.next_obs[f.field];
      // A row is compared before it is written, since in a ring of one it replaces the previous.
      for (size_t i = 0; i < count; ++i) {
        const size_t row = arrivals[i].row * bytes;
        Slot& slot = slots[i];
        const bool follows = i > 0 && slot.previous == slots[i - 1].own;
        if (slot.previous) {
          slot.continues &= copy.same(
              follows ? next_obs + arrivals[i - 1].row * bytes : slot.previous + at, obs + row);
        }
        copy(slot.own + at, next_obs + row);
      }
    });
  }
  for (size_t i = 0; i < count; ++i) {
    std::byte* spilled = nullptr;
    if (!slots[i].continues) {
      spilled = spill_.append(arrivals[i].place.lane, slots[i].step, inline_bytes_);
      for (const InlineField& f : inline_)
        copy_bytes(spilled + f.offset, rows.obs[f.field] + arrivals[i].row * f.bytes, f.bytes);
    }
    write_at(slots[i].own + kSpillAt, spilled);
  }
}

// Returns whether obs repeats the previous next_obs, which is what the lane's queue ends with.
bool Storage::append_queued(QueuedField& queued, const Arrival& arrival, const Slot& slot,
                            const Rows& rows) {
  const auto [place, row] = arrival;
  const ObservationField& field = schema_.observation[queued.field];
  const std::byte* obs = rows.obs[queued.field] + row * field.bytes;
  const std::byte* next_obs = rows.next_obs[queued.field] + row * field.bytes;
  FrameStore& frames = queued.frames;

  const bool repeats =
      slot.previous && std::memcmp(frames.end(place.lane) - field.bytes, obs, field.bytes) == 0;
  const bool shifted = is_shifted(field, obs, next_obs);
  const size_t fresh = shifted ? field.frame_bytes : field.bytes;
  std::byte* stored;
  if (repeats && frames.has_room(place.lane, fresh)) {
    stored = frames.append(place.lane, slot.step, fresh) - field.bytes;
  } else {
    stored = frames.append(place.lane, slot.step, field.bytes + fresh);
    std::memcpy(stored, obs, field.bytes);
  }
  std::memcpy(stored + field.bytes, next_obs + field.bytes - fresh, fresh);
  write_at(slot.own + queued.offset, FrameRef(reinterpret_cast<uintptr_t>(stored)) * 2 + shifted);
  return repeats;
}

// A field at a time over all rows, so that each loop is short and its cache misses overlap.
void Storage::append(std::span<Arrival> arrivals, const Rows& rows) noexcept {
  const size_t count = arrivals.size();
  const int64_t capacity = lane_capacity_;
  Slot slots[kMostArrivals];
  bool overwrites[kMostArrivals];
  int64_t added = 0, longest = longest_lane_;
  for (size_t i = 0; i < count; ++i) {
    Place& place = arrivals[i].place;
    Lane& lane = lanes_[place.lane];
    place.position = lane.head;
    std::byte* const own = record(place);
    std::byte* const previous =
        lane.head ? own - record_bytes_ : record({place.lane, capacity - 1});
    slots[i] = {own, lane.size ? previous : nullptr, lane.issued, lane.size > 0};
    if (count > 1 && (i == 0 || previous != slots[i - 1].own))
      prefetch_bytes(own - inline_bytes_, inline_bytes_ + record_bytes_);
    overwrites[i] = lane.size == capacity;
    added += !overwrites[i];
    advance(lane, capacity);
    longest = std::max(longest, lane.size);
  }
  size_ += added, longest_lane_ = longest;

  if (inline_bytes_ > 0) {
    with_copier(inline_bytes_, [&, at = inline_at_](auto copy) {
      for (size_t i = 0; i < count; ++i) {
        const int64_t lane = arrivals[i].place.lane;
        if (overwrites[i] && (i + 1 == count || arrivals[i + 1].place.lane != lane))
          copy(record({lane, -1}) + at, slots[i].own + at);
      }
    });
    append_inline(arrivals, slots, rows);
  }
  for (QueuedField& queued : queued_) {
    for (size_t i = 0; i < count; ++i)
      slots[i].continues &= append_queued(queued, arrivals[i], slots[i], rows);
  }
  for (size_t f = 0; f < payload_offsets_.size(); ++f) {
    const size_t bytes = schema_.payload[f], at = payload_offsets_[f];
    with_copier(bytes, [&, from = rows.payload[f]](auto copy) {
      for (size_t i = 0; i < count; ++i) copy(slots[i].own + at, from + arrivals[i].row * bytes);
    });
  }
  const Rows given = rows;
  for (size_t i = 0; i < count; ++i) {
    const auto [own, previous, _, continues] = slots[i];
    const int64_t row = arrivals[i].row;
    if (continues && !(head_of(previous).flags & kEndsEpisode))
      previous[kFlagsAt] |= std::byte{kLinked};
    write_at(own, given.reward[row]);
    write_at(own + kFlagsAt, ending_flags(given.terminated[row], given.truncated[row]));
  }
}

void Storage::flag_newest(int64_t index, uint8_t flags) {
  const Lane& lane = lanes_[index];
  if (lane.size > 0)
    record({index, position_before(lane.head, lane_capacity_)})[kFlagsAt] |= std::byte{flags};
}

void Storage::rewrite(Place place, StepHead changed) {
  const Place following{place.lane, position_after(place.position, lane_capacity_)};
  const uint8_t flags = changed.flags | (head(place).flags & kCut);
  bool linked = !(flags & kEndsEpisode) && following.position != lanes_[place.lane].head;
  for (size_t f = 0; linked && f < schema_.observation.size(); ++f)
    linked = std::memcmp(next_obs(place, f), obs(following, f), schema_.observation[f].bytes) == 0;
  write_at(record(place), changed.reward);
  set_flags(place, flags | (linked ? kLinked : 0));
}

void Storage::clear() {
  for (Lane& lane : lanes_) lane = {lane.issued, 0, 0};
  for (QueuedField& queued : queued_) queued.frames.clear();
  spill_.clear();
  records_ = {};
  positions_ = size_ = longest_lane_ = 0;
}

}  // namespace pyrl
