#include "bindings/inputs.h"

#include <algorithm>

#include "bindings/cast.h"
#include "core/block.h"
#include "core/text.h"

namespace pyrl {

void Expected::check(Shape shape, const Label& label) const {
  const bool column =
      column_ok && own.empty() && shape.size() == lead.size() + 1 && shape.back() == 1;
  if (shape.size() == lead.size() + own.size() + column &&
      std::equal(lead.begin(), lead.end(), shape.begin()) &&
      std::equal(own.begin(), own.end(), shape.begin() + lead.size()))
    return;
  std::vector<int64_t> whole(lead.begin(), lead.end());
  whole.insert(whole.end(), own.begin(), own.end());
  throw py::value_error(label +
                        text(": expected shape ", shape_text(whole), ", got ", shape_text(shape)));
}

static View view_as_array(py::handle value) {
  PyObject* array =
      py::detail::npy_api::get().PyArray_FromAny_(value.ptr(), nullptr, 0, 0, 0, nullptr);
  if (!array) throw py::error_already_set();
  const auto owned = py::reinterpret_steal<py::array>(array);
  View view = view_array(owned);
  if (view.dtype == DType::kOther && owned.dtype().byteorder() == '>')
    return view_array(owned.attr("astype")(owned.dtype().attr("newbyteorder")()));
  return view;
}

static View view_resolved_tensor(py::handle tensor) {
  // DLPack cannot say that a tensor is a lazily negated view.
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  const auto negated =
      py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(tensor.ptr(), is_neg));
  if (!negated) throw py::error_already_set();
  return negated.ptr() == Py_True ? view_tensor(tensor.attr("resolve_neg")()) : view_tensor(tensor);
}

View Inputs::view(py::handle value, const Label& label) {
  View view;
  try {
    const bool array = is_array(value);
    if (array) view = view_array(value);
    if (!array || view.dtype == DType::kOther)
      view = !array && is_tensor(value) ? view_resolved_tensor(value) : view_as_array(value);
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    const std::string cause = py::str(error.value());
    throw py::value_error(label +
                          ": cannot be read as an array: " + cause.substr(0, cause.find('\n')));
  }
  if (view.dtype == DType::kOther) {
    const py::object kind = py::getattr(value, "dtype", py::type::of(value).attr("__name__"));
    throw py::type_error(label + ": expected real numbers, got " + std::string(py::str(kind)));
  }
  return view;
}

std::byte* Inputs::room_for_bytes(size_t bytes) {
  if (bytes > sizeof small_ - used_) return large_.emplace_back(scratch<std::byte>(bytes)).get();
  std::byte* room = small_ + used_;
  used_ += (bytes + 15) / 16 * 16;
  return room;
}

const std::byte* Inputs::cast(const View& view, DType type, const Label& label) {
  size_t bytes;
  if (__builtin_mul_overflow(size_t(view.count()), size_of(type), &bytes)) throw std::bad_alloc();
  std::byte* out = room_for_bytes(bytes);
  if (const auto misfit = cast_values(view, type, out))
    throw py::value_error(
        label + text(": expected values that ", name_of(type), " can hold, got ", *misfit));
  return out;
}

const std::byte* Inputs::take(View view, const Expected& expected, const Label& label) {
  expected.check(view.shape, label);
  if (view.device != kHost) {
    const py::object tensor = is_tensor(view.owner)
                                  ? view.owner
                                  : py::module_::import("torch").attr("from_dlpack")(view.owner);
    view = view_tensor(tensor.attr("detach")().attr("cpu")());
  }
  const bool aligned = (reinterpret_cast<uintptr_t>(view.data) & (size_of(view.dtype) - 1)) == 0;
  if (view.dtype != expected.dtype || !view.data || !aligned || !view.is_contiguous())
    return cast(view, expected.dtype, label);
  keep(std::move(view.owner));
  return view.data;
}

const std::byte* Inputs::take(py::handle value, const Expected& expected, const Label& label,
                              const void** identity) {
  if (identity) *identity = nullptr;
  const auto take_scalar = [&](auto number, DType type) {
    expected.check({}, label);
    const View scalar{{}, reinterpret_cast<std::byte*>(&number), type, kHost, {}, nullptr, 1};
    return cast(scalar, expected.dtype, label);
  };
  PyObject* object = value.ptr();
  if (PyLong_Check(object)) {
    int overflow;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return take_scalar(number, DType::kInt64);
  } else if (!is_array(value) && PyFloat_Check(object)) {
    return take_scalar(PyFloat_AS_DOUBLE(object), DType::kFloat64);
  }
  View given = view(value, label);
  if (identity && given.count() > 0) {
    if (PyList_Check(object)) *identity = object;
    if (is_array(value) || is_tensor(value)) *identity = given.data;
  }
  return take(std::move(given), expected, label);
}

}  // namespace pyrl
