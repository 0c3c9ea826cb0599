// Reading, writing and copying unaligned bytes.
#pragma once

#include <cstddef>
#include <cstring>

namespace pyrl {

template <class T>
T read_at(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write_at(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// memcpy without the call, which for a short field costs more than the copy.
inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  const auto both_ends = [&](auto piece) {
    std::memcpy(to, from, sizeof piece);
    std::memcpy(to + bytes - sizeof piece, from + bytes - sizeof piece, sizeof piece);
  };
  struct Bytes16 {
    char bytes[16];
  };
  struct Bytes32 {
    char bytes[32];
  };
  if (bytes > 128) {
    std::memcpy(to, from, bytes);
  } else if (bytes > 64) {
    std::memcpy(to, from, 64);
    if (bytes > 96) std::memcpy(to + 64, from + 64, 32);
    std::memcpy(to + bytes - 32, from + bytes - 32, 32);
  } else if (bytes >= 32) {
    both_ends(Bytes32{});
  } else if (bytes >= 16) {
    both_ends(Bytes16{});
  } else if (bytes >= 8) {
    both_ends(double{});
  } else if (bytes >= 4) {
    both_ends(float{});
  } else {
    for (size_t i = 0; i < bytes; ++i) to[i] = from[i];
  }
}

// Asks for the first lines of a range; the hardware follows a longer one by itself.
inline void prefetch_bytes(const std::byte* from, size_t bytes) {
  if (bytes > 512) bytes = 512;
  for (size_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(from + offset);
  if (bytes > 0) __builtin_prefetch(from + bytes - 1);
}

}  // namespace pyrl
