#include "bindings/transition_format.h"

#include <cstring>

#include "core/text.h"

namespace pyrl {

TransitionFormat::TransitionFormat(py::handle observation, py::handle action, py::handle extras)
    : observation_(observation), action_(action), extras_(extras), row_bytes_(32) {
  for (const Structure* part : {&observation_, &observation_, &action_, &extras_}) {
    for (const Field& field : part->fields()) row_bytes_ += field.bytes;
  }
}

Schema TransitionFormat::schema() const {
  Schema schema;
  for (const Field& field : observation_.fields()) {
    const size_t frames = field.bytes == 0 || field.shape.empty() ? 1 : field.shape[0];
    schema.observation.push_back({field.bytes, field.bytes / frames, field.shape.size() <= 1});
  }
  for (const Structure* part : {&action_, &extras_}) {
    for (const Field& field : part->fields()) schema.payload.push_back(field.bytes);
  }
  return schema;
}

// A column is not taken for a scalar observation: it would let a vector environment of one pass
// for a plain one, with its reset rows stored.
static Expected observation_like(const Field& field, Shape lead) {
  return {field.dtype, lead, field.shape, false};
}

Rows TransitionFormat::read(const StepArguments& step, Shape lead, bool allow_same_array,
                            Inputs& inputs) const {
  const size_t fields = observation_.size();
  auto** const obs = inputs.room<const std::byte*>(2 * fields + action_.size() + extras_.size());
  auto** const next_obs = obs + fields;
  auto** const payload = next_obs + fields;

  const py::handle* before = observation_.flatten(step.obs, "obs", inputs);
  const py::handle* after = observation_.flatten(step.next_obs, "next_obs", inputs);
  for (size_t f = 0; f < fields; ++f) {
    const Field& field = observation_.fields()[f];
    const Expected expected = observation_like(field, lead);
    const void *first, *second;
    obs[f] = inputs.take(before[f], expected, {"obs", field.path}, &first);
    next_obs[f] = inputs.take(after[f], expected, {"next_obs", field.path}, &second);
    if (first && first == second && !allow_same_array)
      throw py::value_error(text("obs", field.path, " and next_obs", field.path,
                                 " are the same array. An environment that reuses its array "
                                 "overwrites obs: copy obs before stepping"));
  }

  const std::byte** out = payload;
  const auto take_payload = [&](const Structure& part, py::handle value, const char* argument) {
    const py::handle* objects = part.flatten(value, argument, inputs);
    for (const Field& field : part.fields())
      *out++ = inputs.take(*objects++, {field.dtype, lead, field.shape}, {argument, field.path});
  };
  take_payload(action_, step.action, "action");
  take_payload(extras_, step.extras, "extras");

  return {obs,
          next_obs,
          payload,
          inputs.take_as<float>(step.reward, {DType::kFloat32, lead}, "reward"),
          inputs.take_as<uint8_t>(step.terminated, {DType::kBool, lead}, "terminated"),
          inputs.take_as<uint8_t>(step.truncated, {DType::kBool, lead}, "truncated")};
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

void TransitionFormat::use_final_observations(Rows& rows, py::handle infos, int64_t steps,
                                              int64_t lanes, Inputs& inputs) const {
  if (infos.is_none())
    throw py::value_error(
        "info: SameStep autoreset needs info=info, which holds the final observation");
  if (int64_t(py::len(infos)) != steps || PyDict_Check(infos.ptr()))
    throw py::value_error(text("info: expected a list of ", steps, " dicts, one for each step"));
  const std::vector<Field>& fields = observation_.fields();
  std::byte** copies = nullptr;
  for (int64_t row = 0; row < steps * lanes; ++row) {
    if (!rows.terminated[row] && !rows.truncated[row]) continue;
    if (!copies) {
      copies = inputs.room<std::byte*>(fields.size());
      for (size_t f = 0; f < fields.size(); ++f) {
        copies[f] = inputs.room<std::byte>(steps * lanes * fields[f].bytes);
        std::memcpy(copies[f], rows.next_obs[f], steps * lanes * fields[f].bytes);
      }
      rows.next_obs = copies;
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

TransitionFormat::Batch::Batch(const TransitionFormat& format, int64_t count, bool with_length)
    : format_(format) {
  const size_t fields = format.observation_.size();
  const size_t total = 2 * fields + format.action_.size() + format.extras_.size() + 6;
  objects_.reserve(total);
  data_.reserve(total);
  const auto add = [&](DType type, Shape shape = {}) {
    py::array array = new_array(type, {&count, 1}, shape);
    data_.push_back(data_of<std::byte>(array));
    objects_.push_back(std::move(array));
    return data_.back();
  };
  for (const Structure* part :
       {&format.observation_, &format.observation_, &format.action_, &format.extras_}) {
    for (const Field& field : part->fields()) add(field.dtype, field.shape);
  }
  arrays_ = {data_.data(),
             data_.data() + fields,
             data_.data() + 2 * fields,
             reinterpret_cast<float*>(add(DType::kFloat32)),
             reinterpret_cast<float*>(add(DType::kFloat32)),
             reinterpret_cast<uint8_t*>(add(DType::kBool)),
             reinterpret_cast<float*>(add(DType::kFloat32)),
             reinterpret_cast<int64_t*>(add(DType::kInt64)),
             with_length ? reinterpret_cast<int64_t*>(add(DType::kInt64)) : nullptr};
}

py::tuple TransitionFormat::Batch::finish(py::handle deliver) {
  if (!deliver.is_none()) {
    for (py::object& object : objects_) {
      object = py::reinterpret_steal<py::object>(PyObject_CallOneArg(deliver.ptr(), object.ptr()));
      if (!object) throw py::error_already_set();
    }
  }
  py::object* next = objects_.data();
  const py::object obs = format_.observation_.nest(next);
  const py::object next_obs = format_.observation_.nest(next);
  const py::object action = format_.action_.nest(next);
  const py::object extras = format_.extras_.nest(next);
  const auto pack = [&](const auto&... length) {
    return py::make_tuple(obs, action, next[0], next_obs, next[1], next[2], next[3], next[4],
                          extras, length...);
  };
  return arrays_.length ? py::tuple(pack(next[5])) : py::tuple(pack());
}

}  // namespace pyrl
