#include "core/host_arrays.h"

#include "bindings/areas.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"

namespace pyrl {
namespace {

// array[indices], or None unless `array` is a plain, contiguous NumPy array of numbers.
py::object take(py::handle array, py::handle indices) {
  if (Py_TYPE(array.ptr()) != py::detail::npy_api::get().PyArray_Type_) return py::none();
  Inputs inputs;
  std::vector<int64_t> shape;
  const auto wanted =
      inputs.take_whole<int64_t>(Inputs::view(indices, "indices"), DType::kInt64, "indices", shape);
  const View view = view_array(array);
  if (view.dtype == DType::kOther || view.shape.empty() || !view.is_contiguous()) return py::none();
  const Shape row = view.shape.subspan(1);
  const int64_t rows = view.shape[0];
  const size_t row_bytes = count_of(row) * size_of(view.dtype);
  const py::array result = new_array(view.dtype, shape, row);
  {
    AllowThreads meanwhile(double(wanted.size()) * double(row_bytes));
    take_rows(view.data, rows, row_bytes, wanted, data_of<std::byte>(result));
  }
  return result;
}

py::array ring_neighbours(py::handle indices, bool forward, py::handle edges, py::handle lengths,
                          py::handle newest, py::handle done) {
  Inputs inputs;
  std::vector<int64_t> shape;
  const auto wanted =
      inputs.take_whole<int64_t>(Inputs::view(indices, "indices"), DType::kInt64, "indices", shape);
  std::vector<int64_t> unused;
  const auto bounds =
      inputs.take_whole<int64_t>(Inputs::view(edges, "edges"), DType::kInt64, "edges", unused);
  const int64_t count = int64_t(bounds.size()) - 1;
  if (count < 1) throw py::value_error("edges: expected at least two");
  const Expected each_ring{DType::kInt64, {&count, 1}};
  const Rings rings{
      bounds, inputs.take_as<int64_t>(lengths, each_ring, "lengths"),
      inputs.take_as<int64_t>(newest, each_ring, "newest"),
      inputs.take_whole<uint8_t>(Inputs::view(done, "done"), DType::kBool, "done", unused)};
  py::array result = new_array(DType::kInt64, shape);
  neighbours(rings, wanted, forward, data_of<int64_t>(result));
  return result;
}

}  // namespace

void bind_host_arrays(py::module_& module) {
  module.def("take", take);
  module.def("ring_neighbours", ring_neighbours);
}

}  // namespace pyrl
