#pragma once

#include <vector>

#include "core/block.h"

namespace pyrl {

// One byte queue for each lane, made of equal chunks from a shared pool. Appended bytes never
// move, and their chunk is reused once the lane has dropped every step that refers to it.
// Appending cannot fail: reserve() takes the memory first. Not thread-safe.
class FrameStore {
 public:
  // No step appends more than `step_bytes`, and a lane keeps `lane_capacity` steps. `folder` is
  // as for a Block.
  FrameStore(int64_t lanes, int64_t lane_capacity, size_t step_bytes, std::string folder);

  size_t bytes() const { return chunks_used_ * chunk_bytes_ + queues_.bytes(); }

  // Makes sure that lanes [begin, end) can append for `steps` more steps. May throw as a Block
  // does.
  void reserve(int64_t steps, int64_t begin, int64_t end);

  // The end of the lane's newest bytes, which must exist.
  std::byte* end(int64_t lane) const { return queue(lane).end; }
  // Whether `bytes` more would directly follow the lane's newest bytes.
  bool has_room(int64_t lane, size_t bytes) const {
    return size_t(queue(lane).limit - queue(lane).end) >= bytes;
  }

  // Contiguous room for `bytes`, kept as long as `step` is. Appending `step` drops the step that
  // is `lane_capacity` older.
  std::byte* append(int64_t lane, int64_t step, size_t bytes) {
    if (!has_room(lane, bytes)) start_chunk(lane, step);
    Queue& own = queue(lane);
    own.newest->last_step = step;
    own.end += bytes;
    return own.end - bytes;
  }

  // Empties every queue and gives the memory back.
  void clear();

 private:
  struct Chunk {
    Chunk* next;
    int64_t last_step;
  };
  struct Queue {
    Chunk *oldest, *newest;
    std::byte *end, *limit;
  };
  struct Slab {
    Block memory;
    size_t used = 0;
  };

  Queue& queue(int64_t lane) const { return queues_.data<Queue>()[lane]; }
  void start_chunk(int64_t lane, int64_t step);
  Chunk* take_chunk();

  int64_t lanes_, lane_capacity_;
  size_t step_bytes_;
  std::string folder_;
  int64_t steps_per_chunk_;
  size_t chunk_bytes_;
  Block queues_;
  std::vector<Slab> slabs_;
  size_t open_slab_ = 0;       // the slabs before it are used up
  Chunk* recycled_ = nullptr;  // taken before untouched chunks, to keep resident memory low
  int64_t chunks_allocated_ = 0, chunks_used_ = 0, chunks_spare_ = 0;
};

}  // namespace pyrl
