// Each CUDA kernel's source, emulated, against the CPU core.
#include <random>
#include <utility>

#include "../check.h"
#include "../random_steps.h"
#include "core/card_image.h"
#include "core/knn.h"
#include "core/updates.h"
#include "cuda/launch.cuh"
#include "kernels/dispatch.h"

using namespace pyrl;

namespace {

const CudaKernels cuda = all_kernels();
std::mt19937 generator;

template <class T>
std::vector<T> random_values(size_t count, unsigned below) {
  std::vector<T> values(count);
  for (T& value : values) value = T(generator() % below);
  return values;
}

bool near(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(
      a, b, [](float x, float y) { return std::abs(x - y) <= 1e-5 * (1 + std::abs(y)); });
}

// A buffer on the emulated card, beside one on the host that is given the same calls.
struct Twins {
  Twins(const ReplayOptions& options, uint64_t seed)
      : host(kSchema, options, seed),
        card(plan_card_replay(kSchema, options)),
        numbers(options.lanes) {
    upload();
  }

  void upload() {
    memory = Block(card.bytes, 1);
    CardImage(card, card.memory = memory.data()).fill_from(host);
  }

  void add_to_card(const RandomSteps& steps) {
    const Rows rows = steps.rows();
    std::vector<int64_t> scratch(2 * steps.rewards.size());
    CardArrays in = card_arrays(card, rows);
    in.truncated = const_cast<uint8_t*>(rows.truncated);
    cuda.add({}, card, in, steps.count, nullptr, scratch.data());
  }

  Batch sample_card(size_t count) {
    Batch batch(count);
    const BatchArrays arrays = batch.arrays();
    CardArrays out = card_arrays(card, arrays);
    out.discount = arrays.discount, out.weight = arrays.weight, out.id = arrays.id;
    cuda.sample({}, card, out, count, 0.5);
    return batch;
  }

  bool agree() const {
    const CardImage image(card, card.memory);
    return saved(host, &image) == saved(host) && int64_t(state_of(card).size) == host.size();
  }

  Replay host;
  CardReplay card;
  Block memory;
  std::vector<int64_t> numbers;
};

}  // namespace

TEST(the_card_follows_the_host_through_random_calls) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const int64_t capacities[] = {1, 2, 5, 40, 90};
    ReplayOptions options{
        1 + seed % 3, capacities[seed % 5], {1 + seed % 4, 0.5}, seed % 2 == 0, {}};
    if (seed % 4 < 2 || seed > 15) options.priority = {1, 0.5, seed % 3 == 0, seed % 8 < 4};
    Twins twins(options, seed);
    Replay& host = twins.host;
    for (int turn = 0; turn < 12; ++turn) {
      if (generator() % 12 == 0) host.clear(), cuda.clear({}, twins.card);
      if (generator() % 6 == 0) twins.upload();
      if (generator() % 6 == 0) {
        const auto mask = random_values<uint8_t>(options.lanes, 2);
        host.end_episodes(mask.data()), cuda.end_episodes({}, twins.card, mask.data());
      }
      const int64_t count = generator() % 3 ? 1 : 1 + generator() % (2 * options.lane_capacity);
      const RandomSteps steps(count, twins.numbers, generator);
      host.add(steps.rows(), count), twins.add_to_card(steps);
      CHECK(twins.agree());
      if (host.size() == 0) continue;

      Batch drawn = twins.sample_card(1 + generator() % 70);
      Batch expected(drawn.id.size());
      if (options.priority || host.size() == host.storage().longest_lane() * options.lanes) {
        host.sample(drawn.id.size(), 0.5, expected.arrays());
        CHECK(near(drawn.weight, expected.weight));
      } else {
        // The two repeat a draw in different ways, so the host gathers where the card drew.
        std::vector<Place> places;
        for (const int64_t id : drawn.id) {
          const Lane& lane = host.storage().lane(id % options.lanes);
          places.push_back(
              {id % options.lanes, position_of(lane, id / options.lanes, options.lane_capacity)});
        }
        host.gather(places, expected.arrays(), {});
        state_of(twins.card).generator = static_cast<const Contents&>(host).generator();
      }
      CHECK(drawn.stored_parts() == expected.stored_parts());
      if (!options.priority) continue;
      drawn.id.back() =
          drawn.id.front() % options.lanes;  // the lane's first step, perhaps long gone
      const auto errors = random_values<double>(drawn.id.size(), 9);
      host.update_priorities(drawn.id.data(), errors.data(), errors.size());
      cuda.update_priorities({}, twins.card, drawn.id.data(), errors.data(), true, errors.size(),
                             nullptr);
      CHECK(twins.agree() && state_of(twins.card).first_refusal == Refusal::kNone);
    }
  }
}

