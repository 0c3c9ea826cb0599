#include "core/listing.h"

#include <algorithm>

namespace pyrl {

int64_t count_steps(const ReplayOptions& options, const Contents& contents) {
  int64_t count = 0;
  for (int64_t lane = 0; lane < options.lanes; ++lane) count += contents.lane(lane).size;
  return count;
}

void list_steps(const Schema& schema, const ReplayOptions& options, const Contents& contents,
                int64_t begin, int64_t count, const BatchArrays& out, uint8_t* truncated) {
  int64_t row = 0;
  for (int64_t index = 0; index < options.lanes; ++index) {
    const Lane lane = contents.lane(index);
    const int64_t skipped = std::min(begin, lane.size);
    begin -= skipped;
    for (int64_t step = lane.issued - lane.size + skipped; step < lane.issued && row < count;
         ++step, ++row) {
      const Place place{index, position_of(lane, step, options.lane_capacity)};
      for (size_t f = 0; f < schema.observation.size(); ++f) {
        const size_t bytes = schema.observation[f].bytes;
        copy_bytes(out.obs[f] + row * bytes, contents.obs(place, f), bytes);
        copy_bytes(out.next_obs[f] + row * bytes, contents.next_obs(place, f), bytes);
      }
      for (size_t f = 0; f < schema.payload.size(); ++f) {
        const size_t bytes = schema.payload[f];
        copy_bytes(out.payload[f] + row * bytes, contents.payload(place, f), bytes);
      }
      const auto [reward, flags] = contents.head(place);
      out.reward[row] = reward;
      out.terminated[row] = bool(flags & kTerminated);
      truncated[row] = (flags & kTruncated) || (flags & (kCut | kTerminated)) == kCut;
      out.id[row] = step * options.lanes + index;
    }
  }
}

}  // namespace pyrl
