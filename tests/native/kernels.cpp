// Arrays here have their exact size, so that the address sanitizer sees any overrun in a tail.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "check.h"
#include "core/knn.h"
#include "core/sum_tree.h"
#include "core/updates.h"
#include "kernels/dispatch.h"

using namespace pyrl;

TEST(power_matches_the_c_library) {
  std::mt19937_64 random(1);
  for (double exponent : {0.0, 1e-3, 0.4, 0.6, 1.0, 2.5}) {
    for (int count = 0; count < 100; ++count) {
      std::vector<double> given(count);
      for (double& x : given) x = std::exp(std::uniform_real_distribution(-250.0, 250.0)(random));
      if (count > 2) given[0] = 0, given[count - 1] = 1;
      std::vector<double> raised = given;
      kernels().power(raised.data(), exponent, count);
      for (int i = 0; i < count; ++i) {
        const double expected = std::pow(given[i], exponent);
        CHECK(std::abs(raised[i] - expected) <= 1e-12 * expected);
      }
    }
  }
}

TEST(the_tree_matches_a_running_sum_as_it_grows) {
  std::mt19937_64 random(2);
  SumTree tree(1, true);
  std::vector<double> leaves;
  for (int64_t capacity : {1, 2, 8, 9, 64, 65, 700}) {
    tree.grow(capacity);
    leaves.resize(capacity);
    for (int count = 1; count < 20; ++count) {
      std::vector<int64_t> index(count);
      std::vector<double> value(count), sums(capacity);
      for (int i = 0; i < count; ++i)
        leaves[index[i] = random() % capacity] = value[i] = double(random() % 3 + (i + 1 == count));
      tree.set(index.data(), value.data(), count);
      std::partial_sum(leaves.begin(), leaves.end(), sums.begin());
      CHECK(tree.total() == sums.back());

      for (double& mass : value) mass = double(random() % uint64_t(sums.back()));
      std::vector<double> masses = value;
      tree.find(masses.data(), index.data(), count);
      for (int i = 0; i < count; ++i)
        CHECK(index[i] == std::ranges::upper_bound(sums, value[i]) - sums.begin());
    }
  }
}

template <class T>
void check_returns(const ReturnKernels<T>& run) {
  for (int64_t steps : {1, 2, 17, 33}) {
    for (int64_t columns = 1; columns < 36; ++columns) {
      const std::vector<T> ones(steps * columns, 1), zeros(steps * columns);
      const std::vector<uint8_t> never(steps * columns);
      const Rollout<T> rollout{steps,        columns,      ones.data(), zeros.data(),
                               zeros.data(), never.data(), never.data()};
      std::vector<T> returns = zeros, advantage = zeros, target = zeros;
      std::vector<double> carry(columns);
      run.n_step(rollout, 3, 1, returns.data());
      run.gae(rollout, 1, 1, carry.data(), advantage.data(), target.data());
      for (int64_t i = 0; i < steps * columns; ++i) {
        const T remaining = T(steps - i / columns);
        CHECK(returns[i] == std::min<T>(remaining, 3) && advantage[i] == remaining);
      }
    }
  }
}

TEST(undiscounted_returns_count_the_remaining_steps) {
  check_returns(kernels().returns32);
  check_returns(kernels().returns64);
}

TEST(blending_reaches_every_value_on_any_number_of_threads) {
  for (int64_t count : {1, 7, 8, 15, 16, 17, 31, 33, 63, 65, 200'003}) {
    for (int threads : {1, 2, 4}) {
      std::vector<float> target(count, 0), source(count, 4), master(count);
      std::vector<BFloat16> half(count, BFloat16{0});
      const BlendSpan spans[] = {
          {target.data(), source.data(), nullptr, count, BlendKind::kFloat32},
          {half.data(), source.data(), master.data(), count, BlendKind::kBFloat16FromFloat32}};
      blend(spans, 0.25, threads);
      for (int64_t i = 0; i < count; ++i) CHECK(target[i] == 1 && widen(half[i]) == 1);
    }
  }
}

TEST(observations_are_copied_whole_however_they_overlap) {
  for (size_t bytes : {0, 1, 63, 64, 65, 200, 1100}) {
    for (size_t apart : {size_t{0}, bytes / 3, bytes, bytes + 5}) {
      std::vector<std::byte> stored(bytes + apart + 1), obs(bytes + 1), next_obs(bytes + 1);
      for (size_t i = 0; i < stored.size(); ++i) stored[i] = std::byte(i % 251 + 1);
      const ObservationCopy row{stored.data() + 1, stored.data() + 1 + apart, obs.data() + 1,
                                next_obs.data() + 1};
      kernels().copy_observations(&row, 1, bytes);
      CHECK(std::equal(obs.begin() + 1, obs.end(), stored.begin() + 1));
      CHECK(std::equal(next_obs.begin() + 1, next_obs.end(), stored.begin() + 1 + apart));
    }
  }
}

TEST(a_first_adam_step_has_the_length_of_the_step_size) {
  for (int64_t count : {1, 7, 15, 16, 17, 33, 100'003}) {
    std::vector<float> parameter(count, 3), gradient(count, 2), mean(count), square(count),
        target(count);
    CHECK(kernels().sum_of_squares(gradient.data(), count) == 4.0 * double(count));
    const AdamSpan span{parameter.data(), gradient.data(), mean.data(),       square.data(),
                        target.data(),    count,           {1, 1, 1, 1, 0, 0}};
    adam({&span, 1}, 1, 0.5, 3);
    for (int64_t i = 0; i < count; ++i) CHECK(parameter[i] == 2 && target[i] == 1);
  }
}

TEST(distances_have_the_bits_of_eight_running_sums) {
  for (int64_t width = 1; width < 60; ++width) {
    std::vector<float> keys(7 * width), query(width), found(7);
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = std::sin(float(i));
    for (int64_t d = 0; d < width; ++d) query[d] = std::cos(float(d));
    kernels().squared_distances(query.data(), keys.data(), nullptr, 7, width, found.data());
    for (int64_t row = 0; row < 7; ++row) {
      const auto square = [&](int64_t d) {
        const float apart = keys[row * width + d] - query[d];
        return apart * apart;
      };
      float s[8] = {};
      for (int64_t d = 0; d < width / 8 * 8; ++d) s[d % 8] += square(d);
      float sum = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
      for (int64_t d = width / 8 * 8; d < width; ++d) sum += square(d);
      CHECK(found[row] == sum);
    }
  }
}

TEST(the_search_finds_the_last_keys_of_a_falling_line) {
  for (int64_t width = 1; width < 20; ++width) {
    for (int64_t count : {1, 3, 4, 5, 300, 20'000}) {
      const int64_t k = std::min<int64_t>(count, 5);
      std::vector<float> keys(count * width), queries(3 * width), distance(3 * k);
      std::vector<int64_t> slot(3 * k);
      for (int64_t i = 0; i < count * width; ++i) keys[i] = float(count - 1 - i / width);
      KeyCodes codes;
      codes.rebuild(keys.data(), count / 2 + 1, width);
      codes.update(keys.data(), count, std::vector<int64_t>{0});
      const TableSearch table{
          {keys.data(), queries.data(), count, 3, width, k, distance.data(), slot.data()},
          width % 3 ? &codes : nullptr};
      find_nearest({&table, 1}, 2);
      for (int64_t i = 0; i < 3 * k; ++i)
        CHECK(slot[i] == count - 1 - i % k && distance[i] == float(i % k * (i % k) * width));
    }
  }
}
