#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace pyrl {

// Zeroed memory aligned to a cache line. A large block takes pages only as they are touched.
class Block {
 public:
  Block() = default;
  // Throws std::bad_alloc, also when count * each overflows. Given a folder, the block is a file
  // there, and a full disk throws std::system_error.
  Block(size_t count, size_t each, const std::string& folder = {});

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }
  size_t bytes() const { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Release {
    size_t bytes;
    bool mapped;
    void operator()(void* memory) const;
  };
  std::unique_ptr<void, Release> memory_;
};

// Uninitialised room for one call's intermediate values.
template <class T>
std::unique_ptr<T[]> scratch(int64_t count) {
  return std::unique_ptr<T[]>(new T[size_t(count)]);
}

}  // namespace pyrl
