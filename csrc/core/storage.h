#pragma once

#include <algorithm>
#include <span>

#include "core/bytes.h"
#include "core/disk.h"
#include "core/frame_store.h"
#include "core/transitions.h"
#include "logic/window.h"

namespace pyrl {

// Whether `next_obs` is `obs` moved along its leading axis by one frame.
inline bool is_shifted(const ObservationField& field, const std::byte* obs,
                       const std::byte* next_obs) {
  return field.frame_bytes < field.bytes &&
         std::memcmp(obs + field.frame_bytes, next_obs, field.bytes - field.frame_bytes) == 0;
}

// A larger field spans so many cache lines that its place in the record saves nothing.
inline bool is_inline(const ObservationField& field) {
  return field.bytes == 0 || (field.flat && field.bytes <= 256);
}

// Stores transitions without repeating observations, and knows nothing of how they are chosen.
//
// Each lane is a ring of records: a StepHead, pointers into frame stores, the payload, and last
// the small flat fields of next_obs. A continuing step finds those fields of its obs at the end
// of the record before it, so one run of cache lines holds the whole transition; any other step
// spills them to a frame store. Every other field has a frame store of its own, in which next_obs
// overlaps obs as far as their bytes agree.
//
// Methods trust their arguments and are not thread-safe.
class Storage {
 public:
  // Records and frames are files in `folder`, unless it is empty.
  Storage(Schema schema, int64_t lanes, int64_t lane_capacity, std::string folder);

  const Schema& schema() const { return schema_; }
  int64_t lanes() const { return int64_t(lanes_.size()); }
  int64_t lane_capacity() const { return lane_capacity_; }
  const Lane& lane(int64_t index) const { return lanes_[index]; }
  int64_t size() const { return size_; }
  int64_t longest_lane() const { return longest_lane_; }
  int64_t positions_reserved() const { return positions_; }
  size_t bytes() const;

  // Takes the memory for `steps` more steps in every lane, and for at least `positions` records
  // in each. May throw as a Block does; the contents stay as they were.
  void reserve(int64_t steps, int64_t positions = 0);
  // The part of reserve() that lanes [begin, end) need when their records already exist.
  void reserve_frames(int64_t steps, int64_t begin, int64_t end);
  // A row to store. append() sets the position.
  struct Arrival {
    Place place;
    int64_t row;
  };
  static constexpr int64_t kMostArrivals = 64;
  // How many may arrive together if one lane can have them all. They must not lap its ring.
  int64_t most_arrivals_in_a_lane() const {
    return std::clamp<int64_t>(lane_capacity_ - 1, 1, kMostArrivals);
  }
  // Stores each row as its lane's newest step. Needs reserve(), and cannot fail.
  void append(std::span<Arrival>, const Rows&) noexcept;
  // Sets flags on the newest step, if the lane has one.
  void flag_newest(int64_t lane, uint8_t flags);
  // Gives a stored step another reward and ending.
  void rewrite(Place, StepHead);
  void clear();

  void gather(const Place* places, int64_t count, const WindowRule&, const BatchArrays&) const;

  // Of a stored step, by its number in the lane.
  Place place_of(int64_t lane, int64_t step) const {
    return {lane, position_of(lanes_[lane], step, lane_capacity_)};
  }
  void prefetch(Place place) const { prefetch_bytes(record(place), record_bytes_); }

  // One stored step, a field at a time.
  StepHead head(Place place) const { return head_of(record(place)); }
  const std::byte* obs(Place, size_t field) const;
  const std::byte* next_obs(Place, size_t field) const;
  const std::byte* payload(Place place, size_t field) const {
    return record(place) + payload_offsets_[field];
  }

  // For loading a snapshot: where an empty lane starts, and a step's saved flags.
  void start_lane(int64_t lane, int64_t issued, int64_t head) { lanes_[lane] = {issued, 0, head}; }
  void set_flags(Place place, uint8_t flags) { write_at(record(place) + kFlagsAt, flags); }

 private:
  // A field kept in the records, `offset` bytes into their inline part.
  struct InlineField {
    size_t field, bytes, offset;
  };
  // A field kept in a frame store, with a FrameRef `offset` bytes into each record.
  struct QueuedField {
    size_t field, offset;
    FrameStore frames;
  };
  // The address of obs, doubled, plus 1 if next_obs starts one frame later and not right after it.
  using FrameRef = uint64_t;

  static constexpr size_t kFlagsAt = sizeof(float);
  static constexpr size_t kSpillAt = kFlagsAt + 1;

  static StepHead head_of(const std::byte* record) {
    return {read_at<float>(record), read_at<uint8_t>(record + kFlagsAt)};
  }
  // Position -1 is a spare record, which keeps the inline part of the step overwritten last.
  std::byte* record(Place place) const {
    return records_.data() + (place.lane * (positions_ + 1) + place.position + 1) * record_bytes_;
  }
  const std::byte* inline_obs(Place, const std::byte* record) const;
  const std::byte* queued_obs(const QueuedField&, const std::byte* record) const;
  const std::byte* queued_next_obs(const QueuedField&, const std::byte* record) const;
  // `plain` promises one-step windows, raw rewards and no queued field, for a shorter loop.
  template <bool plain>
  void gather_rows(const Place*, int64_t count, const WindowRule&, const BatchArrays&) const;
  void announce_reads(const Place*, int64_t count, const WindowRule&) const;
  struct Slot {
    std::byte *own, *previous;  // records; no previous one in an empty lane
    int64_t step;
    bool continues;  // its obs repeats the previous next_obs
  };
  void append_inline(std::span<const Arrival>, Slot*, const Rows&);
  bool append_queued(QueuedField&, const Arrival&, const Slot&, const Rows&);

  Schema schema_;
  int64_t lane_capacity_;
  std::string folder_;
  mutable PageWatch page_watch_;
  std::vector<Lane> lanes_;
  std::vector<InlineField> inline_;
  std::vector<QueuedField> queued_;
  std::vector<size_t> index_in_kind_;  // a field's place in inline_ or queued_
  std::vector<size_t> payload_offsets_;
  size_t inline_bytes_, inline_at_, record_bytes_;
  FrameStore spill_;
  Block records_;
  int64_t positions_ = 0, size_ = 0, longest_lane_ = 0;
};

}  // namespace pyrl
