#include "core/convolutions.h"

#include <algorithm>
#include <atomic>

#include "core/bytes.h"
#include "core/thread_pool.h"
#include "kernels/dispatch.h"

namespace pyrl {

// A block of patches, and a group of small pictures, stay in the second-level cache.
constexpr int64_t kBlockFloats = 56'000, kGroupFloats = 64'000;
// Each part sums its own gradient. Their number is fixed, so that the order of additions is.
constexpr int64_t kMostParts = 16;
constexpr double kMultiplicationsPerPart = 4e6;

static int64_t whole_lines(int64_t floats) { return (floats + 15) / 16 * 16; }

Convolutions::Convolutions(const Images& images, std::span<const Filters> filters, int threads)
    : images_(images) {
  int64_t height = images.shape[1], width = images.shape[2], inputs = images.shape[3], saved = 0;
  for (const Filters& own : filters) {
    const Layer& layer =
        layers_.emplace_back(Layer{own, height, width, inputs, (height - own.side) / own.stride + 1,
                                   (width - own.side) / own.stride + 1, saved, matrix_floats_});
    height = layer.out_height, width = layer.out_width, inputs = layer.outputs;
    saved += layer.output_count();
    matrix_floats_ += whole_lines((layer.depth() + 1) * layer.outputs);
    patch_floats_ = std::max({patch_floats_, kBlockFloats, layer.patch_floats()});
    layer_floats_ = std::max(layer_floats_, layer.output_count());
    multiplications_ +=
        double(images.shape[0]) * double(layer.output_count()) * double(layer.depth());
  }
  const int64_t picture = layers_[0].input_count(), count = images.shape[0];
  const int64_t roomy = std::max<int64_t>(1, kGroupFloats / std::max(picture, layer_floats_));
  parts_ = int64_t(std::clamp<double>(multiplications_ / kMultiplicationsPerPart, 1,
                                      double(std::min((count + 1) / 2, kMostParts))));
  group_ = std::min(roomy, (count + parts_ - 1) / parts_);
  threads_ = std::clamp<int64_t>(threads, 1, parts_);
  layer_floats_ = whole_lines(group_ * layer_floats_);
  own_floats_ = whole_lines(patch_floats_ + 2 * layer_floats_ + group_ * picture);
}

template <class Visit>
void Convolutions::Layer::for_each_run(int64_t first, int64_t count, Visit visit) const {
  const int64_t run = side * inputs, line = width * inputs, runs = side, apart = patch_floats();
  int64_t image = first / positions(), y = first % positions() / out_width, x = first % out_width;
  for (int64_t patch = 0; patch < count; ++patch) {
    const int64_t corner = image * input_count() + (y * line + x * inputs) * stride;
    for (int64_t k = 0; k < runs; ++k) visit(corner + k * line, patch * apart + k * run);
    if (++x < out_width) continue;
    x = 0;
    if (++y == out_height) y = 0, ++image;
  }
}

void Convolutions::Layer::cut_patches(const float* pictures, int64_t first, int64_t count,
                                      float* patches) const {
  with_copier(side * inputs * sizeof(float), [&](auto copy) {
    for_each_run(first, count, [&](int64_t from, int64_t to) {
      copy(reinterpret_cast<std::byte*>(patches + to),
           reinterpret_cast<const std::byte*>(pictures + from));
    });
  });
  for (int64_t patch = 0; patch < count; ++patch) patches[patch * patch_floats() + depth()] = 1;
}

template <class Work>
void Convolutions::Layer::in_blocks(int64_t images, Work work) const {
  const int64_t all = images * positions(),
                most = std::max<int64_t>(1, kBlockFloats / patch_floats());
  const int64_t blocks = (all + most - 1) / most, each = (all + blocks - 1) / blocks;
  for (int64_t first = 0; first < all; first += each) work(first, std::min(each, all - first));
}

template <class Work>
void Convolutions::share_out(float* scratch, Work work) const {
  std::atomic<int64_t> next_part = 0;
  parallel_for(threads_, int(threads_), [&](int64_t thread) {
    float* const own = scratch + parts_ * matrix_floats_ + thread * own_floats_;
    float* const layers = own + patch_floats_;
    const Workspace space{own, layers + 2 * layer_floats_, layers, layers + layer_floats_};
    for (int64_t part; (part = next_part++) < parts_;) {
      const int64_t end = images() * (part + 1) / parts_;
      for (int64_t first = images() * part / parts_; first < end; first += group_)
        work(part, first, std::min(group_, end - first), space);
    }
  });
}

// `channels` is 0 if it is not known when compiling. A stack of four frames then vectorises.
template <class Value, int channels>
static void read_line(const Images& images, const std::byte* from, float* __restrict to) {
  const int64_t width = images.shape[2], count = channels ? channels : images.shape[3];
  const int64_t column = channels ? sizeof(Value) : images.byte_strides[2];
  const int64_t channel = images.byte_strides[3];
  const float divisor = images.divisor;
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t c = 0; c < count; ++c)
      to[x * count + c] = float(read_at<Value>(from + x * column + c * channel)) / divisor;
  }
}

