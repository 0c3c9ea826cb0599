// Forward and backward passes of one or more multilayer perceptrons that share their input.
// Results do not depend on the number of threads.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace pyrl {

// Contiguous rows. An MLP's input is several of these side by side.
struct Columns {
  float* values;
  int64_t width;
};

// The weights are one run: member by member, then layer by layer, each an (inputs + 1) x outputs
// matrix whose last row is the bias. Activations carry a column of ones to match, so a bias needs
// no code of its own.
class Mlp {
 public:
  // `widths` has the input's first and the output's last. All sizes are positive.
  Mlp(std::span<const int64_t> widths, int64_t members, bool tanh, int64_t rows);

  int64_t weight_count() const { return members_ * weights_at_.back(); }
  // Floats that forward() keeps for backward(), and that backward() works in.
  int64_t saved_count() const { return saved_at(layers(), members_ - 1) + kLine; }
  int64_t scratch_count() const { return members_ * blocks_at_.back() + kLine; }
  int64_t rows() const { return rows_; }
  int64_t inputs() const { return widths_.front(); }
  int64_t output_count() const { return members_ * rows_ * widths_.back(); }
  double multiplications() const { return double(rows_) * double(weight_count()); }

  // `out` is members x rows x outputs.
  void forward(const float* weights, std::span<const Columns> inputs, float* saved, float* out,
               int threads) const;
  // Gradients whose pointer is null are not computed.
  void backward(const float* weights, const float* saved, const float* out_gradient, float* scratch,
                float* weight_gradient, std::span<const Columns> input_gradients,
                int threads) const;

 private:
  static constexpr int64_t kLine = 16;

  size_t layers() const { return widths_.size() - 1; }
  // Whole cache lines, and never a power of two, which would crowd rows into a few cache sets.
  int64_t stride(size_t layer) const { return (widths_[layer] / kLine + 1) * kLine; }
  // Where a layer's input is saved. The first layer's is shared by the members.
  int64_t saved_at(size_t layer, int64_t member) const {
    return blocks_at_[layer] + (layer ? member * (blocks_at_.back() - blocks_at_[1]) : 0);
  }
  int64_t weights_at(size_t layer, int64_t member) const {
    return member * weights_at_.back() + weights_at_[layer];
  }
  // Calls work(member, share, shares) so that each member has every share once.
  template <class Work>
  void share_out(int threads, Work work) const;

  std::vector<int64_t> widths_;
  int64_t members_, rows_;
  bool tanh_;
  std::vector<int64_t> weights_at_{0}, blocks_at_{0};  // for each layer, then the total
};

}  // namespace pyrl
