#include "core/mlp.h"

#include <cmath>
#include <numeric>
#include <random>

#include "check.h"
#include "core/convolutions.h"
#include "core/tape.h"
#include "kernels/dispatch.h"

using namespace pyrl;

static std::vector<float> random_values(int64_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = float(random() % 2001) / 1000 - 1;
  return values;
}

TEST(a_product_of_any_size_and_layout_is_the_plain_sum) {
  std::mt19937 random(0);
  for (int round = 0; round < 150; ++round) {
    const bool sparse = round >= 60, adds = round % 11 == 0;
    const int64_t rows = 1 + random() % (round % 9 ? 20 : 300),
                  columns = 1 + random() % (sparse ? 300 : 70),
                  depth = 1 + random() % (round % 7 ? (sparse ? 200 : 20) : 600);
    auto a = random_values(rows * depth, random);
    for (float& value : a) value *= !sparse || random() % 4 == 0;
    const auto b = random_values(depth * columns, random),
               activated = random_values(rows * columns, random);
    const Matrix left = round % 2 ? Matrix{a.data(), depth, 1} : Matrix{a.data(), 1, rows};
    const Matrix right = round % 3 ? Matrix{b.data(), columns, 1} : Matrix{b.data(), 1, depth};
    std::vector<float> c = activated;
    const auto finish = Finish(round % 5);
    kernels().multiply(
        {left, right, c.data(), columns, rows, columns, depth, finish, activated.data(), adds});
    for (int64_t i = 0; i < rows * columns; ++i) {
      double sum = adds * activated[i];
      for (int64_t k = 0; k < depth; ++k)
        sum += a[i / columns * left.row + k * left.column] *
               b[k * right.row + i % columns * right.column];
      const double y = activated[i];
      const double expected[] = {sum, std::max(sum, 0.0), std::tanh(sum), y > 0 ? sum : 0,
                                 sum * (1 - y * y)};
      CHECK(std::abs(c[i] - expected[round % 5]) < 1e-4);
    }
  }
}

TEST(a_taped_gradient_is_the_slope_of_the_output) {
  std::mt19937 random(0);
  const int64_t widths[] = {3, 17, 2};
  const Mlp mlp(widths, 2, true, 5);
  auto weights = random_values(mlp.weight_count(), random);
  auto cells = random_values(64 + mlp.weight_count() + kMapOverrun, random);
  Tape tape(cells);
  const Tape::Input input[] = {{0, 3}};
  const std::optional<int64_t> unwanted[] = {std::nullopt};
  tape.mlp_forward(40, mlp, {true, 0}, input, true);
  tape.mlp_backward(0, 16, 64, unwanted);
  const auto weighted_output = [&] {
    const float* source = weights.data();
    tape.run({&source, 1}, 2);
    double sum = 0;
    for (int i = 0; i < 20; ++i) sum += cells[16 + i] * cells[40 + i];
    return sum;
  };
  for (size_t i = 0; i < weights.size(); i += 7) {
    const double before = weighted_output(), slope = cells[64 + i];
    weights[i] += 1e-3f;
    CHECK(std::abs((weighted_output() - before) / 1e-3 - slope) < 0.02);
  }
}

TEST(a_convolutions_gradient_is_the_slope_of_its_output) {
  std::mt19937 random(0);
  const auto pictures = random_values(5 * 40 * 37 * 3, random);
  const Images images{reinterpret_cast<const std::byte*>(pictures.data()),
                      false,
                      1,
                      {5, 40, 37, 3},
                      {40 * 37 * 12, 37 * 12, 12, 4}};
  std::vector<float> parameters[] = {random_values(7 * 25 * 3, random), std::vector<float>(7, 30),
                                     random_values(50 * 9 * 7, random), random_values(50, random)};
  const Filters filters[] = {{parameters[0].data(), parameters[1].data(), 7, 5, 2},
                             {parameters[2].data(), parameters[3].data(), 50, 3, 1}};
  const Convolutions stack(images, filters, 2);
  std::vector<float> saved(stack.saved_count()), out(5 * stack.output_width()),
      scratch(stack.scratch_count());
  const auto total = [&] {
    stack.forward(saved.data(), out.data(), scratch.data());
    return std::accumulate(out.begin(), out.end(), 0.0);
  };
  total();
  std::vector<float> slopes[] = {parameters[0], parameters[1], parameters[2], parameters[3]};
  float* const gradients[] = {slopes[0].data(), slopes[1].data(), slopes[2].data(),
                              slopes[3].data()};
  stack.backward(saved.data(), out.data(), std::vector<float>(out.size(), 1).data(), scratch.data(),
                 gradients);
  for (int p = 0; p < 4; ++p) {
    parameters[p][3] -= 0.01f;
    const double below = total();
    parameters[p][3] += 0.02f;
    CHECK(std::abs((total() - below) / 0.02 - slopes[p][3]) < 0.01 * std::abs(slopes[p][3]) + 3);
    parameters[p][3] -= 0.01f;
  }
}

TEST(exp_and_tanh_are_within_rounding) {
  std::vector<float> x(2000 + kMapOverrun), y(x.size());
  for (int i = 0; i < 2000; ++i) x[i] = float(std::pow((i - 1000) / 1000.0, 5) * 86);
  for (const Operation operation : {Operation::kExp, Operation::kTanh}) {
    kernels().map(operation, x.data(), x.data(), x.data(), y.data(), 2000);
    for (int i = 0; i < 2000; ++i) {
      const double exact =
          operation == Operation::kExp ? std::exp(double(x[i])) : std::tanh(double(x[i]));
      CHECK(std::abs(y[i] - exact) <= 4e-7 * std::abs(exact));
    }
  }
}
