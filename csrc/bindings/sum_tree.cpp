#include "core/sum_tree.h"

#include <algorithm>

#include "bindings/areas.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"
#include "core/text.h"

namespace pyrl {
namespace {

// A private copy of an array of any shape, so that what was checked is what is used.
template <class T>
struct Copied {
  Copied(py::handle value, DType type, const char* name, Inputs& inputs) {
    View view = Inputs::view(value, name);
    if (view.dtype == DType::kBool)
      throw py::type_error(text(name, ": expected numbers, got bool"));
    const auto given = inputs.take_whole<T>(std::move(view), type, name, shape);
    count = int64_t(given.size());
    values = inputs.room<T>(count);
    std::ranges::copy(given, values);
  }

  std::vector<int64_t> shape;
  int64_t count;
  T* values;
};

class BoundSumTree {
 public:
  BoundSumTree(int64_t capacity, bool track_minimum)
      : track_minimum_(track_minimum), tree_(in_range(capacity), track_minimum) {}

  void set(py::handle indices, py::handle values) {
    Inputs inputs;
    const Copied<int64_t> index = leaves(indices, inputs);
    Copied<double> value(values, DType::kFloat64, "values", inputs);
    for (double priority : std::span(value.values, value.count)) {
      if (!(priority >= 0 && priority <= kMaxPriority))
        throw py::value_error(text("values: expected 0 to ", kMaxPriority, ", got ", priority));
    }
    if (value.shape.empty()) {
      const double only = *value.values;
      std::fill_n(value.values = inputs.room<double>(index.count), index.count, only);
    } else {
      Expected{DType::kFloat64, index.shape}.check(value.shape, "values");
    }
    std::lock_guard guard(lock_);
    AllowThreads meanwhile(double(index.count) * 128);
    tree_.set(index.values, value.values, index.count);
  }

  py::array get(py::handle indices) {
    Inputs inputs;
    const Copied<int64_t> index = leaves(indices, inputs);
    py::array result = new_array(DType::kFloat64, index.shape);
    double* out = data_of<double>(result);
    std::lock_guard guard(lock_);
    for (int64_t i = 0; i < index.count; ++i) out[i] = tree_.leaf(index.values[i]);
    return result;
  }

  py::array find(py::handle masses) {
    Inputs inputs;
    const Copied<double> mass(masses, DType::kFloat64, "mass", inputs);
    py::array result = new_array(DType::kInt64, mass.shape);
    int64_t* out = data_of<int64_t>(result);
    std::lock_guard guard(lock_);
    const double total = tree_.total();
    if (total == 0) throw py::value_error("find: every leaf is zero");
    for (double value : std::span(mass.values, mass.count)) {
      // The margin admits a total that was rounded to float32.
      if (!(value >= 0 && value <= total * (1 + 1e-6)))
        throw py::value_error(text("mass: expected 0 to the total, ", total, ", got ", value));
    }
    {
      AllowThreads meanwhile(double(mass.count) * 128);
      tree_.find(mass.values, out, mass.count);
    }
    return result;
  }

  double total() {
    std::lock_guard guard(lock_);
    return tree_.total();
  }

  double minimum() {
    if (!track_minimum_) throw py::value_error("minimum needs SumTree(..., track_minimum=True)");
    std::lock_guard guard(lock_);
    return tree_.minimum();
  }

 private:
  static int64_t in_range(int64_t capacity) {
    if (capacity < 1 || capacity > kMaxCapacity) throw py::value_error("capacity is out of range");
    return capacity;
  }

  Copied<int64_t> leaves(py::handle indices, Inputs& inputs) const {
    Copied<int64_t> index(indices, DType::kInt64, "indices", inputs);
    for (int64_t leaf : std::span(index.values, index.count)) {
      if (leaf < 0 || leaf >= tree_.capacity())
        throw py::index_error(
            text("indices: expected 0 to ", tree_.capacity() - 1, ", got ", leaf));
    }
    return index;
  }

  const bool track_minimum_;
  CallLock lock_;
  SumTree tree_;
};

}  // namespace

void bind_sum_tree(py::module_& module) {
  py::class_<BoundSumTree>(module, "SumTree")
      .def(py::init<int64_t, bool>())
      .def("set", &BoundSumTree::set)
      .def("get", &BoundSumTree::get)
      .def("find", &BoundSumTree::find)
      .def("total", &BoundSumTree::total)
      .def("minimum", &BoundSumTree::minimum);
}

}  // namespace pyrl
