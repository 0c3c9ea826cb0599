#include "core/replay.h"

#include <pybind11/stl.h>
#include <unistd.h>

#include "bindings/areas.h"
#include "bindings/hindsight.h"
#include "bindings/locking.h"
#include "bindings/replay_calls.h"

namespace pyrl {
namespace {

using ScaleAndClip = std::optional<std::pair<double, double>>;

RewardTransform transform_of(const ScaleAndClip& given) {
  return given ? RewardTransform{true, given->first, given->second} : RewardTransform{};
}

// `lanes` may be None for lane 0.
std::span<const Place> read_places(py::handle lanes, py::handle positions, Inputs& inputs) {
  View view = Inputs::view(positions, "positions");
  const int64_t count = view.count();
  const Expected indices{DType::kInt64, {&count, 1}};
  const auto* position = inputs.take_as<int64_t>(std::move(view), indices, "positions");
  const auto* lane = lanes.is_none() ? nullptr : inputs.take_as<int64_t>(lanes, indices, "envs");
  Place* places = inputs.room<Place>(count);
  for (int64_t i = 0; i < count; ++i) places[i] = {lane ? lane[i] : 0, position[i]};
  return {places, size_t(count)};
}

// Arguments are converted, and results made, outside the lock: both can run Python code. An
// export and a goal's judge run under it, since they need the contents to hold still.
class BoundReplay {
 public:
  BoundReplay(const TransitionFormat& format, uint64_t seed)
      : format_(format), replay_(format.schema(), format.options(), seed) {}

  void add(const StepArguments& arguments) {
    Inputs inputs;
    const TransitionFormat::Steps steps = format_.read(arguments, inputs);
    const auto guard = enter();
    AllowThreads meanwhile(work(steps.count * format_.options().lanes));
    replay_.add(steps.rows, steps.count);
  }

  py::tuple sample(int64_t count, double beta, py::handle deliver) {
    return draw(count, beta, {}, NewBatch::Last::kNone, deliver);
  }

  // Without a length there is no second axis and no mask.
  py::tuple sample_sequences(int64_t count, std::optional<int64_t> length, double beta,
                             py::handle deliver, const BoundHindsight* hindsight, py::handle reward,
                             py::handle reached) {
    const int64_t lead[] = {checked_batch_size(count), checked_batch_size(length.value_or(1))};
    const int64_t rows = checked_batch_size(lead[0] * lead[1]);
    NewBatch batch(format_, {lead, length ? 2u : 1u}, deliver,
                   length ? NewBatch::Last::kFlag : NewBatch::Last::kNone);
    Inputs verdicts;
    {
      const auto guard = enter();
      Sequences drawn = [&] {
        AllowThreads meanwhile(work(count));
        return Sequences(replay_, count, lead[1], beta);
      }();
      if (hindsight) hindsight->relabel(format_, drawn, reward, reached, verdicts);
      AllowThreads meanwhile(window_work(rows));
      drawn.gather(batch.arrays(), batch.flags());
    }
    return batch.finish();
  }

  py::tuple export_rows(const py::slice& rows) {
    const auto guard = enter();
    return export_steps(format_, replay_, rows);
  }

  // The total priority, and that of each id.
  std::pair<double, py::array> priorities(py::handle ids) {
    if (!format_.options().priority) throw py::value_error("this buffer has no priorities");
    Inputs inputs;
    std::vector<int64_t> shape;
    const auto given =
        inputs.take_whole<int64_t>(Inputs::view(ids, "ids"), DType::kInt64, "ids", shape);
    py::array found = new_array(DType::kFloat64, shape);
    const auto guard = enter();
    std::ranges::transform(given, data_of<double>(found),
                           [&](int64_t id) { return replay_.priority_of(id); });
    return {replay_.total_priority(), found};
  }

  // For adapters, these two give each window's length as well.
  py::tuple sample_windows(int64_t count, double beta, const ScaleAndClip& rewards) {
    return draw(count, beta, transform_of(rewards), NewBatch::Last::kLength, py::none());
  }

  py::tuple gather(py::handle lanes, py::handle positions, const ScaleAndClip& rewards) {
    Inputs inputs;
    const auto places = read_places(lanes, positions, inputs);
    const int64_t count = places.size();
    NewBatch batch(format_, {&count, 1}, Py_None, NewBatch::Last::kLength);
    {
      const auto guard = enter();
      AllowThreads meanwhile(window_work(places.size()));
      replay_.gather(places, batch.arrays(), transform_of(rewards));
    }
    return batch.finish();
  }

  // One field of "obs", "next_obs" or "action", as it was stored.
  py::array read_field(std::string_view part, size_t index, py::handle lanes,
                       py::handle positions) {
    const Field& field =
        (part == "action" ? format_.action() : format_.observation()).fields().at(index);
    const auto source = part == "action" ? &Storage::payload
                        : part == "obs"  ? &Storage::obs
                                         : &Storage::next_obs;
    Inputs inputs;
    const auto places = read_places(lanes, positions, inputs);
    const int64_t count = places.size();
    py::array values = new_array(field.dtype, {&count, 1}, field.shape);
    std::byte* out = data_of<std::byte>(values);
    const auto guard = enter();
    replay_.check_places(places);
    for (const Place place : places) replay_.storage().prefetch(place);
    for (int64_t i = 0; i < count; ++i)
      copy_bytes(out + i * field.bytes, (replay_.storage().*source)(places[i], index), field.bytes);
    return values;
  }

