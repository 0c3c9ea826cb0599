#include "core/frame_store.h"

#include <algorithm>
#include <cmath>
#include <new>

namespace pyrl {

constexpr size_t kLargeChunk = size_t{4} << 20;
constexpr size_t kLargeSlab = size_t{64} << 20;

// A lane wastes about one chunk at its ends and part of a step in each chunk, and the sum of the
// two is least for chunks of about sqrt(capacity) steps. The caps keep a new lane's first chunk
// small.
static int64_t choose_steps_per_chunk(int64_t lane_capacity, size_t step_bytes) {
  const auto balanced = int64_t(std::min(std::sqrt(double(lane_capacity)) / 2, 256.0));
  return std::max<int64_t>(1, std::min<int64_t>(balanced, kLargeChunk / (step_bytes + 1)));
}

FrameStore::FrameStore(int64_t lanes, int64_t lane_capacity, size_t step_bytes, std::string folder)
    : lanes_(lanes),
      lane_capacity_(lane_capacity),
      step_bytes_(step_bytes),
      folder_(std::move(folder)),
      steps_per_chunk_(choose_steps_per_chunk(lane_capacity, step_bytes)),
      chunk_bytes_((sizeof(Chunk) + steps_per_chunk_ * step_bytes + 15) / 16 * 16) {}

void FrameStore::reserve(int64_t steps, int64_t begin, int64_t end) {
  if (step_bytes_ == 0) return;
  if (!queues_.data()) queues_ = Block(lanes_, sizeof(Queue));
  // Beyond one lap a lane lives on its own recycled chunks.
  const int64_t lap = lane_capacity_ + 2 * steps_per_chunk_;
  steps = std::min(steps, lap);
  int64_t needed = 0;
  for (int64_t lane = begin; lane < end; ++lane) {
    if (!has_room(lane, steps * step_bytes_))
      needed += (steps + steps_per_chunk_ - 1) / steps_per_chunk_;
  }
  if (needed <= chunks_spare_) return;
  // Slabs go on growing slowly, because a process may have only about 65,000 mappings.
  const int64_t growth =
      std::clamp<int64_t>(kLargeSlab / chunk_bytes_, chunks_allocated_ / 64, chunks_allocated_ / 2);
  const int64_t count = std::max(needed - chunks_spare_, growth);
  slabs_.push_back({Block(count, chunk_bytes_, folder_)});
  chunks_allocated_ += count;
  chunks_spare_ += count;
}

FrameStore::Chunk* FrameStore::take_chunk() {
  --chunks_spare_;
  if (Chunk* chunk = recycled_) {
    recycled_ = chunk->next;
    return chunk;
  }
  if (slabs_[open_slab_].used == slabs_[open_slab_].memory.bytes()) ++open_slab_;
  Slab& slab = slabs_[open_slab_];
  slab.used += chunk_bytes_;
  ++chunks_used_;
  return new (slab.memory.data() + slab.used - chunk_bytes_) Chunk;
}

void FrameStore::start_chunk(int64_t lane, int64_t step) {
  Queue& own = queue(lane);
  while (own.oldest && own.oldest->last_step <= step - lane_capacity_) {
    Chunk* dead = own.oldest;
    own.oldest = dead->next;
    dead->next = recycled_;
    recycled_ = dead;
    ++chunks_spare_;
  }
  Chunk* chunk = take_chunk();
  chunk->next = nullptr;
  (own.oldest ? own.newest->next : own.oldest) = chunk;
  own.newest = chunk;
  own.end = reinterpret_cast<std::byte*>(chunk + 1);
  own.limit = reinterpret_cast<std::byte*>(chunk) + chunk_bytes_;
}

void FrameStore::clear() { *this = FrameStore(lanes_, lane_capacity_, step_bytes_, folder_); }

}  // namespace pyrl
