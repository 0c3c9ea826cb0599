// NumPy arrays and torch tensors, described in one way.
#pragma once

#include <pybind11/numpy.h>

#include <span>
#include <string>

namespace pyrl {

namespace py = pybind11;

enum class DType : uint8_t {
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kUInt16,
  kInt32,
  kUInt32,
  kInt64,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kOther,
};

inline size_t size_of(DType type) {
  constexpr uint8_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 0};
  return sizes[int(type)];
}
inline bool is_float(DType type) { return type >= DType::kFloat16 && type <= DType::kFloat64; }
const char* name_of(DType);
DType dtype_of(const py::dtype&);

using Shape = std::span<const int64_t>;
std::string shape_text(Shape);

inline int64_t count_of(Shape shape) {
  int64_t count = 1;
  for (int64_t length : shape) count *= length;
  return count;
}

// Values of View::device other than a CUDA device's index.
constexpr int kHost = -1;
constexpr int kOtherDevice = -2;

// Valid during one call only: `.to()` and `share_memory_()` move a tensor's storage.
struct View {
  py::object owner;
  std::byte* data;
  DType dtype;
  int device;
  Shape shape;
  const int64_t* strides;
  int64_t stride_unit;  // in bytes

  int64_t count() const { return count_of(shape); }
  int64_t byte_stride(size_t axis) const { return strides[axis] * stride_unit; }
  bool is_contiguous() const;
};

inline bool is_host_float32(const View& view) {
  return view.device == kHost && view.dtype == DType::kFloat32;
}
// Whether the values fill one run of memory, in any order of axes (channels_last, say).
bool is_dense(const View&);
// Whether the two have one device, shape and order in memory.
bool same_layout(const View&, const View&);

bool is_array(py::handle);
// Never imports torch.
bool is_tensor(py::handle);
View view_array(py::handle array);
// Needs is_tensor(). Throws torch's own error for a sparse or meta tensor.
View view_tensor(py::handle tensor);

// Torch's current stream on a CUDA device. Needs an earlier is_tensor() that found torch.
void* current_stream(int device);

// An uninitialised NumPy array of shape lead + shape.
py::array new_array(DType, Shape lead, Shape shape = {});
inline py::array new_floats(int64_t count) { return new_array(DType::kFloat32, {&count, 1}); }

// The first value of an array that new_array() made.
template <class T>
T* data_of(const py::array& array) {
  return static_cast<T*>(const_cast<void*>(array.data()));
}

}  // namespace pyrl