TEST(a_call_that_the_card_refuses_changes_nothing) {
  Twins twins({2, 9, {2, 1}, false, PriorityRule{1}}, 0);
  const auto refused_for = [&](Refusal reason) {
    return std::exchange(state_of(twins.card).first_refusal, Refusal::kNone) == reason &&
           twins.agree();
  };
  CHECK(twins.sample_card(3).id == std::vector<int64_t>(3, -1) &&
        refused_for(Refusal::kNothingToDraw));

  RandomSteps steps(3, twins.numbers, generator);
  steps.rewards.back() = NAN;
  twins.add_to_card(steps);
  CHECK(refused_for(Refusal::kRewardNotFinite));
  steps.rewards.back() = 1;
  twins.host.add(steps.rows(), 3), twins.add_to_card(steps);

  const auto update = [&](int64_t id, double error, uint8_t misfit) {
    const int64_t ids[] = {0, id};
    const double errors[] = {5, error};
    cuda.update_priorities({}, twins.card, ids, errors, true, 2, &misfit);
  };
  CHECK((update(6, 1, 0), refused_for(Refusal::kIdNeverIssued)));
  CHECK((update(-3, 1, 0), refused_for(Refusal::kIdNeverIssued)));
  CHECK((update(1, NAN, 0), refused_for(Refusal::kErrorNotFinite)));
  CHECK((update(1, 1e300, 0), refused_for(Refusal::kPriorityTooLarge)));
  CHECK((update(1, 1, 1), refused_for(Refusal::kValueDoesNotFit)));
}

TEST(returns_agree_on_narrow_and_wide_rollouts) {
  for (const auto& [steps, columns] : {std::pair(1, 1), {37, 5}, {2100, 2}, {11, 2049}}) {
    const size_t count = steps * columns;
    const auto numbers = random_values<float>(3 * count, 9);
    auto flags = random_values<uint8_t>(2 * count, 200);
    for (uint8_t& flag : flags) flag = flag < 3;
    const Rollout<float> in{
        steps,     columns,      &numbers[0], &numbers[count], &numbers[2 * count],
        &flags[0], &flags[count]};
    std::vector<float> ours(3 * count), theirs(3 * count);
    std::vector<double> carry(columns);
    cuda.returns32.gae({}, in, 0.99, 0.95, &ours[0], &ours[count]);
    cuda.returns32.n_step({}, in, 4, 0.9, &ours[2 * count]);
    kernels().returns32.gae(in, 0.99, 0.95, carry.data(), &theirs[0], &theirs[count]);
    kernels().returns32.n_step(in, 4, 0.9, &theirs[2 * count]);
    CHECK(near(ours, theirs));
  }
}

TEST(updates_agree_over_more_tensors_than_one_launch_takes) {
  constexpr int64_t kPart = 10'000;
  for (const double max_norm : {HUGE_VAL, 10.0}) {
    std::vector<float> ours = random_values<float>(5 * kPart, 9), theirs = ours;
    for (std::vector<float>* values : {&ours, &theirs}) {
      std::vector<AdamSpan> steps;
      std::vector<BlendSpan> blends;
      float* at = values->data();
      for (int i = 0; i < 45; ++i) {
        const int64_t count = i == 0 ? 2500 : i == 2 ? 2048 : i == 7 ? 0 : i;
        float* target = i % 3 == 1 ? nullptr : at + 4 * kPart;
        steps.push_back({at,
                         at + kPart,
                         at + 2 * kPart,
                         at + 3 * kPart,
                         target,
                         count,
                         {0.1, 2, 0.1, 0.01, 1, 0.1}});
        blends.push_back({at + kPart, at, nullptr, count,
                          i % 5 == 4 ? BlendKind::kCopyBytes : BlendKind::kFloat32});
        at += count;
      }
      std::vector<double> norms(2 * kNormBlocks);
      if (values == &ours) {
        cuda.adam({}, steps.data(), 45, max_norm, std::isinf(max_norm) ? nullptr : norms.data(),
                  0.25);
        cuda.blend({}, blends.data(), 45, 0.5);
      } else {
        adam(steps, max_norm, 0.25, 1), blend(blends, 0.5, 1);
      }
    }
    CHECK(near(ours, theirs));
  }
}

TEST(searches_agree_also_among_ties_and_keys_that_keep_getting_nearer) {
  struct Case {
    int64_t keys, queries, width, k;
    unsigned levels;  // 0 for a falling line
  };
  for (const Case c : {Case{1, 1, 1, 1, 5},
                       {129, 9, 33, 50, 5},
                       {300, 35, 70, 7, 50},
                       {5000, 1, 2, 512, 2},
                       {4000, 2, 1, 200, 0},
                       {132'000, 1, 1, 50, 4000}}) {
    auto keys = random_values<float>(c.keys * c.width, c.levels + 1);
    for (int64_t i = 0; c.levels == 0 && i < c.keys; ++i) keys[i] = float(c.keys - i);
    const auto queries = random_values<float>(c.queries * c.width, c.levels + 1);
    std::vector<float> distance(c.queries * c.k), expected_distance = distance;
    std::vector<int64_t> slot(c.queries * c.k), expected_slot = slot;
    std::vector<uint32_t> scratch(c.queries * tiles_for(c.keys) * (kKeysPerTile + 1));
    Search search{keys.data(), queries.data(),  c.keys,     c.queries, c.width,
                  c.k,         distance.data(), slot.data()};
    cuda.nearest({}, search, scratch.data());
    search.squared_distance = expected_distance.data(), search.slot = expected_slot.data();
    const TableSearch table{search, nullptr};
    find_nearest({&table, 1}, 1);
    CHECK(distance == expected_distance && slot == expected_slot);
  }
}
