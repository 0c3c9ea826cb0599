#include "core/storage.h"

#include <algorithm>

namespace pyrl {

// A larger field spans so many cache lines that its place in the record saves nothing.
static bool is_inline(const ObservationField& field) {
  return field.bytes == 0 || (field.flat && field.bytes <= 256);
}

static size_t count_inline_bytes(const Schema& schema) {
  size_t bytes = 0;
  for (const ObservationField& field : schema.observation) bytes += is_inline(field) * field.bytes;
  return bytes;
}

Storage::Storage(Schema schema, int64_t lanes, int64_t lane_capacity)
    : schema_(std::move(schema)),
      lane_capacity_(lane_capacity),
      lanes_(lanes),
      inline_bytes_(count_inline_bytes(schema_)),
      spill_(lanes, lane_capacity, inline_bytes_) {
  size_t offset = kSpillAt + (inline_bytes_ ? sizeof(std::byte*) : 0), inline_offset = 0;
  for (size_t f = 0; f < schema_.observation.size(); ++f) {
    const ObservationField& field = schema_.observation[f];
    if (is_inline(field)) {
      index_in_kind_.push_back(inline_.size());
      inline_.push_back({f, field.bytes, inline_offset});
      inline_offset += field.bytes;
    } else {
      index_in_kind_.push_back(queued_.size());
      queued_.push_back({f, offset, FrameStore(lanes, lane_capacity, 2 * field.bytes)});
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
    Block larger(lanes() * (grown + 1), record_bytes_);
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

// Returns whether obs repeats the previous next_obs in every inline field.
bool Storage::append_inline(Place place, const std::byte* previous, const Rows& rows, int64_t row) {
  if (inline_bytes_ == 0) return true;
  const auto repeats = [&](const InlineField& f) {
    return std::memcmp(previous + inline_at_ + f.offset, rows.obs[f.field] + row * f.bytes,
                       f.bytes) == 0;
  };
  const auto pack = [&](std::byte* to, const std::byte* const* fields) {
    for (const InlineField& f : inline_)
      copy_bytes(to + f.offset, fields[f.field] + row * f.bytes, f.bytes);
  };
  const Lane& lane = lanes_[place.lane];
  std::byte* spilled = nullptr;
  if (!previous || !std::all_of(inline_.begin(), inline_.end(), repeats)) {
    spilled = spill_.append(place.lane, lane.issued, inline_bytes_);
    pack(spilled, rows.obs);
  }
  std::byte* own = record(place);
  if (lane.size == lane_capacity_)
    copy_bytes(record({place.lane, -1}) + inline_at_, own + inline_at_, inline_bytes_);
  write_at(own + kSpillAt, spilled);
  pack(own + inline_at_, rows.next_obs);
  return !spilled;
}

// Returns whether obs repeats the previous next_obs, which is what the lane's queue ends with.
bool Storage::append_queued(QueuedField& queued, Place place, const Rows& rows, int64_t row) {
  const ObservationField& field = schema_.observation[queued.field];
  const std::byte* obs = rows.obs[queued.field] + row * field.bytes;
  const std::byte* next_obs = rows.next_obs[queued.field] + row * field.bytes;
  const Lane& lane = lanes_[place.lane];
  FrameStore& frames = queued.frames;

  const bool repeats =
      lane.size > 0 && std::memcmp(frames.end(place.lane) - field.bytes, obs, field.bytes) == 0;
  const bool shifted = is_shifted(field, obs, next_obs);
  const size_t fresh = shifted ? field.frame_bytes : field.bytes;
  std::byte* stored;
  if (repeats && frames.has_room(place.lane, fresh)) {
    stored = frames.append(place.lane, lane.issued, fresh) - field.bytes;
  } else {
    stored = frames.append(place.lane, lane.issued, field.bytes + fresh);
    std::memcpy(stored, obs, field.bytes);
  }
  std::memcpy(stored + field.bytes, next_obs + field.bytes - fresh, fresh);
  write_at(record(place) + queued.offset,
           FrameRef(reinterpret_cast<uintptr_t>(stored)) * 2 + shifted);
  return repeats;
}

void Storage::append(int64_t index, const Rows& rows, int64_t row) noexcept {
  Lane& lane = lanes_[index];
  const Place place{index, lane.head};
  std::byte* previous =
      lane.size > 0 ? record({index, position_before(lane.head, lane_capacity_)}) : nullptr;

  bool continues = append_inline(place, previous, rows, row);
  for (QueuedField& queued : queued_) continues &= append_queued(queued, place, rows, row);
  if (previous && continues && !(head_of(previous).flags & kEndsEpisode))
    previous[kFlagsAt] |= std::byte{kLinked};

  std::byte* own = record(place);
  write_at(own, rows.reward[row]);
  set_flags(place,
            (rows.terminated[row] ? kTerminated : 0) | (rows.truncated[row] ? kTruncated : 0));
  for (size_t f = 0; f < payload_offsets_.size(); ++f) {
    const size_t bytes = schema_.payload[f];
    copy_bytes(own + payload_offsets_[f], rows.payload[f] + row * bytes, bytes);
  }
  size_ += lane.size < lane_capacity_;
  advance(lane, lane_capacity_);
  longest_lane_ = std::max(longest_lane_, lane.size);
}

void Storage::flag_newest(int64_t index, uint8_t flags) {
  const Lane& lane = lanes_[index];
  if (lane.size > 0)
    record({index, position_before(lane.head, lane_capacity_)})[kFlagsAt] |= std::byte{flags};
}

void Storage::clear() {
  for (Lane& lane : lanes_) lane = {lane.issued, 0, 0};
  for (QueuedField& queued : queued_) queued.frames.clear();
  spill_.clear();
  records_ = {};
  positions_ = size_ = longest_lane_ = 0;
}

inline const std::byte* Storage::inline_obs(Place place, const std::byte* own) const {
  if (inline_bytes_ == 0) return own;
  if (const auto* spilled = read_at<const std::byte*>(own + kSpillAt)) return spilled;
  const bool oldest = place.position == lanes_[place.lane].head;
  if (!oldest && place.position > 0) [[likely]]
    return own - inline_bytes_;
  return record({place.lane, oldest ? -1 : lane_capacity_ - 1}) + inline_at_;
}

inline const std::byte* Storage::queued_obs(const QueuedField& queued, const std::byte* own) const {
  return reinterpret_cast<const std::byte*>(uintptr_t(read_at<FrameRef>(own + queued.offset) / 2));
}

inline const std::byte* Storage::queued_next_obs(const QueuedField& queued,
                                                 const std::byte* own) const {
  const ObservationField& field = schema_.observation[queued.field];
  const bool shifted = read_at<FrameRef>(own + queued.offset) % 2;
  return queued_obs(queued, own) + (shifted ? field.frame_bytes : field.bytes);
}

const std::byte* Storage::obs(Place place, size_t field) const {
  const size_t index = index_in_kind_[field];
  return is_inline(schema_.observation[field])
             ? inline_obs(place, record(place)) + inline_[index].offset
             : queued_obs(queued_[index], record(place));
}

const std::byte* Storage::next_obs(Place place, size_t field) const {
  const size_t index = index_in_kind_[field];
  return is_inline(schema_.observation[field]) ? record(place) + inline_at_ + inline_[index].offset
                                               : queued_next_obs(queued_[index], record(place));
}

// Cache misses set the pace, so three groups of rows are in flight: the first is prefetched, the
// second has its windows walked and its frames prefetched, and the third is copied. Prefetching a
// whole batch before copying any of it measured a third slower.
void Storage::gather(const Place* places, int64_t count, const WindowRule& window_rule,
                     const BatchArrays& arrays) const {
  constexpr int64_t kGroup = 8;
  struct Sources {
    const std::byte *first, *last, *inline_obs;
  } in_flight[2 * kGroup];
  // Local copies, which the compiler need not reload after each write through a byte pointer.
  const WindowRule rule = window_rule;
  const BatchArrays out = arrays;
  const int64_t capacity = lane_capacity_;
  const size_t stride = record_bytes_, inline_bytes = inline_bytes_, inline_at = inline_at_;
  const size_t reach = inline_bytes + std::min<int64_t>(rule.n_step, 64) * stride;

  const auto fetch = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const std::byte* from = record(places[i]) - inline_bytes;
      prefetch_bytes(from, std::min<size_t>(reach, records_.data() + records_.bytes() - from));
    }
  };
  const auto walk = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Place place = places[i];
      const std::byte* ring = record({place.lane, 0});
      const Window window = walk_window(rule, place.position, capacity, [&](int64_t position) {
        return head_of(ring + position * stride);
      });
      out.reward[i] = window.reward;
      out.discount[i] = window.discount;
      out.terminated[i] = window.terminated;
      out.id[i] = step_at(lanes_[place.lane], place.position, capacity) * lanes() + place.lane;
      if (out.length) out.length[i] = window.length;

      const std::byte *first = ring + place.position * stride, *last = ring + window.last * stride;
      const std::byte* obs = inline_obs(place, first);
      in_flight[i % (2 * kGroup)] = {first, last, obs};
      if (obs != first - inline_bytes) prefetch_bytes(obs, inline_bytes);
      for (const QueuedField& queued : queued_) {
        const size_t bytes = schema_.observation[queued.field].bytes;
        prefetch_bytes(queued_obs(queued, first), bytes);
        prefetch_bytes(queued_next_obs(queued, last), bytes);
      }
    }
  };
  const auto copy = [&](int64_t begin, int64_t end) {
    const Sources* group = in_flight + begin % (2 * kGroup);
    const auto each = [&](size_t bytes, auto copy_row) {
      for (int64_t i = begin; i < end; ++i) copy_row(i * bytes, group[i - begin]);
    };
    for (const InlineField f : inline_) {
      std::byte *obs = out.obs[f.field], *next_obs = out.next_obs[f.field];
      each(f.bytes, [&](size_t at, const Sources& from) {
        copy_bytes(obs + at, from.inline_obs + f.offset, f.bytes);
        copy_bytes(next_obs + at, from.last + inline_at + f.offset, f.bytes);
      });
    }
    for (size_t f = 0; f < payload_offsets_.size(); ++f) {
      const size_t bytes = schema_.payload[f], offset = payload_offsets_[f];
      std::byte* to = out.payload[f];
      each(bytes, [&](size_t at, const Sources& from) {
        copy_bytes(to + at, from.first + offset, bytes);
      });
    }
    for (const QueuedField& queued : queued_) {
      const size_t bytes = schema_.observation[queued.field].bytes;
      each(bytes, [&](size_t at, const Sources& from) {
        copy_bytes(out.obs[queued.field] + at, queued_obs(queued, from.first), bytes);
        copy_bytes(out.next_obs[queued.field] + at, queued_next_obs(queued, from.last), bytes);
      });
    }
  };

  const auto run = [&](auto& stage, int64_t begin) {
    if (begin >= 0 && begin < count) stage(begin, std::min(begin + kGroup, count));
  };
  for (int64_t begin = 0; begin < count + 3 * kGroup; begin += kGroup) {
    run(fetch, begin);
    run(walk, begin - 2 * kGroup);
    run(copy, begin - 3 * kGroup);
  }
}

}  // namespace pyrl
