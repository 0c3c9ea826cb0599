#pragma once

#include "bindings/transition_format.h"

namespace pyrl {

// New arrays for `count` transitions, which finish() turns into pyrl.Batch's fields.
class NewBatch {
 public:
  // In host memory. `deliver` is None for NumPy arrays, a function that each array goes through,
  // or the index of a CUDA device that they are sent to in one copy from pinned memory.
  NewBatch(const TransitionFormat&, int64_t count, py::handle deliver, bool with_length = false);
  // In the card's memory.
  NewBatch(const TransitionFormat&, int64_t count, Card&);

  const BatchArrays& arrays() const { return arrays_; }

  // The fields in order, then the lengths if asked for.
  py::tuple finish();

 private:
  template <class Visit>
  void for_each_array(Visit) const;
  // make(type, shape) gives an array's memory.
  template <class Make>
  void allocate(Make);
  void allocate_each_on(int device);

  const TransitionFormat& format_;
  const int64_t count_;
  const py::handle deliver_ = Py_None;
  const bool with_length_ = false;
  Allocation pinned_{};
  std::vector<py::object> objects_;
  std::vector<std::byte*> data_;
  BatchArrays arrays_;
};

}  // namespace pyrl
