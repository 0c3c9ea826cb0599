// Reading, writing and copying unaligned bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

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

template <size_t bytes>
uint64_t differing_bits(const std::byte* a, const std::byte* b) {
  using Word = std::conditional_t<bytes == 4, uint32_t, uint64_t>;
  Word bits = 0;
  for (size_t at = 0; at < bytes; at += sizeof(Word))
    bits |= read_at<Word>(a + at) ^ read_at<Word>(b + at);
  return bits;
}

// Copies a fixed head, and a fixed tail that may overlap it.
template <size_t head, size_t tail>
struct ShortCopy {
  size_t bytes;
  void operator()(std::byte* to, const std::byte* from) const {
    std::memcpy(to, from, head);
    std::memcpy(to + bytes - tail, from + bytes - tail, tail);
  }
  bool same(const std::byte* a, const std::byte* b) const {
    return !(differing_bits<head>(a, b) | differing_bits<tail>(a + bytes - tail, b + bytes - tail));
  }
};

struct AnyCopy {
  size_t bytes;
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, bytes); }
  bool same(const std::byte* a, const std::byte* b) const { return std::memcmp(a, b, bytes) == 0; }
};

// Calls use(copy), where copy(to, from) copies `bytes` and copy.same(a, b) compares them. For a
// short field, calling memcpy and letting it pick a method costs more than the copy, so a loop
// inside `use` picks only once.
template <class Use>
[[gnu::always_inline]] inline void with_copier(size_t bytes, Use use) {
  if (bytes > 128 || bytes < 4) {
    use(AnyCopy{bytes});
  } else if (bytes > 80) {
    use(ShortCopy<64, 64>{bytes});
  } else if (bytes > 64) {
    use(ShortCopy<64, 16>{bytes});
  } else if (bytes > 32) {
    use(ShortCopy<32, 32>{bytes});
  } else if (bytes >= 16) {
    use(ShortCopy<16, 16>{bytes});
  } else if (bytes >= 8) {
    use(ShortCopy<8, 8>{bytes});
  } else {
    use(ShortCopy<4, 4>{bytes});
  }
}

inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  with_copier(bytes, [&](auto copy) { copy(to, from); });
}

// Asks for the first lines of a range; the hardware follows a longer one by itself.
inline void prefetch_bytes(const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  // Unrolling measured a tenth faster for a whole gather.
#pragma GCC unroll 8
  for (size_t offset = 0; offset < 512; offset += 64) {
    if (offset >= bytes) break;
    __builtin_prefetch(from + offset);
  }
  __builtin_prefetch(from + bytes - 1);
  asm volatile("");  // GCC deletes calls to a function that does nothing but prefetch
}

}  // namespace pyrl
