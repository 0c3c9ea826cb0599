#include "core/episodes.h"

#include <algorithm>

namespace pyrl {

// The newest step is left out, since the next one may yet continue it.
void EpisodeIndex::catch_up(Ends& ends, const Storage& storage, int64_t index) {
  const Lane& lane = storage.lane(index);
  const int64_t oldest = lane.issued - lane.size;
  std::vector<int64_t>& steps = ends.steps;
  // Waiting until half are overwritten keeps the cost of erasing constant for each.
  if (!steps.empty() && steps[steps.size() / 2] < oldest)
    steps.erase(steps.begin(), std::ranges::lower_bound(steps, oldest));
  int64_t& step = ends.read_until;
  for (step = std::max(step, oldest); step < lane.issued - 1; ++step) {
    if (!(storage.head(storage.place_of(index, step)).flags & kLinked)) steps.push_back(step);
  }
}

Episode EpisodeIndex::around(const Storage& storage, int64_t index, int64_t step) {
  lanes_.resize(storage.lanes());
  const Lane& lane = storage.lane(index);
  Ends& ends = lanes_[index];
  if (ends.read_until < lane.issued - 1) catch_up(ends, storage, index);

  // A binary search without branches, which random steps would mispredict half the time.
  const int64_t *const begin = ends.steps.data(), *found = begin;
  size_t left = ends.steps.size();
  for (; left > 1; left -= left / 2) found += (found[left / 2 - 1] < step) * (left / 2);
  found += left == 1 && *found < step;

  const int64_t oldest = lane.issued - lane.size;
  return {found == begin ? oldest : std::max(oldest, found[-1] + 1),
          found == begin + ends.steps.size() ? lane.issued - 1 : *found};
}

}  // namespace pyrl
