#include "core/snapshot.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace pyrl {

static_assert(std::endian::native == std::endian::little, "snapshots are little-endian");

namespace {

// How one field of a step is written.
enum Sharing : uint8_t {
  kObsRepeats = 1,   // obs is left out: it is the previous next_obs
  kNextShifted = 2,  // only the last frame of next_obs is written
};

bool is_priority(double value) { return value >= 0 && value <= kMaxPriority; }

int64_t oldest_position(const Lane& lane, int64_t capacity) {
  return lane.size == capacity ? lane.head : 0;
}

// `previous` holds the fields of the last step's next_obs, or nulls.
void save_step(const Schema& schema, const Contents& contents, Place place,
               std::vector<const std::byte*>& previous, BlockWriter& out) {
  const StepHead head = contents.head(place);
  out.put(head.flags);
  out.put(head.reward);
  for (size_t f = 0; f < schema.payload.size(); ++f)
    out.put_bytes(contents.payload(place, f), schema.payload[f]);
  for (size_t f = 0; f < schema.observation.size(); ++f) {
    const ObservationField& field = schema.observation[f];
    const std::byte *obs = contents.obs(place, f), *next_obs = contents.next_obs(place, f);
    const std::byte* const before = std::exchange(previous[f], next_obs);
    const bool repeats = before && (before == obs || std::memcmp(obs, before, field.bytes) == 0);
    const bool shifted = is_shifted(field, obs, next_obs);
    out.put(uint8_t((repeats ? kObsRepeats : 0) | (shifted ? kNextShifted : 0)));
    if (!repeats) out.put_bytes(obs, field.bytes);
    const size_t fresh = shifted ? field.frame_bytes : field.bytes;
    out.put_bytes(next_obs + field.bytes - fresh, fresh);
  }
}

// Room for some rows of each field.
struct RowArrays {
  std::vector<std::unique_ptr<std::byte[]>> memory;
  std::vector<std::byte*> fields;

  void add_field(size_t bytes) {
    fields.push_back(memory.emplace_back(scratch<std::byte>(bytes + 1)).get());
  }
};

}  // namespace

void Snapshot::save(const Schema& schema, const ReplayOptions& options, const Contents& contents,
                    const WriteBlock& write) {
  BlockWriter out(write);
  out.put(contents.generator());
  out.put(contents.largest_priority());
  for (int64_t index = 0; index < options.lanes; ++index) {
    const Lane lane = contents.lane(index);
    for (int64_t value : {lane.issued, lane.size, lane.head}) out.put(value);
    out.put(uint8_t(contents.reset_due(index)));
  }
  for (int64_t index = 0; index < options.lanes; ++index) {
    for (size_t f = 0; contents.reset_due(index) && f < schema.observation.size(); ++f)
      out.put_bytes(contents.final_obs(index, f), schema.observation[f].bytes);
    const Lane lane = contents.lane(index);
    Place place{index, oldest_position(lane, options.lane_capacity)};
    std::vector<const std::byte*> previous(schema.observation.size());
    for (int64_t step = 0; step < lane.size; ++step) {
      save_step(schema, contents, place, previous, out);
      if (options.priority) out.put(contents.priority(place));
      place.position = position_after(place.position, options.lane_capacity);
    }
  }
  out.flush();
}

