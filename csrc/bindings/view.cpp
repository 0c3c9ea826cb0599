#include "bindings/view.h"

#include <algorithm>

#include "bindings/dlpack.h"
#include "bindings/recycling.h"

namespace pyrl {

using py::detail::npy_api;

static_assert(sizeof(py::ssize_t) == sizeof(int64_t), "pyrl needs a 64-bit platform");

// NumPy's type numbers, in DType's order.
constexpr int kNumpyTypes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 23, -1, 11, 12};
constexpr size_t kMaxAxes = 32;

const char* name_of(DType type) {
  constexpr const char* names[] = {"bool",     "int8",    "uint8",   "int16",  "uint16",
                                   "int32",    "uint32",  "int64",   "uint64", "float16",
                                   "bfloat16", "float32", "float64", "other"};
  return names[int(type)];
}

static DType dtype_of_descriptor(PyObject* descriptor) {
  const auto* fields = py::detail::array_descriptor_proxy(descriptor);
  if (fields->byteorder == '>') return DType::kOther;
  const int number = fields->type_num;
  if (number <= npy_api::NPY_ULONG_) return DType(number);
  switch (number) {
    case npy_api::NPY_FLOAT_:
      return DType::kFloat32;
    case npy_api::NPY_DOUBLE_:
      return DType::kFloat64;
    case npy_api::NPY_LONGLONG_:
      return DType::kInt64;
    case npy_api::NPY_ULONGLONG_:
      return DType::kUInt64;
    case kNumpyTypes[int(DType::kFloat16)]:
      return DType::kFloat16;
  }
  return DType::kOther;
}

DType dtype_of(const py::dtype& dtype) { return dtype_of_descriptor(dtype.ptr()); }

static DType dtype_of(const dlpack::Tensor& tensor) {
  const int bits = tensor.type_bits;
  const int width = bits == 8 ? 0 : bits == 16 ? 1 : bits == 32 ? 2 : bits == 64 ? 3 : -1;
  if (width < 0 || tensor.type_lanes != 1) return DType::kOther;
  constexpr DType floats[] = {DType::kOther, DType::kFloat16, DType::kFloat32, DType::kFloat64};
  switch (tensor.type_code) {
    case dlpack::kBool:
      return DType::kBool;
    case dlpack::kInt:
      return DType(int(DType::kInt8) + 2 * width);
    case dlpack::kUnsigned:
      return DType(int(DType::kUInt8) + 2 * width);
    case dlpack::kFloat:
      return floats[width];
    case dlpack::kBrainFloat:
      return DType::kBFloat16;
  }
  return DType::kOther;
}

std::string shape_text(Shape shape) {
  std::string result;
  for (int64_t length : shape) result += (result.empty() ? "" : ", ") + std::to_string(length);
  return "(" + result + (shape.size() == 1 ? ",)" : ")");
}

bool View::is_contiguous() const {
  int64_t expected = int64_t(size_of(dtype));
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && byte_stride(axis) != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool is_dense(const View& view) {
  if (view.is_contiguous()) return true;
  int64_t filled = 1;
  for (size_t round = 0; round < view.shape.size(); ++round) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.strides[axis] == filled) filled *= view.shape[axis];
    }
  }
  return filled == view.count();
}

bool same_layout(const View& a, const View& b) {
  if (a.device != b.device || !std::ranges::equal(a.shape, b.shape)) return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool is_array(py::handle value) { return npy_api::get().PyArray_Check_(value.ptr()); }

View view_array(py::handle array) {
  const auto* fields = py::detail::array_proxy(array.ptr());
  return {py::reinterpret_borrow<py::object>(array),
          reinterpret_cast<std::byte*>(fields->data),
          dtype_of_descriptor(fields->descr),
          kHost,
          {reinterpret_cast<const int64_t*>(fields->dimensions), size_t(fields->nd)},
          reinterpret_cast<const int64_t*>(fields->strides),
          1};
}

// Found on first sight of a tensor, under the GIL, and kept for the life of the process.
static PyTypeObject* tensor_type;
static const dlpack::ExchangeApi* exchange_api;

bool is_tensor(py::handle value) {
  if (!tensor_type) {
    const py::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch || !py::hasattr(torch, "Tensor")) return false;
    py::object type = torch.attr("Tensor");
    const py::object table = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
    if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api")) {
      const auto* api = py::capsule(table).get_pointer<dlpack::ExchangeApi>();
      if (api->major_version == 1 && api->describe) exchange_api = api;
    }
    tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  }
  return PyObject_TypeCheck(value.ptr(), tensor_type);
}

View view_tensor(py::handle tensor) {
  py::object owner = py::reinterpret_borrow<py::object>(tensor);
  dlpack::Tensor described;
  if (exchange_api) {
    if (exchange_api->describe(tensor.ptr(), &described) != 0) throw py::error_already_set();
  } else {
    owner = py::module_::import("torch.utils.dlpack").attr("to_dlpack")(tensor.attr("detach")());
    described = *py::capsule(owner).get_pointer<dlpack::Tensor>();
  }
  const DType dtype = dtype_of(described);
  const bool on_host =
      described.device_type == dlpack::kCpu || described.device_type == dlpack::kPinned;
  View view{std::move(owner),
            static_cast<std::byte*>(described.data) + described.byte_offset,
            dtype,
            on_host                                  ? kHost
            : described.device_type == dlpack::kCuda ? described.device_index
                                                     : kOtherDevice,
            {described.shape, size_t(described.ndim)},
            described.strides,
            int64_t(size_of(dtype))};
  if (view.count() > 0 && (!described.data || (!view.strides && !view.shape.empty())))
    throw py::type_error("this kind of tensor has no memory of its own");
  return view;
}

void* current_stream(int device) {
  if (!exchange_api) {
    const py::object stream = py::module_::import("torch.cuda").attr("current_stream")(device);
    return reinterpret_cast<void*>(stream.attr("cuda_stream").cast<uintptr_t>());
  }
  void* stream;
  if (exchange_api->current_stream(dlpack::kCuda, device, &stream) != 0)
    throw py::error_already_set();
  return stream;
}

py::array new_array(DType type, Shape lead, Shape shape) {
  if (lead.size() + shape.size() > kMaxAxes) throw py::value_error("an array has too many axes");
  py::ssize_t lengths[kMaxAxes];
  std::ranges::copy(shape, std::ranges::copy(lead, lengths).out);
  double bytes = double(size_of(type));
  for (size_t axis = 0; axis < lead.size() + shape.size(); ++axis) bytes *= double(lengths[axis]);
  if (bytes > 0x1p53) throw std::bad_alloc();
  Recycled large = bytes >= kRecycledFrom ? recycled_memory(size_t(bytes)) : Recycled{};

  const npy_api& api = npy_api::get();
  PyObject* array = api.PyArray_NewFromDescr_(
      api.PyArray_Type_, api.PyArray_DescrFromType_(kNumpyTypes[int(type)]),
      int(lead.size() + shape.size()), lengths, nullptr, large.memory,
      large.memory ? npy_api::NPY_ARRAY_WRITEABLE_ : 0, nullptr);
  if (!array) throw py::error_already_set();
  if (large.memory) api.PyArray_SetBaseObject_(array, large.owner.release().ptr());
  return py::reinterpret_steal<py::array>(array);
}

}  // namespace pyrl
