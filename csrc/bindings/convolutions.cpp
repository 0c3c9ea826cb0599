#include "core/convolutions.h"

#include <pybind11/stl.h>

#include "bindings/areas.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"

namespace pyrl {
namespace {

// Each layer's weight, as torch.nn.Conv2d holds it, its bias and its stride.
using GivenLayers = std::vector<std::tuple<py::object, py::object, int64_t>>;

// With channels last in memory.
bool is_filter_bank(const View& weight, const View& bias, int64_t inputs) {
  if (!is_host_float32(weight) || !is_host_float32(bias) || weight.shape.size() != 4 ||
      weight.count() == 0 || weight.shape[1] != inputs || weight.shape[2] != weight.shape[3] ||
      bias.count() != weight.shape[0] || !bias.is_contiguous())
    return false;
  int64_t expected = sizeof(float);
  for (const size_t axis : {1, 3, 2, 0}) {
    if (weight.shape[axis] > 1 && weight.byte_stride(axis) != expected) return false;
    expected *= weight.shape[axis];
  }
  return true;
}

// Empty if the pass is torch's to do or to refuse. It is valid while its arguments are.
std::optional<Convolutions> plan_convolutions(const View& pictures, float divisor,
                                              const GivenLayers& layers, int threads) {
  const bool are_bytes = pictures.dtype == DType::kUInt8;
  if (pictures.device != kHost || !(are_bytes || pictures.dtype == DType::kFloat32) ||
      pictures.shape.size() != 4 || pictures.count() == 0 || layers.empty())
    return {};
  Images images{pictures.data, are_bytes, divisor, {}, {}};
  for (size_t axis = 0; axis < 4; ++axis)
    images.shape[axis] = pictures.shape[axis],
    images.byte_strides[axis] = pictures.byte_stride(axis);
  auto [count, height, width, inputs] = images.shape;
  std::vector<Filters> filters;
  for (const auto& [weight_tensor, bias_tensor, stride] : layers) {
    const View weight = Inputs::view(weight_tensor, "weight"),
               bias = Inputs::view(bias_tensor, "bias");
    if (!is_filter_bank(weight, bias, inputs) || stride < 1 ||
        weight.shape[2] > std::min(height, width))
      return {};
    // The bound keeps every count within 64 bits.
    if (double(count) * double(height) * double(width) * double(inputs + weight.shape[0]) > 1e15)
      return {};
    const int64_t side = weight.shape[2];
    filters.push_back(
        {typed<float>(weight.data), typed<float>(bias.data), weight.shape[0], side, stride});
    height = (height - side) / stride + 1, width = (width - side) / stride + 1,
    inputs = weight.shape[0];
  }
  return Convolutions(images, filters, threads);
}

// (output, what convolve_backward needs), or None.
py::object convolve(py::handle given, float divisor, const GivenLayers& layers, int threads) {
  const View pictures = Inputs::view(given, "obs");
  const auto plan = plan_convolutions(pictures, divisor, layers, threads);
  if (!plan) return py::none();
  const int64_t shape[] = {pictures.shape[0], plan->output_width()};
  const py::array out = new_array(DType::kFloat32, shape);
  const py::array saved = new_floats(plan->saved_count()),
                  scratch = new_floats(plan->scratch_count());
  {
    AllowThreads meanwhile(plan->multiplications() / 8);
    plan->forward(data_of<float>(saved), data_of<float>(out), data_of<float>(scratch));
  }
  return py::make_tuple(out, saved);
}

// Each layer's two gradients. A weight's has the shape (outputs, side, side, inputs).
py::list convolve_backward(py::handle given, float divisor, const GivenLayers& layers,
                           py::handle kept, py::handle output, py::handle out_gradient,
                           int threads) {
  const View pictures = Inputs::view(given, "obs");
  const auto plan = plan_convolutions(pictures, divisor, layers, threads);
  if (!plan) throw py::value_error("the convolutions have changed since their forward pass");
  Inputs inputs;
  const int64_t shape[] = {pictures.shape[0], plan->output_width()},
                saved_count = plan->saved_count();
  const float* saved = inputs.take_as<float>(kept, {DType::kFloat32, {&saved_count, 1}}, "saved");
  const float* out = inputs.take_as<float>(output, {DType::kFloat32, shape}, "output");
  const float* above = inputs.take_as<float>(out_gradient, {DType::kFloat32, shape}, "gradient");
  py::list results;
  std::vector<float*> gradients;
  for (const auto& layer : layers) {
    const View weight = Inputs::view(std::get<0>(layer), "weight");
    const int64_t bank[] = {weight.shape[0], weight.shape[2], weight.shape[3], weight.shape[1]};
    for (const Shape own : {Shape(bank), Shape(bank, 1)}) {
      const py::array array = new_array(DType::kFloat32, own);
      results.append(array), gradients.push_back(data_of<float>(array));
    }
  }
  const py::array scratch = new_floats(plan->scratch_count());
  AllowThreads meanwhile(plan->multiplications() / 8);
  plan->backward(saved, out, above, data_of<float>(scratch), gradients);
  return results;
}

}  // namespace

void bind_convolutions(py::module_& module) {
  module.def("convolve", convolve);
  module.def("convolve_backward", convolve_backward);
}

}  // namespace pyrl
