#include "core/storage.h"

#include <algorithm>
#include <span>

#include "kernels/dispatch.h"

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

// Cache misses set the pace. Rows go in groups: while one group's windows are walked and its
// frames prefetched, a later group's records are prefetched and an earlier group is copied.
// Prefetching a whole batch before copying any of it measured a third slower.
template <bool plain>
void Storage::gather_rows(const Place* places, int64_t count, const WindowRule& window_rule,
                          const BatchArrays& arrays) const {
  constexpr int64_t kGroup = kRowsPerCopy, kAhead = 5, kFarAhead = 16;
  struct Sources {
    const std::byte *first, *last, *inline_obs;
  } groups[2][kGroup];
  // Local copies, which the compiler need not reload after each write through a byte pointer.
  const WindowRule rule = plain ? WindowRule{1, window_rule.gamma} : window_rule;
  const BatchArrays out = arrays;
  const Lane* const lanes = lanes_.data();
  const int64_t capacity = lane_capacity_, lane_count = this->lanes();
  const size_t stride = record_bytes_, inline_bytes = inline_bytes_, inline_at = inline_at_;
  const size_t lane_stride = (positions_ + 1) * stride;
  const std::span<const QueuedField> queued_fields(queued_.data(), plain ? 0 : queued_.size());
  const std::byte* const rings = record({0, 0});

  const auto record_at = [&](Place place) {
    return rings + place.lane * lane_stride + place.position * stride;
  };
  const auto fetch = [&](int64_t i) __attribute__((always_inline)) {
    const std::byte* first = record_at(places[i]);
    prefetch_bytes(first - inline_bytes, inline_bytes + stride);
    if (rule.n_step == 1) return;
    // Of the later steps only the heads are read, and the last one's next_obs.
    const int64_t later = std::min({rule.n_step, positions_ - places[i].position, int64_t{32}}) - 1;
    for (int64_t k = 1; k < later; ++k) __builtin_prefetch(first + k * stride);
    prefetch_bytes(first + later * stride, stride);
  };
  const auto walk = [&](int64_t i) {
    const Place place = places[i];
    const std::byte* ring = rings + place.lane * lane_stride;
    const Window window = walk_window(rule, place.position, capacity, [&](int64_t position) {
      return head_of(ring + position * stride);
    });
    const std::byte *first = ring + place.position * stride, *last = ring + window.last * stride;
    const std::byte* obs = inline_obs(place, first);
    if (obs != first - inline_bytes) prefetch_bytes(obs, inline_bytes);
    for (const QueuedField& queued : queued_fields) {
      const size_t bytes = schema_.observation[queued.field].bytes;
      prefetch_bytes(queued_obs(queued, first), bytes);
      prefetch_bytes(queued_next_obs(queued, last), bytes);
    }
    out.id[i] = step_at(lanes[place.lane], place.position, capacity) * lane_count + place.lane;
    out.reward[i] = window.reward;
    out.discount[i] = window.discount;
    out.terminated[i] = window.terminated;
    if (out.length) out.length[i] = window.length;
    return Sources{first, last, obs};
  };
  const auto copy_group = [&](const Sources* group, int64_t begin, int64_t rows) {
    const auto copy_field = [&](std::byte* array, size_t bytes, auto source) {
      with_copier(bytes, [&](auto copy) {
        std::byte* to = array + begin * bytes;
        for (int64_t k = 0; k < rows; ++k) copy(to + k * bytes, source(group[k]));
      });
    };
    const auto at = [](const std::byte* Sources::* base, size_t offset) {
      return [=](const Sources& row) { return row.*base + offset; };
    };
    for (const InlineField& f : inline_) {
      copy_field(out.obs[f.field], f.bytes, at(&Sources::inline_obs, f.offset));
      copy_field(out.next_obs[f.field], f.bytes, at(&Sources::last, inline_at + f.offset));
    }
    for (size_t f = 0; f < payload_offsets_.size(); ++f)
      copy_field(out.payload[f], schema_.payload[f], at(&Sources::first, payload_offsets_[f]));
    for (const QueuedField& queued : queued_fields) {
      const size_t bytes = schema_.observation[queued.field].bytes;
      const auto obs = [&](const Sources& row) { return queued_obs(queued, row.first); };
      const auto next_obs = [&](const Sources& row) { return queued_next_obs(queued, row.last); };
      if (bytes < 1024) {
        copy_field(out.obs[queued.field], bytes, obs);
        copy_field(out.next_obs[queued.field], bytes, next_obs);
        continue;
      }
      ObservationCopy copies[kGroup];
      for (int64_t k = 0; k < rows; ++k) {
        const size_t row = (begin + k) * bytes;
        copies[k] = {obs(group[k]), next_obs(group[k]), out.obs[queued.field] + row,
                     out.next_obs[queued.field] + row};
      }
      kernels().copy_observations(copies, int(rows), bytes);
    }
  };

  for (int64_t i = 0; i < std::min(kAhead, count); ++i) fetch(i);
  for (int64_t begin = 0, turn = 0; begin < count + kGroup; begin += kGroup, turn ^= 1) {
    for (int64_t i = begin; i < std::min(begin + kGroup, count); ++i) {
      // One line asked for early has the page's address translated before the others need it.
      if (i + kFarAhead < count) __builtin_prefetch(record_at(places[i + kFarAhead]));
      if (i + kAhead < count) fetch(i + kAhead);
      groups[turn][i - begin] = walk(i);
    }
    if (begin > 0)
      copy_group(groups[turn ^ 1], begin - kGroup, std::min(kGroup, count + kGroup - begin));
  }
}

// The records go first, since they say where the frames are.
void Storage::announce_reads(const Place* places, int64_t count, const WindowRule& rule) const {
  const std::span rows(places, count);
  for (const Place place : rows) {
    const int64_t steps = std::min(rule.n_step, positions_ - place.position);
    read_soon(record(place) - inline_bytes_, inline_bytes_ + steps * record_bytes_);
  }
  for (const QueuedField& queued : queued_) {
    const size_t bytes = schema_.observation[queued.field].bytes;
    for (const Place place : rows) {
      const auto head_at = [&](int64_t position) { return head({place.lane, position}); };
      const int64_t last = walk_window(rule, place.position, lane_capacity_, head_at).last;
      read_soon(queued_obs(queued, record(place)), bytes);
      read_soon(queued_next_obs(queued, record({place.lane, last})), bytes);
    }
  }
}

void Storage::gather(const Place* places, int64_t count, const WindowRule& rule,
                     const BatchArrays& out) const {
  if (count == 0) return;
  const auto read = [&] {
    if (rule.n_step == 1 && !rule.transform.active && queued_.empty())
      return gather_rows<true>(places, count, rule, out);
    gather_rows<false>(places, count, rule, out);
  };
  if (folder_.empty()) return read();
  page_watch_.run([&] { announce_reads(places, count, rule); }, read);
}

}  // namespace pyrl
