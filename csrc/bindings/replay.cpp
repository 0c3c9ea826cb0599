#include "core/replay.h"

#include <pybind11/stl.h>

#include "bindings/areas.h"
#include "bindings/locking.h"
#include "bindings/transition_format.h"
#include "core/snapshot.h"
#include "core/text.h"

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

// Arguments are converted, and results made, outside the lock: both can run Python code.
class BoundReplay {
 public:
  BoundReplay(TransitionFormat format, const ReplayOptions& options, bool vector, bool same_step,
              bool allow_same_array, uint64_t seed)
      : format_(std::move(format)),
        options_(options),
        vector_(vector),
        same_step_(same_step),
        allow_same_array_(allow_same_array),
        replay_(format_.schema(), options, seed) {
    if (!vector && options.lanes != 1) throw py::value_error("several lanes need a vector axis");
  }

  // With `has_time_axis`, `info` is a list with an entry for each step.
  void add(const StepArguments& step, py::handle info, bool has_time_axis) {
    int64_t axes[] = {1, options_.lanes};
    if (has_time_axis) axes[0] = time_steps(step.reward);
    const Shape lead(axes + !has_time_axis, axes + 1 + vector_);
    Inputs inputs;
    Rows rows = format_.read(step, lead, allow_same_array_, inputs);
    if (same_step_) {
      const bool as_given = has_time_axis || info.is_none();
      format_.use_final_observations(rows, as_given ? info : py::make_tuple(info), axes[0], axes[1],
                                     inputs);
    }
    std::lock_guard guard(lock_);
    AllowThreads meanwhile(work(count_of(lead)));
    replay_.add(rows, axes[0]);
  }

  py::tuple sample(int64_t count, double beta, py::handle deliver) {
    return draw(count, beta, {}, false, deliver);
  }

  // For adapters, these two give each window's length as well.
  py::tuple sample_windows(int64_t count, double beta, const ScaleAndClip& rewards) {
    return draw(count, beta, transform_of(rewards), true, py::none());
  }

  py::tuple gather(py::handle lanes, py::handle positions, const ScaleAndClip& rewards) {
    Inputs inputs;
    const auto places = read_places(lanes, positions, inputs);
    TransitionFormat::Batch batch(format_, places.size(), true);
    {
      std::lock_guard guard(lock_);
      AllowThreads meanwhile(window_work(places.size()));
      replay_.gather(places, batch.arrays(), transform_of(rewards));
    }
    return batch.finish(py::none());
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
    std::lock_guard guard(lock_);
    replay_.check_places(places);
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
    std::lock_guard guard(lock_);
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
    std::lock_guard guard(lock_);
    replay_.rewrite(places, rewards, ends, cuts);
  }

  void update_priorities(py::handle ids, py::handle errors) {
    Inputs inputs;
    View view = Inputs::view(ids, "ids");
    const int64_t count = view.count();
    const Shape shape(&count, !view.shape.empty());
    if (view.dtype == DType::kBool) throw py::type_error("ids: expected integers, got bool");
    const auto* id = inputs.take_as<int64_t>(std::move(view), {DType::kInt64, shape}, "ids");
    const auto* error = inputs.take_as<double>(errors, {DType::kFloat64, shape}, "errors");
    std::lock_guard guard(lock_);
    AllowThreads meanwhile(double(count) * 128);
    replay_.update_priorities(id, error, count);
  }

  void end_episodes(py::handle mask) {
    Inputs inputs;
    const Expected flags{DType::kBool, {&options_.lanes, vector_}};
    const auto* chosen = mask.is_none() ? nullptr : inputs.take_as<uint8_t>(mask, flags, "mask");
    std::lock_guard guard(lock_);
    replay_.end_episodes(chosen);
  }

  void save(const py::function& write) {
    std::lock_guard guard(lock_);
    Snapshot::save(replay_, [&](std::span<const std::byte> block) {
      write(py::bytes(reinterpret_cast<const char*>(block.data()), block.size()));
    });
  }