void Snapshot::load_lane(Replay& replay, int64_t index, const Lane& saved, BlockReader& in) {
  Storage& storage = replay.storage_;
  const Schema& schema = storage.schema();
  storage.start_lane(index, saved.issued - saved.size,
                     oldest_position(saved, storage.lane_capacity()));
  if (saved.size == 0) return;

  // Steps are read in groups, of fewer if they are large.
  constexpr int64_t kMost = Storage::kMostArrivals;
  const size_t row_bytes =
      std::accumulate(schema.payload.begin(), schema.payload.end(), 2 * replay.obs_bytes_ + 1);
  const int64_t group = std::clamp<int64_t>(
      (size_t{64} << 10) / row_bytes, 1, std::min(saved.size, storage.most_arrivals_in_a_lane()));
  RowArrays obs, next_obs, payload;
  for (const ObservationField& field : schema.observation) {
    obs.add_field(group * field.bytes);
    next_obs.add_field(group * field.bytes);
  }
  for (size_t bytes : schema.payload) payload.add_field(group * bytes);
  float rewards[kMost];
  const uint8_t no[kMost] = {};
  const Rows rows{
      obs.fields.data(), next_obs.fields.data(), payload.fields.data(), rewards, no, no};
  Storage::Arrival arrivals[kMost];
  uint8_t flags[kMost];
  double priorities[kMost];

  const auto read_step = [&](int64_t step, int64_t row) {
    flags[row] = in.take<uint8_t>();
    const bool ends = step + 1 == saved.size || (flags[row] & kEndsEpisode);
    require_consistent(flags[row] < 16 && !((flags[row] & kLinked) && ends),
                       "a step has impossible flags");
    rewards[row] = in.take<float>();
    require_consistent(std::isfinite(rewards[row]), "a reward is not finite");
    for (size_t f = 0; f < schema.payload.size(); ++f)
      in.take_bytes(payload.fields[f] + row * schema.payload[f], schema.payload[f]);
    for (size_t f = 0; f < schema.observation.size(); ++f) {
      const auto [bytes, frame_bytes, _] = schema.observation[f];
      const auto sharing = in.take<uint8_t>();
      require_consistent(sharing < 4 && !(step == 0 && (sharing & kObsRepeats)),
                         "a step shares no frames");
      if (!(sharing & kObsRepeats)) {
        in.take_bytes(obs.fields[f] + row * bytes, bytes);
      } else if (group == 1) {
        std::swap(obs.fields[f], next_obs.fields[f]);
      } else {
        copy_bytes(obs.fields[f] + row * bytes,
                   next_obs.fields[f] + ((row ? row : group) - 1) * bytes, bytes);
      }
      std::byte* const next = next_obs.fields[f] + row * bytes;
      const size_t fresh = sharing & kNextShifted ? frame_bytes : bytes;
      if (fresh < bytes) std::memcpy(next, obs.fields[f] + row * bytes + fresh, bytes - fresh);
      in.take_bytes(next + bytes - fresh, fresh);
    }
    if (replay.options_.priority) {
      priorities[row] = in.take<double>();
      require_consistent(is_priority(priorities[row]), "a priority is out of range");
    }
    arrivals[row] = {{index, 0}, row};
  };

  for (int64_t first = 0; first < saved.size; first += group) {
    const int64_t count = std::min(group, saved.size - first);
    for (int64_t row = 0; row < count; ++row) read_step(first + row, row);
    // The saved flags stand, whatever append() makes of the observations.
    const Place before{index, position_before(storage.lane(index).head, storage.lane_capacity())};
    const uint8_t flags_before = first ? storage.head(before).flags : 0;
    storage.reserve_frames(count, index, index + 1);
    storage.append({arrivals, size_t(count)}, rows);
    if (first) storage.set_flags(before, flags_before);
    int64_t leaves[kMost];
    for (int64_t row = 0; row < count; ++row) {
      storage.set_flags(arrivals[row].place, flags[row]);
      leaves[row] = replay.leaf_of(arrivals[row].place);
    }
    if (replay.options_.priority) replay.tree_.set(leaves, priorities, count);
  }
}

Replay Snapshot::load(const Schema& schema, const ReplayOptions& options, const ReadBlock& read,
                      uint64_t bytes_at_most) {
  const int64_t capacity = options.lane_capacity;
  BlockReader in(read);
  Replay replay(schema, options, in.take<uint64_t>());
  replay.largest_priority_ = in.take<double>();
  require_consistent(is_priority(replay.largest_priority_), "its largest priority is out of range");

  // The counts are held against the stream's length before any memory is taken for them.
  const double step_bytes = std::accumulate(schema.payload.begin(), schema.payload.end(), 5.0);
  double bytes_at_least = 0;
  int64_t longest = 0, total = 0;
  std::vector<Lane> lanes;
  for (uint8_t& reset_due : replay.reset_due_) {
    const Lane lane{in.take<int64_t>(), in.take<int64_t>(), in.take<int64_t>()};
    reset_due = in.take<uint8_t>();
    require_consistent(lane.size >= 0 && lane.size <= capacity && lane.issued >= lane.size &&
                           lane.issued <= (int64_t{1} << 62) / options.lanes &&
                           (lane.size == capacity ? lane.head >= 0 && lane.head < capacity
                                                  : lane.head == lane.size) &&
                           reset_due <= options.drop_reset_rows,
                       "an environment's counters are impossible");
    bytes_at_least +=
        double(lane.size) * step_bytes + double(replay.obs_bytes_) * (reset_due + (lane.size > 0));
    longest = std::max(longest, lane.size);
    total += lane.size;
    lanes.push_back(lane);
  }
  require_consistent(bytes_at_least <= double(bytes_at_most),
                     "it claims more data than the file holds");
  require_consistent(longest / 2 * options.lanes <= total,
                     "its environments differ too much in length");

  if (bytes_at_least > 0) replay.reserve(0, longest);
  for (int64_t index = 0; index < options.lanes; ++index) {
    if (replay.reset_due_[index]) in.take_bytes(replay.final_obs(index), replay.obs_bytes_);
    load_lane(replay, index, lanes[index], in);
  }
  require_consistent(in.at_end(), "it has data after its last step");
  return replay;
}

}  // namespace pyrl
