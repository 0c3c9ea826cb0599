#pragma once

#include "core/block_stream.h"
#include "core/replay.h"

namespace pyrl {

// A buffer's contents as a stream of bytes, laid out as docs/formats.md says. The stream lists
// transitions and says nothing of the layout in memory, which is free to change.
class Snapshot {
 public:
  static void save(const Schema&, const ReplayOptions&, const Contents&, const WriteBlock&);

  // Builds a buffer from a stream. The stream is not trusted: it throws
  // std::invalid_argument if it is inconsistent or claims more than `bytes_at_most`.
  static Replay load(const Schema&, const ReplayOptions&, const ReadBlock&, uint64_t bytes_at_most);

 private:
  static void load_lane(Replay&, int64_t lane, const Lane& saved, BlockReader&);
};

}  // namespace pyrl
