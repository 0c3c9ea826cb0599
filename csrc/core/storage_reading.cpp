#include <algorithm>
#include <span>

#include "core/storage.h"
#include "kernels/dispatch.h"

namespace pyrl {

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
