#include "bindings/card.h"

#include <cstring>
#include <map>
#include <utility>

#include "bindings/areas.h"

namespace pyrl {

using namespace py::literals;

static Allocation allocation_of(py::object tensor) {
  std::byte* data = view_tensor(tensor).data;
  return {std::move(tensor), data};
}

static py::tuple joined(Shape lead, Shape shape) {
  py::tuple lengths(lead.size() + shape.size());
  size_t axis = 0;
  for (const Shape part : {lead, shape}) {
    for (const int64_t length : part) lengths[axis++] = length;
  }
  return lengths;
}

Card::Card(int index) : index_(index) {
  const py::module_ torch = py::module_::import("torch");
  device_ = torch.attr("device")("cuda", index);
  empty_ = torch.attr("empty");
  for (int type = 0; type < int(DType::kOther); ++type) {
    dtypes_.push_back(torch.attr(name_of(DType(type))));
    const py::object example = empty_(0, "dtype"_a = dtypes_.back(), "device"_a = device_);
    is_tensor(example);  // finds torch, which view_tensor() and current_stream() need
    new_empty_.push_back(example.attr("new_empty"));
  }
}

Card& Card::at(int index) {
  static auto* const cards = new std::map<int, Card>;
  const auto found = cards->find(index);
  return found != cards->end() ? found->second : cards->emplace(index, Card(index)).first->second;
}

const CudaKernels* Card::kernels() {
  if (!settled_ && testing_thread_ != PyThread_get_thread_ident())
    py::module_::import("pyrl._gpu").attr("problem")(index_);
  return kernels_;
}

void Card::set_kernels(py::handle capsule, bool settled) {
  const void* table =
      capsule.is_none() ? nullptr : PyCapsule_GetPointer(capsule.ptr(), kCudaCapsule);
  if (PyErr_Occurred()) throw py::error_already_set();
  kernels_ = static_cast<const CudaKernels*>(table);
  settled_ = settled;
  testing_thread_ = kernels_ ? PyThread_get_thread_ident() : 0;
}

Queue Card::queue() const { return {index_, current_stream(index_)}; }

Allocation Card::empty(DType type, Shape lead, Shape shape) const {
  return allocation_of(new_empty_[int(type)](joined(lead, shape)));
}

Allocation Card::pinned(int64_t bytes) const {
  return allocation_of(empty_(bytes, "dtype"_a = torch_dtype(DType::kUInt8), "device"_a = "cpu",
                              "pin_memory"_a = true));
}

// Torch keeps the pinned block from reuse until the copy is done.
Allocation Card::upload(const Allocation& pinned) const {
  return allocation_of(pinned.tensor.attr("to")(device_, "non_blocking"_a = true));
}

// A view would share its version counter with the other parts, and autograd would then take a
// write to one for a write to all.
py::object Card::part(const py::object& storage, int64_t offset, DType type, Shape lead,
                      Shape shape) const {
  return new_empty_[int(type)](0).attr("set_")(storage, offset / size_of(type),
                                               joined(lead, shape));
}

void CardInputs::take(py::handle value, const Expected& expected, const Label& label,
                      const std::byte*& out, const void** identity, bool check_casts) {
  if (!is_array(value) && is_tensor(value)) {
    View view = Inputs::view(value, label);
    if (view.device >= 0) {
      expected.check(view.shape, label);
      if (identity) *identity = view.data;
      if (view.device != card_.index() || view.dtype != expected.dtype || !view.is_contiguous()) {
        const py::tuple cast =
            py::module_::import("pyrl._gpu")
                .attr("cast")(value, name_of(expected.dtype), card_.index(), misfit_, check_casts);
        view = view_tensor(cast[0]);
        misfit_ = cast[1];
      }
      out = view.data;
      return host_.keep(std::move(view.owner));
    }
  }
  send(host_.take(value, expected, label, identity), expected.count() * size_of(expected.dtype),
       out);
}

const uint8_t* CardInputs::finish() {
  if (!waiting_.empty()) {
    size_t total = 0;
    for (const Waiting& each : waiting_) total += padded(each.bytes);
    const Allocation staging = card_.pinned(total + 16);
    total = 0;
    for (const Waiting& each : waiting_) {
      std::memcpy(staging.data + total, each.host, each.bytes);
      total += padded(each.bytes);
    }
    Allocation sent = card_.upload(staging);
    for (const Waiting& each : waiting_)
      *each.out = std::exchange(sent.data, sent.data + padded(each.bytes));
    host_.keep(std::move(sent.tensor));
  }
  return misfit_.is_none() ? nullptr : reinterpret_cast<const uint8_t*>(view_tensor(misfit_).data);
}

void bind_card(py::module_& module) {
  module.def("set_cuda_kernels", [](int index, py::handle capsule, bool settled) {
    Card::at(index).set_kernels(capsule, settled);
  });
}

}  // namespace pyrl
