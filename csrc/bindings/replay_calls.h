// What the buffer on the host and the one on the card have in common as Python objects.
#pragma once

#include "bindings/batch.h"
#include "bindings/locking.h"
#include "core/listing.h"
#include "core/snapshot.h"

namespace pyrl {

inline int64_t checked_batch_size(int64_t count) {
  if (count < 1 || count > kMaxBatch) throw py::value_error("batch_size is out of range");
  return count;
}

// How many ids update_priorities() was given, and the shape that they and the errors must have.
struct IdShape {
  explicit IdShape(const View& ids) : count(ids.count()), scalar(ids.shape.empty()) {
    if (ids.dtype == DType::kBool) throw py::type_error("ids: expected integers, got bool");
  }
  Expected of(DType type) const { return {type, {&count, !scalar}}; }

  int64_t count;
  bool scalar;
};

inline void save_snapshot(const TransitionFormat& format, const Contents& contents,
                          const py::function& write) {
  Snapshot::save(format.schema(), format.options(), contents,
                 [&](std::span<const std::byte> block) {
                   write(py::bytes(reinterpret_cast<const char*>(block.data()), block.size()));
                 });
}

inline Replay load_snapshot(const TransitionFormat& format, const py::function& read,
                            uint64_t bytes_at_most) {
  py::bytes block;
  const auto next_block = [&] {
    block = read();
    return std::as_bytes(std::span(std::string_view(block)));
  };
  return Snapshot::load(format.schema(), format.options(), next_block, bytes_at_most);
}

// A slice of the steps in order, as a batch's fields and then `truncated`.
inline py::tuple export_steps(const TransitionFormat& format, const Contents& contents,
                              const py::slice& rows) {
  py::ssize_t begin, end, stride, length;
  if (!rows.compute(count_steps(format.options(), contents), &begin, &end, &stride, &length))
    throw py::error_already_set();
  if (stride != 1) throw py::value_error("export: expected consecutive rows");
  const int64_t count = length;
  NewBatch batch(format, {&count, 1}, Py_None, NewBatch::Last::kFlag);
  {
    AllowThreads meanwhile(double(count) * double(format.row_bytes()));
    list_steps(format.schema(), format.options(), contents, begin, count, batch.arrays(),
               batch.flags());
  }
  return batch.finish();
}

template <class Bound, bool has_time_axis>
void add_steps(Bound& self, py::handle obs, py::handle action, py::handle reward,
               py::handle next_obs, py::handle terminated, py::handle truncated, py::handle info,
               py::handle extras) {
  self.add({obs, action, reward, next_obs, terminated, truncated, info, extras, has_time_axis});
}

template <class Bound>
py::class_<Bound> bind_replay_calls(py::module_& module, const char* name) {
  return py::class_<Bound>(module, name)
      .def("add", add_steps<Bound, false>)
      .def("extend", add_steps<Bound, true>)
      .def("sample", &Bound::sample)
      .def("update_priorities", &Bound::update_priorities)
      .def("end_episodes", &Bound::end_episodes)
      .def("export", &Bound::export_rows)
      .def("save", &Bound::save)
      .def("load", &Bound::load)
      .def("clear", &Bound::clear)
      .def("size", &Bound::size)
      .def("nbytes", &Bound::nbytes);
}

}  // namespace pyrl