  // Single steps' reward, terminated and truncated.
  std::array<py::array, 3> read_outcomes(py::handle lanes, py::handle positions) {
    Inputs inputs;
    const auto places = read_places(lanes, positions, inputs);
    const int64_t count = places.size();
    const auto column = [&](DType type) { return new_array(type, {&count, 1}); };
    const std::array out{column(DType::kFloat32), column(DType::kBool), column(DType::kBool)};
    const auto guard = enter();
    replay_.check_places(places);
    for (int64_t i = 0; i < count; ++i) {
      const StepHead head = replay_.storage().head(places[i]);
      data_of<float>(out[0])[i] = head.reward;
      data_of<bool>(out[1])[i] = head.flags & kTerminated;
      data_of<bool>(out[2])[i] = head.flags & kTruncated;
    }
    return out;
  }

  void write_outcomes(py::handle lanes, py::handle positions, py::handle reward,
                      py::handle terminated, py::handle truncated) {
    Inputs inputs;
    const auto places = read_places(lanes, positions, inputs);
    const int64_t count = places.size();
    const Expected flags{DType::kBool, {&count, 1}};
    const auto* rewards = inputs.take_as<float>(reward, {DType::kFloat32, flags.lead}, "reward");
    const auto* ends = inputs.take_as<uint8_t>(terminated, flags, "terminated");
    const auto* cuts = inputs.take_as<uint8_t>(truncated, flags, "truncated");
    const auto guard = enter();
    replay_.rewrite(places, rewards, ends, cuts);
  }

  void update_priorities(py::handle ids, py::handle errors) {
    Inputs inputs;
    View view = Inputs::view(ids, "ids");
    const IdShape shape(view);
    const auto* id = inputs.take_as<int64_t>(std::move(view), shape.of(DType::kInt64), "ids");
    const auto* error = inputs.take_as<double>(errors, shape.of(DType::kFloat64), "errors");
    const auto guard = enter();
    AllowThreads meanwhile(double(shape.count) * 128);
    replay_.update_priorities(id, error, shape.count);
  }

  void end_episodes(py::handle mask) {
    Inputs inputs;
    const auto* chosen =
        mask.is_none() ? nullptr : inputs.take_as<uint8_t>(mask, format_.mask(), "mask");
    const auto guard = enter();
    replay_.end_episodes(chosen);
  }

  void save(const py::function& write) {
    const auto guard = enter();
    save_snapshot(format_, replay_, write);
  }

  void load(const py::function& read, uint64_t bytes_at_most) {
    Replay loaded = load_snapshot(format_, read, bytes_at_most);
    const auto guard = enter();
    replay_ = std::move(loaded);
  }

  void clear() {
    const auto guard = enter();
    replay_.clear();
  }

  int64_t size() {
    const auto guard = enter();
    return replay_.size();
  }

  size_t nbytes() {
    const auto guard = enter();
    return replay_.bytes();
  }

 private:
  // A forked child would share the parent's files, and each would corrupt the other's buffer.
  std::unique_lock<CallLock> enter() {
    if (on_disk_ && getpid() != owner_)
      throw std::runtime_error("a buffer with a directory cannot be used in a forked process");
    return std::unique_lock(lock_);
  }

  py::tuple draw(int64_t count, double beta, const RewardTransform& transform, NewBatch::Last last,
                 py::handle deliver) {
    checked_batch_size(count);
    NewBatch batch(format_, {&count, 1}, deliver, last);
    {
      const auto guard = enter();
      AllowThreads meanwhile(window_work(count));
      replay_.sample(count, beta, batch.arrays(), transform);
    }
    return batch.finish();
  }

  // A row on disk may have to wait for a whole page.
  double work(int64_t rows) const {
    return double(rows) * double(format_.row_bytes() + on_disk_ * 4096);
  }
  double window_work(int64_t rows) const {
    return work(rows) + double(rows) * double(format_.options().window.n_step) * 32;
  }

  const TransitionFormat format_;
  const bool on_disk_ = !format_.options().folder.empty();
  const pid_t owner_ = getpid();
  CallLock lock_;
  Replay replay_;
};

}  // namespace

void bind_replay(py::module_& module) {
  using namespace py::literals;
  py::class_<PriorityRule>(module, "PriorityRule")
      .def(py::init<double, double, bool, bool>(), "alpha"_a, "eps"_a, "stratified"_a,
           "scale_by_buffer"_a);

  py::class_<TransitionFormat>(module, "TransitionFormat")
      .def(py::init([](py::handle observation, py::handle action, py::handle extras,
                       int64_t capacity_per_env, std::optional<int64_t> num_envs,
                       std::optional<std::string> autoreset_mode, int64_t n_step, double gamma,
                       std::optional<PriorityRule> priority, bool allow_same_array,
                       std::string folder) {
        const ReplayOptions options{
            num_envs.value_or(1),         capacity_per_env, {n_step, gamma},
            autoreset_mode == "NextStep", priority,         std::move(folder)};
        return TransitionFormat(observation, action, extras, options, num_envs.has_value(),
                                autoreset_mode == "SameStep", allow_same_array);
      }));

  py::class_<BoundHindsight>(module, "Hindsight")
      .def(py::init<std::string_view, double, py::handle, size_t, size_t>());

  bind_replay_calls<BoundReplay>(module, "Replay")
      .def(py::init<const TransitionFormat&, uint64_t>())
      .def("check", [](BoundReplay&) {})
      .def("sample_sequences", &BoundReplay::sample_sequences)
      .def("priorities", &BoundReplay::priorities)
      .def("sample_windows", &BoundReplay::sample_windows)
      .def("gather", &BoundReplay::gather)
      .def("read_field", &BoundReplay::read_field)
      .def("read_outcomes", &BoundReplay::read_outcomes)
      .def("write_outcomes", &BoundReplay::write_outcomes);
}

}  // namespace pyrl
