#include "bindings/recycling.h"

#include <algorithm>
#include <array>

#include "core/block.h"

namespace pyrl {

constexpr size_t kMostIdleBytes = size_t{256} << 20;

// Newest first. Never destroyed, since arrays can outlive static destructors.
static auto& idle_blocks = *new std::array<Block, 16>;

static void keep_for_later(void* owned) noexcept {
  const std::unique_ptr<Block> block(static_cast<Block*>(owned));
  if (block->bytes() > kMostIdleBytes) return;
  std::shift_right(idle_blocks.begin(), idle_blocks.end(), 1);
  idle_blocks.front() = std::move(*block);
  size_t total = 0;
  for (Block& idle : idle_blocks) {
    if ((total += idle.bytes()) > kMostIdleBytes) idle = {};
  }
}

Recycled recycled_memory(size_t bytes) {
  auto block = std::make_unique<Block>();
  if (const auto found = std::ranges::find(idle_blocks, bytes, &Block::bytes);
      found != idle_blocks.end()) {
    *block = std::move(*found);
    std::shift_left(found, idle_blocks.end(), 1);
  } else {
    *block = Block(bytes, 1);
  }
  pybind11::capsule owner(block.get(), keep_for_later);
  return {block.release()->data(), std::move(owner)};
}

}  // namespace pyrl