  void load(const py::function& read, uint64_t bytes_at_most) {
    py::bytes block;
    const auto next_block = [&] {
      block = read();
      return std::as_bytes(std::span(std::string_view(block)));
    };
    std::lock_guard guard(lock_);
    replay_ = Snapshot::load(replay_, next_block, bytes_at_most);
  }

  template <auto method>
  auto locked() {
    std::lock_guard guard(lock_);
    return (replay_.*method)();
  }

 private:
  py::tuple draw(int64_t count, double beta, const RewardTransform& transform, bool with_length,
                 py::handle deliver) {
    if (count < 1 || count > kMaxBatch) throw py::value_error("batch_size is out of range");
    TransitionFormat::Batch batch(format_, count, with_length);
    {
      std::lock_guard guard(lock_);
      AllowThreads meanwhile(window_work(count));
      replay_.sample(count, beta, batch.arrays(), transform);
    }
    return batch.finish(deliver);
  }

  static int64_t time_steps(py::handle reward) {
    const View view = Inputs::view(reward, "reward");
    if (view.shape.empty()) throw py::value_error("reward: extend expects a leading time axis");
    return view.shape[0];
  }
  double work(int64_t rows) const { return double(rows) * double(format_.row_bytes()); }
  double window_work(int64_t rows) const {
    return work(rows) + double(rows) * double(options_.window.n_step) * 32;
  }

  const TransitionFormat format_;
  const ReplayOptions options_;
  const bool vector_, same_step_, allow_same_array_;
  CallLock lock_;
  Replay replay_;
};

template <bool has_time_axis>
void add_steps(BoundReplay& self, py::handle obs, py::handle action, py::handle reward,
               py::handle next_obs, py::handle terminated, py::handle truncated, py::handle info,
               py::handle extras) {
  self.add({obs, action, reward, next_obs, terminated, truncated, extras}, info, has_time_axis);
}

}  // namespace

void bind_replay(py::module_& module) {
  using namespace py::literals;
  py::class_<PriorityRule>(module, "PriorityRule")
      .def(py::init<double, double, bool, bool>(), "alpha"_a, "eps"_a, "stratified"_a,
           "scale_by_buffer"_a);

  py::class_<BoundReplay>(module, "Replay")
      .def(py::init([](py::handle observation, py::handle action, py::handle extras,
                       int64_t capacity_per_env, std::optional<int64_t> num_envs,
                       std::optional<std::string> autoreset_mode, int64_t n_step, double gamma,
                       std::optional<PriorityRule> priority, uint64_t seed, bool allow_same_array) {
             const ReplayOptions options{num_envs.value_or(1),
                                         capacity_per_env,
                                         {n_step, gamma},
                                         autoreset_mode == "NextStep",
                                         priority};
             return new BoundReplay({observation, action, extras}, options, num_envs.has_value(),
                                    autoreset_mode == "SameStep", allow_same_array, seed);
           }),
           "observation"_a, "action"_a, "extras"_a, "capacity_per_env"_a, "num_envs"_a,
           "autoreset_mode"_a, "n_step"_a, "gamma"_a, "priority"_a, "seed"_a,
           "allow_same_array"_a = false)
      .def("add", add_steps<false>)
      .def("extend", add_steps<true>)
      .def("sample", &BoundReplay::sample)
      .def("sample_windows", &BoundReplay::sample_windows)
      .def("gather", &BoundReplay::gather)
      .def("read_field", &BoundReplay::read_field)
      .def("read_outcomes", &BoundReplay::read_outcomes)
      .def("write_outcomes", &BoundReplay::write_outcomes)
      .def("update_priorities", &BoundReplay::update_priorities)
      .def("end_episodes", &BoundReplay::end_episodes)
      .def("save", &BoundReplay::save)
      .def("load", &BoundReplay::load)
      .def("clear", &BoundReplay::locked<&Replay::clear>)
      .def("size", &BoundReplay::locked<&Replay::size>)
      .def("nbytes", &BoundReplay::locked<&Replay::bytes>);
}

}  // namespace pyrl
