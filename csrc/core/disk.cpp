#include "core/disk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <system_error>

#include "core/text.h"

namespace pyrl {

// Returns an errno, or 0.
static int take_space(int file, size_t bytes) {
  // A request that cannot be met would fill the disk, for every program, before it failed.
  struct statvfs disk;
  if (fstatvfs(file, &disk) == 0 && disk.f_blocks > 0 && bytes / disk.f_frsize > disk.f_bfree)
    return ENOSPC;
#ifdef __APPLE__
  fstore_t request{F_ALLOCATEALL, F_PEOFPOSMODE, 0, off_t(bytes), 0};
  return fcntl(file, F_PREALLOCATE, &request) == 0 && ftruncate(file, off_t(bytes)) == 0 ? 0
                                                                                         : errno;
#else
  int error;
  do error = posix_fallocate(file, 0, off_t(bytes));
  while (error == EINTR);
  return error;
#endif
}

void* map_new_file(const std::string& folder, size_t bytes) {
  std::string name = folder + "/.pyrl-XXXXXX";
  void* memory = MAP_FAILED;
  const int file = mkostemp(name.data(), O_CLOEXEC);
  int error = errno;
  if (file >= 0) {
    unlink(name.c_str());
    if ((error = take_space(file, bytes)) == 0) {
      memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
      error = errno;
    }
    close(file);
  }
  if (memory != MAP_FAILED) return memory;
  throw std::system_error(error, std::generic_category(),
                          text("directory: cannot take ", bytes, " more bytes in ", folder));
}

void read_soon(const std::byte* from, size_t bytes) {
  static const auto page = uintptr_t(sysconf(_SC_PAGESIZE));
  const uintptr_t into_page = reinterpret_cast<uintptr_t>(from) % page;
  madvise(const_cast<std::byte*>(from - into_page), into_page + bytes, MADV_WILLNEED);
}

long PageWatch::reads_waited_for() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

}  // namespace pyrl
