// Transitions whose contents follow from their action, and batches to receive them.
#pragma once

#include <random>
#include <tuple>

#include "core/snapshot.h"

using Bytes = std::vector<std::byte>;

// One inline field, and a stack of four frames of four bytes.
inline const pyrl::Schema kSchema{{{5, 1, true}, {16, 4, false}}, {8}};

// An observation is fixed by one number, and the number after it is the stack shifted by a frame.
inline void put_obs(Bytes (&fields)[2], int64_t number) {
  for (int i = 0; i < 5; ++i) fields[0].push_back(std::byte(number >> (8 * i)));
  for (int i = 0; i < 16; ++i) fields[1].push_back(std::byte((number + i / 4) * 7 + i % 4));
}

// Each step has its observation's number as its action. `numbers` has each lane's current one.
struct RandomSteps {
  RandomSteps(int64_t count, std::vector<int64_t>& numbers, std::mt19937& random) : count(count) {
    const unsigned break_every = random() % 3 ? 20 : 1;
    for (int64_t step = 0; step < count; ++step) {
      for (int64_t& number : numbers) {
        if (random() % break_every == 0) number += 100;
        actions.push_back(number);
        put_obs(obs, number);
        put_obs(next_obs, ++number);
        rewards.push_back(float(random() % 5));
        terminated.push_back(random() % 12 == 0);
        truncated.push_back(random() % 12 == 0);
      }
    }
    fields = {obs[0].data(), obs[1].data(), next_obs[0].data(), next_obs[1].data(),
              reinterpret_cast<const std::byte*>(actions.data())};
  }

  pyrl::Rows rows() const {
    return {&fields[0],     &fields[2],        &fields[4],
            rewards.data(), terminated.data(), truncated.data()};
  }

  int64_t count;
  Bytes obs[2], next_obs[2];
  std::vector<int64_t> actions;
  std::vector<float> rewards;
  std::vector<uint8_t> terminated, truncated;
  std::vector<const std::byte*> fields;
};

struct Batch {
  explicit Batch(size_t count)
      : obs{Bytes(5 * count), Bytes(16 * count)},
        next_obs{obs[0], obs[1]},
        action(count),
        id(count),
        length(count),
        reward(count),
        discount(count),
        weight(count),
        terminated(count) {}

  pyrl::BatchArrays arrays() {
    fields = {obs[0].data(), obs[1].data(), next_obs[0].data(), next_obs[1].data(),
              reinterpret_cast<std::byte*>(action.data())};
    return {&fields[0],        &fields[2],    &fields[4], reward.data(), discount.data(),
            terminated.data(), weight.data(), id.data(),  length.data()};
  }

  auto stored_parts() const {
    return std::tie(obs[0], obs[1], next_obs[0], next_obs[1], action, id, reward, discount,
                    terminated);
  }

  Bytes obs[2], next_obs[2];
  std::vector<int64_t> action, id, length;
  std::vector<float> reward, discount, weight;
  std::vector<uint8_t> terminated;
  std::vector<std::byte*> fields;
};

// The snapshot of a buffer, or of other contents with its options.
inline Bytes saved(const pyrl::Replay& replay, const pyrl::Contents* contents = nullptr) {
  Bytes all;
  pyrl::Snapshot::save(kSchema, replay.options(), contents ? *contents : replay,
                       [&](auto block) { all.insert(all.end(), block.begin(), block.end()); });
  return all;
}

// In short blocks, so that values straddle them.
inline pyrl::Replay loaded(const pyrl::ReplayOptions& options, std::span<const std::byte> rest) {
  const auto read = [&] {
    const auto block = rest.first(std::min<size_t>(rest.size(), 37));
    rest = rest.subspan(block.size());
    return block;
  };
  return pyrl::Snapshot::load(kSchema, options, read, rest.size());
}
