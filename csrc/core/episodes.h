#pragma once

#include "core/storage.h"

namespace pyrl {

// The stored steps of one episode, by their numbers in the lane.
struct Episode {
  int64_t first, last;
};

// Finds a step's episode in O(log episodes). A lane is read when it is asked about, from where the
// last reading stopped, so adding a step costs nothing here.
class EpisodeIndex {
 public:
  // `step` must be stored. May throw std::bad_alloc.
  Episode around(const Storage&, int64_t lane, int64_t step);
  // Needed when a stored step's flags change.
  void forget() { lanes_.clear(); }

 private:
  struct Ends {
    std::vector<int64_t> steps;  // those that the following step does not continue, rising
    int64_t read_until = 0;
  };
  static void catch_up(Ends&, const Storage&, int64_t lane);

  std::vector<Ends> lanes_;
};

}  // namespace pyrl
