#pragma once

#include <string_view>
#include <vector>

#include "bindings/view.h"

namespace pyrl {

// How errors name a value, such as obs['camera'].
struct Label {
  Label(const char* argument, std::string_view path = {}) : argument(argument), path(path) {}
  std::string operator+(std::string_view rest) const {
    return std::string(argument).append(path).append(rest);
  }

  const char* argument;
  std::string_view path;
};

// The shape lead + own. Where `own` is empty and `column_ok` is set, lead + (1,) will also do.
struct Expected {
  DType dtype;
  Shape lead;
  Shape own = {};
  bool column_ok = true;

  int64_t count() const { return count_of(lead) * count_of(own); }
  // Throws ValueError for any other shape.
  void check(Shape, const Label&) const;
};

// The one place where a call's arguments become contiguous host memory of the right type. What it
// returns lives as long as it does, and is the caller's own memory wherever that will serve.
// Throws TypeError or ValueError, naming the argument.
class Inputs {
 public:
  Inputs() { owners_.reserve(16); }
  Inputs(const Inputs&) = delete;

  // Any array, tensor, list or scalar of numbers, on whatever device it is.
  static View view(py::handle, const Label&);

  // `identity`, if given, receives the address of a mutable value's own memory, or null.
  const std::byte* take(py::handle, const Expected&, const Label&, const void** identity = nullptr);
  const std::byte* take(View, const Expected&, const Label&);

  template <class T, class Value>
  const T* take_as(Value&& value, const Expected& expected, const Label& label) {
    return reinterpret_cast<const T*>(take(std::forward<Value>(value), expected, label));
  }

  // All of a view's values, in whatever shape it has.
  template <class T>
  std::span<const T> take_whole(View view, DType type, const Label& label,
                                std::vector<int64_t>& shape) {
    shape.assign(view.shape.begin(), view.shape.end());
    return {take_as<T>(std::move(view), {type, shape}, label), size_t(count_of(shape))};
  }

  // Uninitialised room that lives as long as this object.
  template <class T>
  T* room(size_t count) {
    return reinterpret_cast<T*>(room_for_bytes(count * sizeof(T)));
  }
  void keep(py::object owner) { owners_.push_back(std::move(owner)); }

 private:
  std::byte* room_for_bytes(size_t bytes);
  const std::byte* cast(const View&, DType, const Label&);

  std::vector<py::object> owners_;
  std::vector<std::unique_ptr<std::byte[]>> large_;
  size_t used_ = 0;
  alignas(16) std::byte small_[4096];
};

}  // namespace pyrl
