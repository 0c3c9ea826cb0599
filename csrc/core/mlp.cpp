#include "core/mlp.h"

#include <algorithm>
#include <numeric>

#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {
namespace {

constexpr double kMultiplicationsPerThread = 2e6;

template <class Float>
Float* at_next_line(Float* values) {
  return values + (-reinterpret_cast<uintptr_t>(values) % 64) / sizeof(float);
}

struct Part {
  Part(int64_t count, int64_t share, int64_t shares)
      : first(count * share / shares), count(count * (share + 1) / shares - first) {}
  int64_t first, count;
};

}  // namespace

Mlp::Mlp(std::span<const int64_t> widths, int64_t members, bool tanh, int64_t rows)
    : widths_(widths.begin(), widths.end()), members_(members), rows_(rows), tanh_(tanh) {
  weights_at_.resize(widths.size());
  blocks_at_.resize(widths.size());
  for (size_t layer = 0; layer < layers(); ++layer) {
    weights_at_[layer + 1] = weights_at_[layer] + (widths[layer] + 1) * widths[layer + 1];
    blocks_at_[layer + 1] = blocks_at_[layer] + rows * stride(layer);
  }
}

template <class Work>
void Mlp::share_out(int threads, Work work) const {
  threads =
      int(std::max(1.0, std::min<double>(threads, multiplications() / kMultiplicationsPerThread)));
  const int64_t shares = threads / std::gcd(int64_t{threads}, members_);
  parallel_for(members_ * shares, threads,
               [&](int64_t task) { work(task / shares, task % shares, shares); });
}

void Mlp::forward(const float* weights, std::span<const Columns> inputs, float* saved, float* out,
                  int threads) const {
  saved = at_next_line(saved);
  for (int64_t row = 0; row < rows_; ++row) {
    float* to = saved + row * stride(0);
    for (const auto& [values, width] : inputs) to = std::copy_n(values + row * width, width, to);
    *to = 1;
  }
  share_out(threads, [&](int64_t member, int64_t share, int64_t shares) {
    const Part rows(rows_, share, shares);
    for (size_t layer = 0; layer < layers(); ++layer) {
      const int64_t outputs = widths_[layer + 1];
      Product product{
          {saved + saved_at(layer, member) + rows.first * stride(layer), stride(layer), 1},
          {weights + weights_at(layer, member), outputs, 1},
          nullptr,
          outputs,
          rows.count,
          outputs,
          widths_[layer] + 1};
      if (layer + 1 == layers()) {
        product.c = out + (member * rows_ + rows.first) * outputs;
      } else {
        product.c_row = stride(layer + 1);
        product.c = saved + saved_at(layer + 1, member) + rows.first * product.c_row;
        product.finish = tanh_ ? Finish::kTanh : Finish::kRelu;
        for (int64_t row = 0; row < rows.count; ++row) product.c[row * product.c_row + outputs] = 1;
      }
      kernels().multiply(product);
    }
  });
}

void Mlp::backward(const float* weights, const float* saved, const float* out_gradient,
                   float* scratch, float* weight_gradient, std::span<const Columns> input_gradients,
                   int threads) const {
  saved = at_next_line(saved), scratch = at_next_line(scratch);
  const auto before = [&](size_t layer, int64_t member, int64_t row) {
    return scratch + member * blocks_at_.back() + blocks_at_[layer] + row * stride(layer);
  };
  const auto after = [&](size_t layer, int64_t member, int64_t row) {
    if (layer + 1 < layers()) return Matrix{before(layer + 1, member, row), stride(layer + 1), 1};
    return Matrix{out_gradient + (member * rows_ + row) * widths_.back(), widths_.back(), 1};
  };

  share_out(threads, [&](int64_t member, int64_t share, int64_t shares) {
    const Part rows(rows_, share, shares);
    const auto toward_inputs = [&](size_t layer, int64_t first, int64_t count) {
      const int64_t outputs = widths_[layer + 1];
      return Product{after(layer, member, rows.first),
                     {weights + weights_at(layer, member) + first * outputs, 1, outputs},
                     before(layer, member, rows.first) + first,
                     stride(layer),
                     rows.count,
                     count,
                     outputs};
    };
    for (size_t layer = layers() - 1; layer > 0; --layer) {
      Product product = toward_inputs(layer, 0, widths_[layer]);
      product.finish = tanh_ ? Finish::kTanhSlope : Finish::kReluSlope;
      product.activated = saved + saved_at(layer, member) + rows.first * stride(layer);
      kernels().multiply(product);
    }
    for (int64_t first = 0; const auto& [values, width] : input_gradients) {
      if (values) kernels().multiply(toward_inputs(0, first, width));
      first += width;
    }
  });

  if (weight_gradient) {
    share_out(threads, [&](int64_t member, int64_t share, int64_t shares) {
      for (size_t layer = 0; layer < layers(); ++layer) {
        const Part inputs(widths_[layer] + 1, share, shares);
        const int64_t outputs = widths_[layer + 1];
        kernels().multiply({{saved + saved_at(layer, member) + inputs.first, 1, stride(layer)},
                            after(layer, member, 0),
                            weight_gradient + weights_at(layer, member) + inputs.first * outputs,
                            outputs,
                            inputs.count,
                            outputs,
                            rows_});
      }
    });
  }

  for (int64_t first = 0; const auto& [values, width] : input_gradients) {
    for (int64_t row = 0; values && row < rows_; ++row) {
      float* sum = values + row * width;
      std::copy_n(before(0, 0, row) + first, width, sum);
      for (int64_t member = 1; member < members_; ++member)
        std::transform(sum, sum + width, before(0, member, row) + first, sum, std::plus{});
    }
    first += width;
  }
}

}  // namespace pyrl
