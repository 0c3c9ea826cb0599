#include "core/mlp.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/areas.h"
#include "bindings/card.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"
#include "bindings/mlp_layout.h"

namespace pyrl {
namespace {

// (output, what mlp_backward needs), or None if the pass is torch's to do or to refuse.
py::object mlp_forward(const py::tuple& described, py::handle weight_tensor, const py::tuple& given,
                       int threads) {
  const View weights = Inputs::view(weight_tensor, "weights");
  if (!is_host_float32(weights) || !weights.is_contiguous()) return py::none();
  MlpLayout layout(described);
  Inputs inputs;
  std::vector<Columns> parts;
  int64_t rows = 0, width = 0;
  for (const py::handle part : given) {
    const View view = Inputs::view(part, "input");
    if (!is_host_float32(view) || view.shape.size() != 2 || view.count() == 0 ||
        (rows && rows != view.shape[0]))
      return py::none();
    rows = view.shape[0], width += view.shape[1];
    const float* values = inputs.take_as<float>(view, {DType::kFloat32, view.shape}, "input");
    parts.push_back({const_cast<float*>(values), view.shape[1]});
  }
  if (width != layout.widths[0]) return py::none();

  const Mlp mlp = layout.for_rows(rows, weights.count());
  const py::array out = new_array(DType::kFloat32, layout.lead, layout.output);
  const py::array saved = new_floats(mlp.saved_count());
  {
    AllowThreads meanwhile(mlp.multiplications() / 8);
    mlp.forward(typed<float>(weights.data), parts, data_of<float>(saved), data_of<float>(out),
                threads);
  }
  return py::make_tuple(out, saved);
}

// The gradients of the weights and then of each input; None for those not wanted.
py::list mlp_backward(const py::tuple& described, py::handle weight_tensor, py::handle kept,
                      py::handle out_gradient, const std::vector<int64_t>& input_widths,
                      const std::vector<bool>& wanted, int threads) {
  MlpLayout layout(described);
  const View weights = Inputs::view(weight_tensor, "weights"), saved = Inputs::view(kept, "saved");
  const View gradient = Inputs::view(out_gradient, "gradient");
  const int64_t rows = gradient.count() / (count_of(layout.lead) * layout.widths.back());
  const Mlp mlp = layout.for_rows(rows, weights.count());
  int64_t width = 0;
  for (const int64_t each : input_widths)
    width += each < 1 ? 1 << 23 : std::min<int64_t>(each, 1 << 23);
  if (!is_host_float32(weights) || !weights.is_contiguous() || !is_host_float32(saved) ||
      !saved.is_contiguous() || saved.count() != mlp.saved_count() || width != layout.widths[0] ||
      wanted.size() != input_widths.size() + 1)
    throw py::value_error("the MLP has changed since its forward pass");

  Inputs inputs;
  const float* from_above =
      inputs.take_as<float>(gradient, {DType::kFloat32, layout.lead, layout.output}, "gradient");
  py::list results;
  const auto room = [&](Shape shape) -> float* {
    if (!wanted[results.size()]) return results.append(py::none()), nullptr;
    const py::array array = new_array(DType::kFloat32, shape);
    return results.append(array), data_of<float>(array);
  };
  float* weight_gradient = room(weights.shape);
  std::vector<Columns> input_gradients;
  for (const int64_t each : input_widths) {
    const int64_t shape[] = {rows, each};
    input_gradients.push_back({room(shape), each});
  }
  const py::array scratch = new_floats(mlp.scratch_count());
  AllowThreads meanwhile(mlp.multiplications() / 8);
  mlp.backward(typed<float>(weights.data), typed<float>(saved.data), from_above,
               data_of<float>(scratch), weight_gradient, input_gradients, threads);
  return results;
}

}  // namespace

void bind_mlp(py::module_& module) {
  module.def("mlp_forward", mlp_forward);
  module.def("mlp_backward", mlp_backward);
}

}  // namespace pyrl
