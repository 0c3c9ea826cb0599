// A libFuzzer target for the snapshot reader. The first byte picks the buffer's options, and the
// rest is the stream. Whatever loads must then be usable, and must save and load again.
#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "../check.h"
#include "../random_steps.h"
#include "core/sequences.h"

using namespace pyrl;

static ReplayOptions options_for(uint8_t choice) {
  const int64_t capacities[] = {1, 2, 7, 100};
  ReplayOptions options{1 + choice % 4,
                        capacities[choice / 4 % 4],
                        {choice & 16 ? 3 : 1, 0.9},
                        bool(choice & 32),
                        {}};
  if (choice & 64) options.priority = {0.6, 1e-6, true, bool(choice & 128)};
  return options;
}

static void add_some(Replay& replay, int64_t count) {
  std::mt19937 random(0);
  std::vector<int64_t> numbers(replay.options().lanes);
  replay.add(RandomSteps(count, numbers, random).rows(), count);
}

// Writes a valid stream for each choice into the corpus, which is the first argument.
extern "C" int LLVMFuzzerInitialize(int*, char*** arguments) {
  for (int choice = 0; choice < 256; ++choice) {
    Replay replay(kSchema, options_for(choice), 0);
    add_some(replay, 9);
    const Bytes stream = saved(replay);
    std::ofstream file(std::string((*arguments)[1]) + "/valid-" + std::to_string(choice));
    file.put(char(choice)).write(reinterpret_cast<const char*>(stream.data()), stream.size());
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const ReplayOptions options = options_for(data[0]);
  std::optional<Replay> replay;
  try {
    replay = loaded(options, std::as_bytes(std::span(data + 1, size - 1)));
  } catch (const std::invalid_argument&) {
    return 0;
  }
  const Bytes again = saved(*replay);
  CHECK(saved(loaded(options, again)) == again);
  for (int round = 0; round < 2; ++round, add_some(*replay, 3)) {
    if (replay->size() == 0 || (options.priority && replay->total_priority() == 0)) continue;
    Batch batch(24);
    replay->sample(24, 0.5, batch.arrays());
    uint8_t mask[24];
    Sequences(*replay, 6, 4, 0.5).gather(batch.arrays(), mask);
  }
  return 0;
}
