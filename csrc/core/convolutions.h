// Forward and backward passes of a stack of square convolutions, each followed by a ReLU, as matrix
// products over rows of patches. Results do not depend on the number of threads.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace pyrl {

// Axes are image, row, column and channel, and may lie in any order in memory.
struct Images {
  const std::byte* values;
  bool are_bytes;  // or float32
  float divisor;
  std::array<int64_t, 4> shape, byte_strides;
};

struct Filters {
  const float* weights;  // outputs x side x side x inputs
  const float* bias;
  int64_t outputs, side, stride;
};

class Convolutions {
 public:
  // Each filter must fit the picture that it gets.
  Convolutions(const Images&, std::span<const Filters>, int threads);

  // Floats of one image's output: rows x columns x channels.
  int64_t output_width() const { return layers_.back().output_count(); }
  // Floats that forward() keeps for backward(), and that either works in.
  int64_t saved_count() const { return images() * layers_.back().saved_at; }
  int64_t scratch_count() const { return threads_ * own_floats_ + parts_ * matrix_floats_; }
  double multiplications() const { return multiplications_; }

  void forward(float* saved, float* out, float* scratch) const;
  // `gradients` has each layer's weights and then its bias.
  void backward(const float* saved, const float* out, const float* out_gradient, float* scratch,
                std::span<float* const> gradients) const;

 private:
  struct Layer : Filters {
    int64_t height, width, inputs, out_height, out_width;
    int64_t saved_at;   // its output's place among one image's saved floats
    int64_t matrix_at;  // its place among all layers' weights with their biases

    int64_t depth() const { return side * side * inputs; }
    int64_t positions() const { return out_height * out_width; }
    int64_t input_count() const { return height * width * inputs; }
    int64_t output_count() const { return positions() * outputs; }
    // A patch ends with a 1 for the bias, and is padded as an MLP's rows are.
    int64_t patch_floats() const { return (depth() / 16 + 1) * 16; }
    // Calls visit(offset in the pictures, offset in the patches) for each row of each patch.
    template <class Visit>
    void for_each_run(int64_t first, int64_t count, Visit) const;
    void cut_patches(const float* pictures, int64_t first, int64_t count, float* patches) const;
    // Calls work(first, count) for blocks of the patches of that many images.
    template <class Work>
    void in_blocks(int64_t images, Work) const;
  };
  struct Workspace {
    float *patches, *picture, *above, *below;
  };

  int64_t images() const { return images_.shape[0]; }
  // Calls work(part, first image, count, workspace) for groups of images. A part's come in order.
  template <class Work>
  void share_out(float* scratch, Work) const;
  void read_pictures(int64_t first, int64_t count, float* pictures) const;

  Images images_;
  std::vector<Layer> layers_;
  int64_t group_, parts_, threads_;
  int64_t patch_floats_ = 0, layer_floats_ = 0, own_floats_, matrix_floats_ = 0;
  double multiplications_ = 0;
};

}  // namespace pyrl
