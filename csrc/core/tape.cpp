#include "core/tape.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/dispatch.h"

namespace pyrl {

static void require(bool condition) {
  if (!condition) throw std::out_of_range("a step does not fit the tape");
}

float* Tape::cells(int64_t at, int64_t rows, int64_t columns) const {
  const int64_t usable = int64_t(cells_.size()) - kMapOverrun;
  require(at >= 0 && at <= usable && rows > 0 && columns > 0 && rows <= (usable - at) / columns);
  return cells_.data() + at;
}

void Tape::expect_source(size_t source, int64_t count) {
  require(source < 1 << 16);
  source_counts_.resize(std::max(source_counts_.size(), source + 1));
  source_counts_[source] = std::max(source_counts_[source], count);
}

void Tape::expect_scratch(int64_t count) {
  scratch_.resize(std::max(scratch_.size(), size_t(count)));
}

void Tape::load(int64_t out, int64_t count, size_t source) {
  float* to = cells(out, count);
  expect_source(source, count);
  steps_.push_back([=](const Call& call) { std::copy_n(call.sources[source], count, to); });
}

void Tape::take(int64_t out, std::span<const int64_t> addresses) {
  float* to = cells(out, int64_t(addresses.size()));
  for (const int64_t at : addresses) cells(at, 1);
  require(cells_.size() <= UINT32_MAX);
  steps_.push_back(
      [to, from = cells_.data(),
       table = std::vector<uint32_t>(addresses.begin(), addresses.end())](const Call&) {
        std::ranges::transform(table, to, [from](uint32_t at) { return from[at]; });
      });
}

void Tape::map(int64_t out, int64_t count, Operation operation, std::span<const int64_t> operands) {
  require(!operands.empty());
  const auto operand = [&](size_t i) {
    return cells(operands[std::min(i, operands.size() - 1)], count);
  };
  steps_.push_back([=, a = operand(0), b = operand(1), c = operand(2), to = cells(out, count)](
                       const Call&) { kernels().map(operation, a, b, c, to, count); });
}

// Calls visit(row, pick, place) for each pick, with a place of -1 if it is out of range.
template <class Visit>
static void for_each_pick(const Tape::Picks& p, const float* index, Visit visit) {
  for (int64_t row = 0, pick = 0; row < p.rows; ++row) {
    for (const int64_t end = pick + p.picks; pick < end; ++pick) {
      const bool fits = index[pick] >= 0 && double(index[pick]) < double(p.length);
      visit(row * p.length, pick, fits ? int64_t(index[pick]) : -1);
    }
  }
}

void Tape::gather(int64_t out, Picks p, int64_t values) {
  steps_.push_back([p, to = cells(out, p.rows, p.picks), from = cells(values, p.rows, p.length),
                    index = cells(p.index, p.rows, p.picks)](const Call&) {
    for_each_pick(p, index, [&](int64_t row, int64_t pick, int64_t place) {
      to[pick] = place < 0 ? NAN : from[row + place];
    });
  });
}

void Tape::scatter_add(int64_t out, Picks p, int64_t values) {
  steps_.push_back([p, to = cells(out, p.rows, p.length), from = cells(values, p.rows, p.picks),
                    index = cells(p.index, p.rows, p.picks)](const Call&) {
    std::fill_n(to, p.rows * p.length, 0.f);
    for_each_pick(p, index, [&](int64_t row, int64_t pick, int64_t place) {
      place < 0 ? to[row] = NAN : to[row + place] += from[pick];
    });
  });
}

void Tape::mlp_forward(int64_t out, const Mlp& mlp, Weights weights, std::span<const Input> inputs,
                       bool kept) {
  const auto pass = std::make_shared<Pass>(Pass{mlp, {}, {}, {}});
  int64_t width = 0;
  for (const Input& input : inputs) {
    pass->inputs.push_back({cells(input.at, mlp.rows(), input.width), input.width});
    width += input.width;
  }
  require(width == mlp.inputs());
  if (weights.in_source) {
    expect_source(size_t(weights.at), mlp.weight_count());
    pass->weights = [weights](const Call& call) { return call.sources[weights.at]; };
  } else {
    pass->weights = [own = cells(weights.at, mlp.weight_count())](const Call&) { return own; };
  }
  if (kept) {
    pass->saved.resize(mlp.saved_count());
    kept_.push_back(pass);
  } else {
    expect_scratch(mlp.saved_count());
  }
  multiplications_ += mlp.multiplications();
  steps_.push_back([=, to = cells(out, mlp.output_count())](const Call& call) {
    pass->mlp.forward(pass->weights(call), pass->inputs, kept ? pass->saved.data() : call.scratch,
                      to, call.threads);
  });
}

void Tape::mlp_backward(size_t forward, int64_t gradient, std::optional<int64_t> weight_gradient,
                        std::span<const std::optional<int64_t>> input_gradients) {
  const auto pass = kept_.at(forward);
  const Mlp& mlp = pass->mlp;
  require(input_gradients.size() == pass->inputs.size());
  std::vector<Columns> to_inputs = pass->inputs;
  for (size_t i = 0; i < to_inputs.size(); ++i) {
    const auto at = input_gradients[i];
    to_inputs[i].values = at ? cells(*at, mlp.rows(), to_inputs[i].width) : nullptr;
  }
  float* to_weights = weight_gradient ? cells(*weight_gradient, mlp.weight_count()) : nullptr;
  expect_scratch(mlp.scratch_count());
  steps_.push_back([=, from = cells(gradient, mlp.output_count())](const Call& call) {
    pass->mlp.backward(pass->weights(call), pass->saved.data(), from, call.scratch, to_weights,
                       to_inputs, call.threads);
  });
}

void Tape::run(std::span<const float* const> sources, int threads) {
  const Call call{sources.data(), scratch_.data(), threads};
  for (const auto& step : steps_) step(call);
}

}  // namespace pyrl
