#pragma once

#include <functional>
#include <span>

#include "core/replay.h"

namespace pyrl {

// A buffer's contents as a stream of bytes, laid out as docs/formats.md says. The stream lists
// transitions and says nothing of the layout in memory, which is free to change.
class Snapshot {
 public:
  static constexpr size_t kBlockBytes = size_t{1} << 20;

  // Receives the stream in blocks of at most kBlockBytes.
  using Write = std::function<void(std::span<const std::byte>)>;
  // Gives the next block, valid until the next call; an empty one ends the stream.
  using Read = std::function<std::span<const std::byte>()>;

  static void save(const Schema&, const ReplayOptions&, const Contents&, const Write&);

  // Builds a buffer from a stream. The stream is not trusted: it throws
  // std::invalid_argument if it is inconsistent or claims more than `bytes_at_most`.
  static Replay load(const Schema&, const ReplayOptions&, const Read&, uint64_t bytes_at_most);

 private:
  class Reader;
  static void load_lane(Replay&, int64_t lane, const Lane& saved, Reader&);
};

}  // namespace pyrl
