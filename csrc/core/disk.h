// Memory that lives in files.
#pragma once

#include <cstddef>
#include <string>

namespace pyrl {

// Maps a new zeroed file in `folder`. It has no name, so it goes with its mapping, even if the
// process is killed. Its space is taken now, because a write to a mapping can report a full disk
// only by a signal. Throws std::system_error.
void* map_new_file(const std::string& folder, size_t bytes);

// Starts reading a range of such a mapping, and does not wait.
void read_soon(const std::byte* from, size_t bytes);

// Decides whether a batch's reads are announced with read_soon(). That lets the disk serve them
// together, but costs more than the reads themselves while the pages are in memory.
class PageWatch {
 public:
  template <class Announce, class Read>
  void run(Announce announce, Read read) {
    if (batches_to_announce_ > 0) {
      --batches_to_announce_;
      announce();
      return read();
    }
    const long before = reads_waited_for();
    read();
    if (reads_waited_for() > before) batches_to_announce_ = 256;
  }

 private:
  static long reads_waited_for();
  int batches_to_announce_ = 0;
};

}  // namespace pyrl
