#include "bindings/transition_format.h"

#include <cstring>

#include "core/text.h"

namespace pyrl {

TransitionFormat::TransitionFormat(py::handle observation, py::handle action, py::handle extras,
                                   const ReplayOptions& options, bool vector, bool same_step,
                                   bool allow_same_array)
    : observation_(observation),
      action_(action),
      extras_(extras),
      options_(checked(options)),
      vector_(vector),
      same_step_(same_step),
      allow_same_array_(allow_same_array) {
  for (const Field& field : observation_.fields()) {
    const size_t frames = field.bytes == 0 || field.shape.empty() ? 1 : field.shape[0];
    schema_.observation.push_back({field.bytes, field.bytes / frames, field.shape.size() <= 1});
    row_bytes_ += 2 * field.bytes;
  }
  for (const Structure* part : {&action_, &extras_}) {
    for (const Field& field : part->fields()) {
      schema_.payload.push_back(field.bytes);
      row_bytes_ += field.bytes;
    }
  }
}

// A column is not taken for a scalar observation: it would let a vector environment of one pass
// for a plain one, with its reset rows stored.
static Expected observation_like(const Field& field, Shape lead) {
  return {field.dtype, lead, field.shape, false};
}

static int64_t time_steps(py::handle reward) {
  const View view = Inputs::view(reward, "reward");
  if (view.shape.empty()) throw py::value_error("reward: extend expects a leading time axis");
  return view.shape[0];
}

Rows TransitionFormat::rows_of(const std::byte* const* arrays) const {
  const std::byte* const* outcome = arrays + array_count() - 3;
  return {arrays,
          arrays + observation_.size(),
          arrays + 2 * observation_.size(),
          typed<float>(outcome[0]),
          typed<uint8_t>(outcome[1]),
          typed<uint8_t>(outcome[2])};
}

// Calls take(value, expected, label, array, identity) for each array, and returns the steps.
template <class Take>
int64_t TransitionFormat::take_all(const StepArguments& step, const std::byte** arrays,
                                   Inputs& inputs, Take take) const {
  const int64_t axes[] = {step.has_time_axis ? time_steps(step.reward) : 1, options_.lanes};
  const Shape lead(axes + !step.has_time_axis, axes + 1 + vector_);

  const size_t fields = observation_.size();
  const py::handle* before = observation_.flatten(step.obs, "obs", inputs);
  const py::handle* after = observation_.flatten(step.next_obs, "next_obs", inputs);
  for (size_t f = 0; f < fields; ++f) {
    const Field& field = observation_.fields()[f];
    const Expected expected = observation_like(field, lead);
    const void *first, *second;
    take(before[f], expected, {"obs", field.path}, arrays[f], &first);
    take(after[f], expected, {"next_obs", field.path}, arrays[fields + f], &second);
    if (first && first == second && !allow_same_array_)
      throw py::value_error(text("obs", field.path, " and next_obs", field.path,
                                 " are the same array. An environment that reuses its array "
                                 "overwrites obs: copy obs before stepping"));
  }

  arrays += 2 * fields;
  const auto take_payload = [&](const Structure& part, py::handle value, const char* argument) {
    const py::handle* objects = part.flatten(value, argument, inputs);
    for (const Field& field : part.fields())
      take(*objects++, {field.dtype, lead, field.shape}, {argument, field.path}, *arrays++,
           nullptr);
  };
  take_payload(action_, step.action, "action");
  take_payload(extras_, step.extras, "extras");
  take(step.reward, {DType::kFloat32, lead}, "reward", arrays[0], nullptr);
  take(step.terminated, {DType::kBool, lead}, "terminated", arrays[1], nullptr);
  take(step.truncated, {DType::kBool, lead}, "truncated", arrays[2], nullptr);
  return axes[0];
}

int64_t TransitionFormat::take_on_host(const StepArguments& step, const std::byte** arrays,
                                       Inputs& inputs) const {
  const int64_t steps = take_all(
      step, arrays, inputs,
      [&](py::handle value, const Expected& expected, const Label& label, const std::byte*& array,
          const void** identity) { array = inputs.take(value, expected, label, identity); });
  if (same_step_) {
    const bool as_given = step.has_time_axis || step.info.is_none();
    use_final_observations(arrays, as_given ? step.info : py::make_tuple(step.info), steps, inputs);
  }
  return steps;
}

TransitionFormat::Steps TransitionFormat::read(const StepArguments& step, Inputs& inputs) const {
  auto** const arrays = inputs.room<const std::byte*>(array_count());
  const int64_t steps = take_on_host(step, arrays, inputs);
  return {rows_of(arrays), steps};
}

TransitionFormat::Steps TransitionFormat::read(const StepArguments& step,
                                               CardInputs& inputs) const {
  auto** const arrays = inputs.host().room<const std::byte*>(array_count());
  int64_t steps;
  if (same_step_) {
    // Gymnasium keeps final observations in a host array, so the step is put together there.
    steps = take_on_host(step, arrays, inputs.host());
    const std::byte** array = arrays;
    const auto send = [&](size_t bytes) {
      inputs.send(*array, steps * options_.lanes * bytes, *array);
      ++array;
    };
    for (const Structure* part : {&observation_, &observation_, &action_, &extras_}) {
      for (const Field& field : part->fields()) send(field.bytes);
    }
    for (const size_t bytes : {sizeof(float), sizeof(bool), sizeof(bool)}) send(bytes);
  } else {
    steps = take_all(
        step, arrays, inputs.host(),
        [&](py::handle value, const Expected& expected, const Label& label, const std::byte*& array,
            const void** identity) { inputs.take(value, expected, label, array, identity); });
  }
  const uint8_t* misfit = inputs.finish();
  return {rows_of(arrays), steps, misfit};
}

static py::object final_observation(py::handle infos, int64_t step, int64_t lane) {
  try {
    py::object found = infos[py::int_(step)]["final_obs"][py::int_(lane)];
    if (!found.is_none()) return found;
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_LookupError) && !error.matches(PyExc_TypeError)) throw;
  }
  throw py::value_error(text("info: environment ", lane,
                             " ended an episode, but info['final_obs'][", lane,
                             "] is missing; does the environment use SameStep autoreset?"));
}

