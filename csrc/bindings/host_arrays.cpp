#include "core/host_arrays.h"

#include <bit>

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

// NumPy's bitgen_t.
struct BitGenerator {
  void* state;
  uint64_t (*next64)(void*);
  uint32_t (*next32)(void*);
};

// What RandomState.randint(0, bounds, count) draws, a stream that NumPy has frozen. The caller
// holds the generator's lock. There is one bound for all, or one for each.
py::array legacy_draws(py::handle capsule, py::handle bounds, int64_t count) {
  const auto* bits =
      static_cast<BitGenerator*>(PyCapsule_GetPointer(capsule.ptr(), "BitGenerator"));
  if (!bits) throw py::error_already_set();
  Inputs inputs;
  const bool shared = PyLong_Check(bounds.ptr());
  const int64_t* bound =
      inputs.take_as<int64_t>(bounds, {DType::kInt64, {&count, !shared}}, "bounds");
  py::array result = new_array(DType::kInt64, {&count, 1});
  for (int64_t i = 0; i < count; ++i, bound += !shared) {
    if (*bound < 1) throw py::value_error("bounds: expected at least 1");
    const uint64_t most = *bound - 1, mask = std::bit_ceil(most + 1) - 1;
    uint64_t value = 0;
    while (most && (value = mask & (most >> 32 ? bits->next64(bits->state)
                                               : bits->next32(bits->state))) > most) {
    }
    data_of<int64_t>(result)[i] = int64_t(value);
  }
  return result;
}

}  // namespace

void bind_host_arrays(py::module_& module) {
  module.def("legacy_draws", legacy_draws);
  module.def("take", take);
  module.def("ring_neighbours", ring_neighbours);
}

}  // namespace pyrl
