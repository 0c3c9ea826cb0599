#include "core/replay.h"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "check.h"
#include "core/card_image.h"
#include "core/snapshot.h"

using namespace pyrl;

namespace {

using Bytes = std::vector<std::byte>;

// One inline field, and a stack of four frames of three bytes.
const Schema kSchema{{{5, 1, true}, {12, 3, false}}, {8}};

// An observation is fixed by one number, and the number after it is the stack shifted by a frame.
void put_obs(Bytes (&fields)[2], int64_t number) {
  for (int i = 0; i < 5; ++i) fields[0].push_back(std::byte(number >> (8 * i)));
  for (int i = 0; i < 12; ++i) fields[1].push_back(std::byte((number + i / 3) * 7 + i % 3));
}

// Every step pays 1 and has its observation's number as its action.
void add_steps(Replay& replay, int64_t steps, std::vector<int64_t>& numbers, std::mt19937& random) {
  Bytes obs[2], next_obs[2];
  std::vector<int64_t> actions;
  std::vector<uint8_t> ended;
  const unsigned break_every = random() % 2 ? 20 : 1;
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t& number : numbers) {
      if (random() % break_every == 0) number += 100;
      actions.push_back(number);
      put_obs(obs, number);
      put_obs(next_obs, ++number);
      ended.push_back(random() % 8 == 0);
    }
  }
  const std::vector<float> rewards(ended.size(), 1);
  const std::byte *before[] = {obs[0].data(), obs[1].data()},
                  *after[] = {next_obs[0].data(), next_obs[1].data()},
                  *payload[] = {reinterpret_cast<const std::byte*>(actions.data())};
  replay.add({before, after, payload, rewards.data(), ended.data(), ended.data()}, steps);
}

struct Batch {
  Batch(Replay& replay, size_t count)
      : obs{Bytes(5 * count), Bytes(12 * count)},
        next_obs{obs[0], obs[1]},
        action(count),
        id(count),
        length(count) {
    std::vector<float> reward(count), discount(count), weight(count);
    std::vector<uint8_t> terminated(count);
    std::byte *before[] = {obs[0].data(), obs[1].data()},
              *after[] = {next_obs[0].data(), next_obs[1].data()},
              *payload[] = {reinterpret_cast<std::byte*>(action.data())};
    replay.sample(count, 0.5,
                  {before, after, payload, reward.data(), discount.data(), terminated.data(),
                   weight.data(), id.data(), length.data()});
  }

  void check() const {
    Bytes first[2], last[2];
    for (size_t i = 0; i < action.size(); ++i) {
      put_obs(first, action[i]);
      put_obs(last, action[i] + length[i]);
    }
    CHECK(std::ranges::equal(obs, first) && std::ranges::equal(next_obs, last));
  }

  Bytes obs[2], next_obs[2];
  std::vector<int64_t> action, id, length;
};

Bytes saved(const Replay& replay, const Contents* contents = nullptr) {
  Bytes all;
  Snapshot::save(kSchema, replay.options(), contents ? *contents : replay,
                 [&](auto block) { all.insert(all.end(), block.begin(), block.end()); });
  return all;
}

Replay loaded(const Replay& like, std::span<const std::byte> rest) {
  const auto read = [&] {
    const auto block = rest.first(std::min<size_t>(rest.size(), 37));
    rest = rest.subspan(block.size());
    return block;
  };
  return Snapshot::load(kSchema, like.options(), read, rest.size());
}

}  // namespace

TEST(random_operations_keep_every_transition_whole) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const int64_t capacities[] = {1, 2, 5, 40, 300};
    ReplayOptions options{1 + seed % 3, capacities[seed % 5], {1 + seed % 4, 1}, seed % 2 == 0, {}};
    if (random() % 2) options.priority = {0.6, 1e-6, true, true};
    Replay replay(kSchema, options, seed);
    std::vector<int64_t> numbers(options.lanes);
    for (int turn = 0; turn < 40; ++turn) {
      if (random() % 20 == 0) replay.clear();
      if (random() % 10 == 0) replay.end_episodes(nullptr);
      add_steps(replay, random() % 4 ? 1 : random() % (3 * options.lane_capacity), numbers, random);
      if (replay.size() == 0) continue;
      if (random() % 8 == 0) {
        Replay copy = loaded(replay, saved(replay));
        CHECK(saved(copy) == saved(replay) && Batch(copy, 9).id == Batch(replay, 9).id);
        replay = std::move(copy);

        const CardReplay plan = plan_card_replay(kSchema, options);
        const Block memory(plan.bytes, 1);
        CardImage image(plan, memory.data());
        image.fill_from(replay);
        CHECK(saved(replay, &image) == saved(replay));
      }
      const Batch batch(replay, 1 + random() % 70);
      batch.check();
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
        Replay copy = loaded(replay, damaged);
        add_steps(copy, 2, numbers, random);
        CHECK(Batch(copy, 30).id.size() == 30);
      } catch (const std::invalid_argument&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 100);
}