void Convolutions::read_pictures(int64_t first, int64_t count, float* pictures) const {
  const auto [image_stride, row_stride, column_stride, _] = images_.byte_strides;
  const bool frames = images_.shape[3] == 4 && column_stride == 1;
  const auto read = !images_.are_bytes ? read_line<float, 0>
                    : frames           ? read_line<uint8_t, 4>
                                       : read_line<uint8_t, 0>;
  for (int64_t image = first; image < first + count; ++image) {
    for (int64_t y = 0; y < images_.shape[1]; ++y, pictures += images_.shape[2] * images_.shape[3])
      read(images_, images_.values + image * image_stride + y * row_stride, pictures);
  }
}

void Convolutions::forward(float* saved, float* out, float* scratch) const {
  for (const Layer& layer : layers_) {
    float* const matrix = scratch + layer.matrix_at;
    kernels().transpose({layer.weights, 1, layer.depth()}, layer.depth(), layer.outputs, matrix);
    std::copy_n(layer.bias, layer.outputs, matrix + layer.depth() * layer.outputs);
  }
  share_out(scratch, [&](int64_t, int64_t image, int64_t count, const Workspace& space) {
    read_pictures(image, count, space.picture);
    const float* input = space.picture;
    for (const Layer& layer : layers_) {
      float* const all = &layer == &layers_.back() ? out : saved + images() * layer.saved_at;
      float* const output = all + image * layer.output_count();
      layer.in_blocks(count, [&](int64_t first, int64_t rows) {
        layer.cut_patches(input, first, rows, space.patches);
        kernels().multiply({{space.patches, layer.patch_floats(), 1},
                            {scratch + layer.matrix_at, layer.outputs, 1},
                            output + first * layer.outputs,
                            layer.outputs,
                            rows,
                            layer.outputs,
                            layer.depth() + 1,
                            Finish::kRelu});
      });
      input = output;
    }
  });
}

static void through_relu(const float* gradient, const float* activated, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    const float value = gradient[i];
    out[i] = activated[i] <= 0 ? 0 : value;
  }
}

void Convolutions::backward(const float* saved, const float* out, const float* out_gradient,
                            float* scratch, std::span<float* const> gradients) const {
  share_out(scratch, [&](int64_t part, int64_t image, int64_t count, Workspace space) {
    const bool part_begins = image == images() * part / parts_;
    through_relu(out_gradient + image * output_width(), out + image * output_width(),
                 count * output_width(), space.above);
    for (size_t index = layers_.size(); index-- > 0; std::swap(space.above, space.below)) {
      const Layer& layer = layers_[index];
      const float* input = space.picture;
      if (index) {
        input = saved + images() * layers_[index - 1].saved_at + image * layer.input_count();
        std::fill_n(space.below, count * layer.input_count(), 0.f);
      } else {
        read_pictures(image, count, space.picture);
      }
      layer.in_blocks(count, [&](int64_t first, int64_t rows) {
        const float* above = space.above + first * layer.outputs;
        const int64_t depth = layer.depth(), run = layer.side * layer.inputs;
        layer.cut_patches(input, first, rows, space.patches);
        kernels().multiply({.a = {above, 1, layer.outputs},
                            .b = {space.patches, layer.patch_floats(), 1},
                            .c = scratch + part * matrix_floats_ + layer.matrix_at,
                            .c_row = depth + 1,
                            .rows = layer.outputs,
                            .columns = depth + 1,
                            .depth = rows,
                            .adds = !part_begins || first > 0});
        if (!index) return;
        kernels().multiply({{above, layer.outputs, 1},
                            {layer.weights, depth, 1},
                            space.patches,
                            layer.patch_floats(),
                            rows,
                            depth,
                            layer.outputs});
        layer.for_each_run(first, rows, [&](int64_t to, int64_t from) {
          float* __restrict sum = space.below + to;
          for (int64_t i = 0; i < run; ++i) sum[i] += space.patches[from + i];
        });
      });
      if (index) through_relu(space.below, input, count * layer.input_count(), space.below);
    }
  });

  parallel_for(int64_t(layers_.size()), int(threads_), [&](int64_t index) {
    const Layer& layer = layers_[index];
    const int64_t depth = layer.depth();
    for (int64_t output = 0; output < layer.outputs; ++output) {
      float* __restrict sum = scratch + layer.matrix_at + output * (depth + 1);
      for (int64_t part = 1; part < parts_; ++part) {
        const float* more = sum + part * matrix_floats_;
        for (int64_t i = 0; i <= depth; ++i) sum[i] += more[i];
      }
      std::copy_n(sum, depth, gradients[2 * index] + output * depth);
      gradients[2 * index + 1][output] = sum[depth];
    }
  });
}

}  // namespace pyrl
