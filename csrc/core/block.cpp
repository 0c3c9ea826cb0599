#include "core/block.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "core/disk.h"

namespace pyrl {

constexpr size_t kMapFrom = size_t{1} << 20;
constexpr size_t kCacheLine = 64;

Block::Block(size_t count, size_t each, const std::string& folder) {
  size_t bytes;
  if (__builtin_mul_overflow(count, each, &bytes)) throw std::bad_alloc();
  if (bytes == 0) return;
  void* memory;
  const bool mapped = !folder.empty() || bytes >= kMapFrom;
  if (!folder.empty()) {
    memory = map_new_file(folder, bytes);
  } else if (mapped) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE);  // random reads miss the TLB less often
#endif
  } else {
    if (posix_memalign(&memory, kCacheLine, bytes) != 0) throw std::bad_alloc();
    std::memset(memory, 0, bytes);
  }
  memory_ = {memory, Release{bytes, mapped}};
}

void Block::Release::operator()(void* memory) const {
  if (mapped) {
    munmap(memory, bytes);
  } else {
    std::free(memory);
  }
}

}  // namespace pyrl
