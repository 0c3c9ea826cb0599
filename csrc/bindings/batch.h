#pragma once

#include "bindings/transition_format.h"

namespace pyrl {

// New arrays for transitions, which finish() turns into pyrl.Batch's fields.
class NewBatch {
 public:
  // One more array, after those fields.
  enum class Last { kNone, kLength, kFlag };

  // In host memory, with one or two leading axes. `deliver` is None for NumPy arrays, a function
  // that each array goes through, or the index of a CUDA device that they are sent to in one copy
  // from pinned memory.
  NewBatch(const TransitionFormat&, Shape lead, py::handle deliver, Last = Last::kNone);
  // In the card's memory.
  NewBatch(const TransitionFormat&, int64_t count, Card&);
  NewBatch(const NewBatch&) = delete;

  const BatchArrays& arrays() const { return arrays_; }
  uint8_t* flags() const {
    return last_ == Last::kFlag ? reinterpret_cast<uint8_t*>(data_.back()) : nullptr;
  }

  py::tuple finish();

 private:
  template <class Visit>
  void for_each_array(Visit) const;
  // make(type, shape) gives an array's memory.
  template <class Make>
  void allocate(Make);
  void allocate_each_on(int device);

  const TransitionFormat& format_;
  const int64_t axes_[2];
  const Shape lead_;
  const py::handle deliver_ = Py_None;
  const Last last_ = Last::kNone;
  Allocation pinned_{};
  std::vector<py::object> objects_;
  std::vector<std::byte*> data_;
  BatchArrays arrays_;
};

}  // namespace pyrl
