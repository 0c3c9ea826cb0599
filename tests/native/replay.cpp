#include "core/replay.h"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "check.h"
#include "core/sequences.h"
#include "random_steps.h"

using namespace pyrl;

namespace {

void add_steps(Replay& replay, int64_t count, std::vector<int64_t>& numbers, std::mt19937& random) {
  replay.add(RandomSteps(count, numbers, random).rows(), count);
}

Batch sampled(Replay& replay, size_t count) {
  Batch batch(count);
  replay.sample(count, 0.5, batch.arrays());
  return batch;
}

bool is_whole(const Batch& batch) {
  Bytes first[2], last[2];
  for (size_t i = 0; i < batch.action.size(); ++i) {
    put_obs(first, batch.action[i]);
    put_obs(last, batch.action[i] + batch.length[i]);
  }
  return std::ranges::equal(batch.obs, first) && std::ranges::equal(batch.next_obs, last);
}

// The first field serves as both goals, so the second still shows which step a row is.
void check_sequences(Replay& replay, int64_t length, std::mt19937& random) {
  Sequences drawn(replay, 5, length, 0.5);
  const int64_t pairs =
      drawn.choose_goals({GoalChoice(random() % 3), 0.5, 0, 0, 1, bool(random() % 2)});
  Bytes goals[] = {Bytes(5 * pairs), Bytes(5 * pairs)};
  std::byte *const achieved = goals[0].data(), *const desired = goals[1].data();
  drawn.copy_pairs(&achieved, &desired);
  const std::vector<float> rewards(pairs);
  std::vector<uint8_t> reached(pairs), mask(5 * length);
  for (uint8_t& flag : reached) flag = random() % 4 == 0;
  drawn.take_verdicts(rewards.data(), reached.data());
  Batch batch(mask.size());
  drawn.gather(batch.arrays(), mask.data());
  for (size_t row = 0; row < mask.size(); ++row) {
    const int64_t number = batch.action[row / length * length] + row % length;
    CHECK(mask[row] ? batch.action[row] == number && batch.obs[1][16 * row] == std::byte(7 * number)
                    : batch.id[row] == -1);
  }
}

}  // namespace

TEST(random_operations_keep_every_transition_whole) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const int64_t capacities[] = {1, 2, 5, 40, 300};
    ReplayOptions options{1 + seed % 3, capacities[seed % 5], {1 + seed % 4, 1}, seed % 2 == 0, {}};
    if (random() % 2) options.priority = {0.6, 1e-6, true, true};
    if (seed % 7 == 0) options.folder = ".";
    Replay replay(kSchema, options, seed);
    std::vector<int64_t> numbers(options.lanes);
    for (int turn = 0; turn < 40; ++turn) {
      if (random() % 20 == 0) replay.clear();
      if (random() % 10 == 0) replay.end_episodes(nullptr);
      add_steps(replay, random() % 4 ? 1 : random() % (3 * options.lane_capacity), numbers, random);
      if (replay.size() == 0) continue;
      if (random() % 8 == 0) {
        Replay copy = loaded(replay.options(), saved(replay));
        CHECK(saved(copy) == saved(replay) && sampled(copy, 9).id == sampled(replay, 9).id);
        replay = std::move(copy);
      }
      const Batch batch = sampled(replay, 1 + random() % 70);
      CHECK(is_whole(batch));
      check_sequences(replay, 1 + random() % 9, random);
      const std::vector<double> errors(batch.id.size(), double(random() % 9));
      if (options.priority) replay.update_priorities(batch.id.data(), errors.data(), errors.size());
    }
  }
}

TEST(a_damaged_stream_is_refused_or_gives_a_usable_buffer) {
  std::mt19937 random(0);
  Replay replay(kSchema, {2, 6, {3, 1}, true, PriorityRule{}}, 0);
  std::vector<int64_t> numbers(2);
  add_steps(replay, 9, numbers, random);
  const Bytes whole = saved(replay);
  int refused = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    for (int change : {1, 4, 0x80, 0xff}) {
      Bytes damaged = whole;
      damaged[at] ^= std::byte(change);
      try {
        Replay copy = loaded(replay.options(), damaged);
        add_steps(copy, 2, numbers, random);
        CHECK(sampled(copy, 30).id.size() == 30);
      } catch (const std::invalid_argument&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 100);
}