// Where an episode ended, replaces next_obs by infos[step]["final_obs"][lane].
void TransitionFormat::use_final_observations(const std::byte** arrays, py::handle infos,
                                              int64_t steps, Inputs& inputs) const {
  if (infos.is_none())
    throw py::value_error(
        "info: SameStep autoreset needs info=info, which holds the final observation");
  if (int64_t(py::len(infos)) != steps || PyDict_Check(infos.ptr()))
    throw py::value_error(text("info: expected a list of ", steps, " dicts, one for each step"));
  const std::vector<Field>& fields = observation_.fields();
  const Rows rows = rows_of(arrays);
  const int64_t lanes = options_.lanes;
  std::byte** copies = nullptr;
  for (int64_t row = 0; row < steps * lanes; ++row) {
    if (!rows.terminated[row] && !rows.truncated[row]) continue;
    if (!copies) {
      copies = inputs.room<std::byte*>(fields.size());
      for (size_t f = 0; f < fields.size(); ++f) {
        copies[f] = inputs.room<std::byte>(steps * lanes * fields[f].bytes);
        std::memcpy(copies[f], rows.next_obs[f], steps * lanes * fields[f].bytes);
        arrays[fields.size() + f] = copies[f];
      }
    }
    constexpr const char* name = "info['final_obs']";
    Inputs own;
    const py::object found = final_observation(infos, row / lanes, row % lanes);
    const py::handle* objects = observation_.flatten(found, name, own);
    for (size_t f = 0; f < fields.size(); ++f) {
      const Field& field = fields[f];
      const std::byte* bytes =
          own.take(objects[f], observation_like(field, {}), {name, field.path});
      std::memcpy(copies[f] + row * field.bytes, bytes, field.bytes);
    }
  }
}

}  // namespace pyrl
