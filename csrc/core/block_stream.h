// A snapshot's values, written to and read from blocks of bytes.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <stdexcept>
#include <utility>

#include "core/block.h"
#include "core/bytes.h"
#include "core/text.h"

namespace pyrl {

constexpr size_t kBlockBytes = size_t{1} << 20;

// Receives the stream in blocks of at most kBlockBytes.
using WriteBlock = std::function<void(std::span<const std::byte>)>;
// Gives the next block, valid until the next call; an empty one ends the stream.
using ReadBlock = std::function<std::span<const std::byte>()>;

[[noreturn, gnu::noinline]] inline void refuse_snapshot(const char* cause) {
  throw std::invalid_argument(text("the snapshot is inconsistent: ", cause));
}

inline void require_consistent(bool holds, const char* otherwise) {
  if (!holds) refuse_snapshot(otherwise);
}

class BlockWriter {
 public:
  explicit BlockWriter(const WriteBlock& write) : write_(write) {}

  [[gnu::always_inline]] void put_bytes(const std::byte* from, size_t bytes) {
    if (bytes >= kBlockBytes - used_) [[unlikely]]
      return put_across_blocks(from, bytes);
    copy_bytes(block_.get() + std::exchange(used_, used_ + bytes), from, bytes);
  }
  template <class T>
  void put(T value) {
    if (sizeof value >= kBlockBytes - used_) [[unlikely]]
      return put_across_blocks(reinterpret_cast<const std::byte*>(&value), sizeof value);
    write_at(block_.get() + std::exchange(used_, used_ + sizeof value), value);
  }
  void flush() {
    if (used_ > 0) write_({block_.get(), used_});
    used_ = 0;
  }

 private:
  [[gnu::noinline]] void put_across_blocks(const std::byte* from, size_t bytes) {
    while (bytes > 0) {
      const size_t part = std::min(bytes, kBlockBytes - used_);
      copy_bytes(block_.get() + used_, from, part);
      used_ += part, from += part, bytes -= part;
      if (used_ == kBlockBytes) flush();
    }
  }

  const WriteBlock& write_;
  std::unique_ptr<std::byte[]> block_ = scratch<std::byte>(kBlockBytes);
  size_t used_ = 0;
};

class BlockReader {
 public:
  explicit BlockReader(const ReadBlock& read) : read_(read) {}

  [[gnu::always_inline]] void take_bytes(std::byte* to, size_t bytes) {
    if (bytes >= block_.size()) [[unlikely]]
      return take_across_blocks(to, bytes);
    copy_bytes(to, std::exchange(block_, block_.subspan(bytes)).data(), bytes);
  }
  template <class T>
  T take() {
    if (sizeof(T) < block_.size()) [[likely]]
      return read_at<T>(std::exchange(block_, block_.subspan(sizeof(T))).data());
    std::byte bytes[sizeof(T)];
    take_across_blocks(bytes, sizeof bytes);
    return read_at<T>(bytes);
  }
  bool at_end() {
    if (block_.empty()) block_ = read_();
    return block_.empty();
  }

 private:
  [[gnu::noinline]] void take_across_blocks(std::byte* to, size_t bytes) {
    while (bytes > 0) {
      require_consistent(!at_end(), "its data ends early");
      const size_t part = std::min(bytes, block_.size());
      copy_bytes(to, block_.data(), part);
      block_ = block_.subspan(part), to += part, bytes -= part;
    }
  }

  const ReadBlock& read_;
  std::span<const std::byte> block_;
};

}  // namespace pyrl
