// A fixed list of steps over one array of float32 cells: a loss and its gradients, as recorded
// from torch. Integers and truth values are held as floats.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/mlp.h"

namespace pyrl {

// Adding a step that reaches outside the cells throws std::out_of_range. Not thread-safe.
class Tape {
 public:
  // Either cells from `at`, or the start of source `at`.
  struct Weights {
    bool in_source;
    int64_t at;
  };
  struct Input {
    int64_t at, width;
  };
  // Row r of `index` holds `picks` places in row r of a matrix of `length` columns.
  struct Picks {
    int64_t rows, picks, length, index;
  };

  explicit Tape(std::span<float> cells) : cells_(cells) {}

  void load(int64_t out, int64_t count, size_t source);
  void take(int64_t out, std::span<const int64_t> addresses);
  void map(int64_t out, int64_t count, Operation, std::span<const int64_t> operands);
  // A place that is out of range gathers NaN, and scatters NaN into its row.
  void gather(int64_t out, Picks, int64_t values);
  // `out` starts from zero.
  void scatter_add(int64_t out, Picks, int64_t values);
  // Passes that are `kept` for a backward one are numbered from 0.
  void mlp_forward(int64_t out, const Mlp&, Weights, std::span<const Input>, bool kept);
  void mlp_backward(size_t forward, int64_t gradient, std::optional<int64_t> weight_gradient,
                    std::span<const std::optional<int64_t>> input_gradients);

  // The number of values that run() reads from the start of each source.
  std::span<const int64_t> source_counts() const { return source_counts_; }
  double multiplications() const { return multiplications_; }
  void run(std::span<const float* const> sources, int threads);

 private:
  struct Call {
    const float* const* sources;
    float* scratch;
    int threads;
  };
  struct Pass {
    Mlp mlp;
    std::function<const float*(const Call&)> weights;
    std::vector<Columns> inputs;
    std::vector<float> saved;
  };

  float* cells(int64_t at, int64_t rows, int64_t columns = 1) const;
  void expect_source(size_t source, int64_t count);
  void expect_scratch(int64_t count);

  std::span<float> cells_;
  std::vector<std::function<void(const Call&)>> steps_;
  std::vector<std::shared_ptr<Pass>> kept_;
  std::vector<int64_t> source_counts_;
  std::vector<float> scratch_;
  double multiplications_ = 0;
};

}  // namespace pyrl
