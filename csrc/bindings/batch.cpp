#include "bindings/batch.h"

namespace pyrl {

template <class Visit>
void NewBatch::for_each_array(Visit visit) const {
  const Structure* observation = &format_.observation();
  for (const Structure* part : {observation, observation, &format_.action(), &format_.extras()}) {
    for (const Field& field : part->fields()) visit(field.dtype, Shape(field.shape));
  }
  using enum DType;
  for (const DType type : {kFloat32, kFloat32, kBool, kFloat32, kInt64}) visit(type, Shape());
  if (last_ != Last::kNone) visit(last_ == Last::kLength ? kInt64 : kBool, Shape());
}

template <class Make>
void NewBatch::allocate(Make make) {
  const size_t fields = format_.observation().size();
  const size_t nested = 2 * fields + format_.schema().payload.size();
  objects_.reserve(nested + 6);
  data_.reserve(nested + 6);
  for_each_array([&](DType type, Shape shape) { data_.push_back(make(type, shape)); });
  std::byte* const* flat = data_.data() + nested;
  arrays_ = {data_.data(),
             data_.data() + fields,
             data_.data() + 2 * fields,
             reinterpret_cast<float*>(flat[0]),
             reinterpret_cast<float*>(flat[1]),
             reinterpret_cast<uint8_t*>(flat[2]),
             reinterpret_cast<float*>(flat[3]),
             reinterpret_cast<int64_t*>(flat[4]),
             last_ == Last::kLength ? reinterpret_cast<int64_t*>(flat[5]) : nullptr};
}

void NewBatch::allocate_each_on(int device) {
  allocate([&](DType type, Shape shape) {
    Allocation array = allocate_on(device, type, lead_, shape);
    objects_.push_back(std::move(array.tensor));
    return array.data;
  });
}

static size_t room_for(int64_t count, DType type, Shape shape) {
  return padded(count * count_of(shape) * size_of(type));
}

NewBatch::NewBatch(const TransitionFormat& format, Shape lead, py::handle deliver, Last last)
    : format_(format),
      axes_{lead.front(), lead.back()},
      lead_(axes_, lead.size()),
      deliver_(deliver),
      last_(last) {
  if (!PyLong_Check(deliver.ptr())) {
    allocate_each_on(kHost);
    return;
  }
  const int64_t count = count_of(lead);
  size_t total = 0;
  for_each_array([&](DType type, Shape shape) { total += room_for(count, type, shape); });
  pinned_ = Card::at(deliver.cast<int>()).pinned(total);
  std::byte* next = pinned_.data;
  allocate([&](DType type, Shape shape) {
    return std::exchange(next, next + room_for(count, type, shape));
  });
}

NewBatch::NewBatch(const TransitionFormat& format, int64_t count, Card& card)
    : format_(format), axes_{count}, lead_(axes_, 1) {
  allocate_each_on(card.index());
}

py::tuple NewBatch::finish() {
  if (pinned_.tensor) {
    const Card& card = Card::at(deliver_.cast<int>());
    const py::object storage = card.upload(pinned_).tensor.attr("untyped_storage")();
    for_each_array([&](DType type, Shape shape) {
      const int64_t offset = data_[objects_.size()] - pinned_.data;
      objects_.push_back(card.part(storage, offset, type, lead_, shape));
    });
  } else if (!deliver_.is_none()) {
    for (py::object& object : objects_) {
      object = py::reinterpret_steal<py::object>(PyObject_CallOneArg(deliver_.ptr(), object.ptr()));
      if (!object) throw py::error_already_set();
    }
  }
  py::object* next = objects_.data();
  const py::object obs = format_.observation().nest(next);
  const py::object next_obs = format_.observation().nest(next);
  const py::object action = format_.action().nest(next);
  const py::object extras = format_.extras().nest(next);
  const auto pack = [&](const auto&... last) {
    return py::make_tuple(obs, action, next[0], next_obs, next[1], next[2], next[3], next[4],
                          extras, last...);
  };
  return last_ == Last::kNone ? py::tuple(pack()) : py::tuple(pack(next[5]));
}

}  // namespace pyrl
