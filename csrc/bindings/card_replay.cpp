#include "bindings/areas.h"
#include "bindings/locking.h"
#include "bindings/replay_calls.h"
#include "core/card_image.h"

namespace pyrl {
namespace {

const char* describe(Refusal reason) {
  switch (reason) {
    case Refusal::kValueDoesNotFit:
      return "a tensor held a value that its field's dtype cannot hold";
    case Refusal::kRewardNotFinite:
      return "reward: expected finite values";
    case Refusal::kErrorNotFinite:
      return "errors: expected finite values";
    case Refusal::kPriorityTooLarge:
      return "errors: a priority would pass the limit of 1e290";
    case Refusal::kIdNeverIssued:
      return "ids: this buffer never issued one of them";
    default:
      return "sample: the buffer is empty or every priority is zero";
  }
}

// The lock keeps one call's launches together, and a save's copy whole.
class BoundCardReplay {
 public:
  BoundCardReplay(const TransitionFormat& format, uint64_t seed, int device)
      : format_(format),
        card_(Card::at(device)),
        kernels_(card_.kernels()),
        replay_(plan_card_replay(format.schema(), format.options())) {
    if (!kernels_) throw std::runtime_error("the CUDA kernels cannot be used on this device");
    Allocation block = card_.empty(DType::kUInt8, {&replay_.bytes, 1});
    memory_ = std::move(block.tensor);
    replay_.memory = block.data;
    memory_.attr("zero_")();
    CardState state{};
    state.generator = seed;
    state.largest_priority = 1;
    write_start(&state, sizeof state);
  }

  void add(const StepArguments& arguments) {
    CardInputs inputs(card_);
    const auto [rows, steps, misfit] = format_.read(arguments, inputs);
    if (steps == 0) return;
    CardArrays in = card_arrays(replay_, rows);
    in.truncated = const_cast<uint8_t*>(rows.truncated);
    const int64_t lengths[] = {2, steps, replay_.lanes};
    const Allocation scratch = card_.empty(DType::kInt64, lengths);
    run(kernels_->add, in, steps, misfit, scratch.as<int64_t>());
    maybe_filled_ = true;
  }

  py::tuple sample(int64_t count, double beta, py::handle) {
    if (!maybe_filled_) throw py::value_error("sample: the buffer is empty");
    NewBatch batch(format_, checked_batch_size(count), card_);
    const BatchArrays& given = batch.arrays();
    CardArrays out = card_arrays(replay_, given);
    out.discount = given.discount, out.weight = given.weight, out.id = given.id;
    run(kernels_->sample, out, count, beta);
    return batch.finish();
  }

  void update_priorities(py::handle ids, py::handle errors) {
    const IdShape shape(Inputs::view(ids, "ids"));
    if (!replay_.prioritized) throw py::value_error("this buffer has no priorities");
    if (shape.count > kMaxBatch) throw py::value_error("ids: expected at most 2**24 in one call");
    const DType type = Inputs::view(errors, "errors").dtype;
    const bool wide = type == DType::kFloat64 || !is_float(type);
    CardInputs inputs(card_);
    const std::byte *id, *error;
    inputs.take(ids, shape.of(DType::kInt64), "ids", id);
    inputs.take(errors, shape.of(wide ? DType::kFloat64 : DType::kFloat32), "errors", error);
    const uint8_t* misfit = inputs.finish();
    run(kernels_->update_priorities, typed<int64_t>(id), error, wide, shape.count, misfit);
  }

  void end_episodes(py::handle mask) {
    CardInputs inputs(card_);
    const std::byte* chosen = nullptr;
    if (!mask.is_none()) inputs.take(mask, format_.mask(), "mask", chosen);
    inputs.finish();
    run(kernels_->end_episodes, typed<uint8_t>(chosen));
  }

  void clear() {
    run(kernels_->clear);
    maybe_filled_ = false;
  }

  // Waits for the card, and raises the first refusal since the last check.
  int64_t size() {
    const auto state =
        read_at<CardState>(view_tensor(bytes(0, sizeof(CardState)).attr("cpu")()).data);
    if (state.first_refusal != Refusal::kNone) {
      bytes(offsetof(CardState, first_refusal), sizeof(Refusal)).attr("zero_")();
      throw py::value_error(
          std::string("the card refused an earlier call, which changed nothing: ") +
          describe(state.first_refusal));
    }
    return int64_t(state.size);
  }

  int64_t nbytes() const { return replay_.bytes; }

  void save(const py::function& write) {
    const py::object copy = on_host();
    save_snapshot(format_, CardImage(replay_, view_tensor(copy).data), write);
  }

  py::tuple export_rows(const py::slice& rows) {
    const py::object copy = on_host();
    return export_steps(format_, CardImage(replay_, view_tensor(copy).data), rows);
  }

  void load(const py::function& read, uint64_t bytes_at_most) {
    const Replay loaded = load_snapshot(format_, read, bytes_at_most);
    const Block image(replay_.bytes, 1);
    CardImage(replay_, image.data()).fill_from(loaded);
    write_start(image.data(), image.bytes());
    maybe_filled_ = loaded.size() > 0;
  }

 private:
  py::object on_host() {
    size();
    std::lock_guard guard(lock_);
    return memory_.attr("cpu")();
  }

  template <class Launch, class... Arguments>
  void run(Launch launch, const Arguments&... arguments) {
    std::lock_guard guard(lock_);
    // Torch must not reuse a dropped buffer's memory while another stream is still working on it.
    if (const void* stream = current_stream(card_.index()); stream != last_stream_) {
      memory_.attr("record_stream")(
          py::module_::import("torch.cuda").attr("current_stream")(card_.index()));
      last_stream_ = stream;
    }
    card_.run(launch, replay_, arguments...);
  }

  py::object bytes(size_t offset, size_t count) const {
    return memory_.attr("narrow")(0, offset, count);
  }

  void write_start(void* from, size_t count) {
    const py::module_ torch = py::module_::import("torch");
    const py::object host = torch.attr("frombuffer")(py::memoryview::from_memory(from, count),
                                                     py::arg("dtype") = torch.attr("uint8"));
    bytes(0, count).attr("copy_")(host);
  }

  const TransitionFormat format_;
  Card& card_;
  const CudaKernels* kernels_;
  CardReplay replay_;
  py::object memory_;
  CallLock lock_;
  const void* last_stream_ = this;
  bool maybe_filled_ = false;
};

}  // namespace

void bind_card_replay(py::module_& module) {
  bind_replay_calls<BoundCardReplay>(module, "CardReplay")
      .def(py::init<const TransitionFormat&, uint64_t, int>())
      .def("check", [](BoundCardReplay& self) { self.size(); });
}

}  // namespace pyrl
