#pragma once

#include "bindings/inputs.h"
#include "cuda/kernels.h"

namespace pyrl {

// A tensor and its memory.
struct Allocation {
  py::object tensor;
  std::byte* data;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// One CUDA device. Torch allocates all memory, and work goes on torch's current stream. Use it
// holding the GIL.
class Card {
 public:
  // Made on first use and kept for the life of the process.
  static Card& at(int index);

  int index() const { return index_; }

  // Null if they cannot be used here. The first call has pyrl._gpu load and test them.
  const CudaKernels* kernels();
  // For pyrl._gpu: a capsule or None. Until `settled`, only the calling thread sees the kernels.
  void set_kernels(py::handle capsule, bool settled);

  // Calls launch(queue, arguments...), and throws RuntimeError if it reports one.
  template <class Launch, class... Arguments>
  void run(Launch launch, const Arguments&... arguments) const {
    if (const CudaError error = launch(queue(), arguments...))
      throw std::runtime_error(std::string("a CUDA launch failed: ") + error);
  }

  Allocation empty(DType, Shape lead, Shape shape = {}) const;
  // Host bytes that upload() can send without waiting.
  Allocation pinned(int64_t bytes) const;
  Allocation upload(const Allocation& pinned) const;
  // Part of an untyped storage as a tensor. `offset` is a multiple of 16.
  py::object part(const py::object& storage, int64_t offset, DType, Shape lead, Shape shape) const;

 private:
  explicit Card(int index);
  Queue queue() const;
  const py::object& torch_dtype(DType type) const { return dtypes_[int(type)]; }

  int index_;
  py::object device_, empty_;
  std::vector<py::object> dtypes_, new_empty_;
  const CudaKernels* kernels_ = nullptr;
  bool settled_ = false;
  unsigned long testing_thread_ = 0;
};

inline bool has_kernels(int device) {
  return device == kHost || (device >= 0 && Card::at(device).kernels());
}

// A NumPy array on the host, and a tensor on a card.
inline Allocation allocate_on(int device, DType type, Shape lead, Shape shape = {}) {
  if (device != kHost) return Card::at(device).empty(type, lead, shape);
  py::array array = new_array(type, lead, shape);
  std::byte* data = data_of<std::byte>(array);
  return {std::move(array), data};
}

// As Inputs, for the card's memory. Host values are checked at once and sent together.
class CardInputs {
 public:
  explicit CardInputs(Card& card) : card_(card) {}

  Inputs& host() { return host_; }

  // `out` is set by finish() at the latest. `identity` is as in Inputs::take. Without
  // `check_casts`, a tensor on the card is cast as torch casts it.
  void take(py::handle, const Expected&, const Label&, const std::byte*& out,
            const void** identity = nullptr, bool check_casts = true);
  // Has `bytes` of host memory sent by finish().
  void send(const std::byte* host, size_t bytes, const std::byte*& out) {
    waiting_.push_back({host, bytes, &out});
  }

  // Returns null, or a flag on the card that is set if a cast there changed a value.
  const uint8_t* finish();

 private:
  struct Waiting {
    const std::byte* host;
    size_t bytes;
    const std::byte** out;
  };
  Card& card_;
  Inputs host_;
  std::vector<Waiting> waiting_;
  py::object misfit_ = py::none();
};

template <class T>
const T* typed(const std::byte* data) {
  return reinterpret_cast<const T*>(data);
}

inline size_t padded(size_t bytes) { return (bytes + 15) / 16 * 16; }

}  // namespace pyrl
