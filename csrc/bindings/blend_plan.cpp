#include "bindings/blend_plan.h"

#include <algorithm>
#include <optional>

#include "bindings/card.h"
#include "core/text.h"

namespace pyrl {
namespace {

bool is_half(DType type) { return type == DType::kFloat16 || type == DType::kBFloat16; }

bool same_values(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && same_layout(a, b);
}

std::byte* end_of(const View& view) { return view.data + view.count() * size_of(view.dtype); }

// Exact for dense views; views with gaps may interleave, and count as apart.
bool overlap(const View& a, const View& b) {
  return a.device == b.device && a.data < end_of(b) && b.data < end_of(a) && is_dense(a) &&
         is_dense(b);
}

std::optional<BlendKind> native_kind(DType target, DType source, bool copy) {
  if (copy) return target == source ? std::optional(BlendKind::kCopyBytes) : std::nullopt;
  if (is_half(target) && source == DType::kFloat32)
    return target == DType::kFloat16 ? BlendKind::kFloat16FromFloat32
                                     : BlendKind::kBFloat16FromFloat32;
  if (target != source) return {};
  return target == DType::kFloat32   ? BlendKind::kFloat32
         : target == DType::kFloat64 ? BlendKind::kFloat64
         : target == DType::kFloat16 ? BlendKind::kFloat16
                                     : BlendKind::kBFloat16;
}

struct Pair {
  size_t index;
  View target, source;
};

class PairChecker {
 public:
  explicit PairChecker(py::handle owner) : owner_(owner) {}

  // The pairs that have work to do, each target once.
  std::vector<Pair> distinct_pairs(const py::list& targets, const py::list& sources) const {
    if (targets.size() != sources.size())
      throw py::value_error(
          text("the target has ", targets.size(), " tensors and the source has ", sources.size()));
    std::vector<Pair> pairs;
    pairs.reserve(targets.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      Pair pair{i, view(targets[i], i, "target"), view(sources[i], i, "source")};
      check(pair);
      if (pair.target.count() > 0 && !same_values(pair.target, pair.source))
        pairs.push_back(std::move(pair));
    }
    std::ranges::sort(pairs, {}, [](const Pair& pair) {
      return std::tuple(pair.target.device, pair.target.data, pair.index);
    });
    pairs.erase(std::unique(pairs.begin(), pairs.end(),
                            [&](const Pair& a, const Pair& b) { return are_tied(a, b); }),
                pairs.end());
    check_no_source_is_written(pairs);
    return pairs;
  }

 private:
  std::string name(size_t index) const { return py::str(owner_.attr("_names")[py::int_(index)]); }

  View view(const py::object& value, size_t index, const char* side) const {
    if (!is_tensor(value))
      throw py::type_error(text(name(index), ": expected a tensor as the ", side, ", got ",
                                Py_TYPE(value.ptr())->tp_name));
    View result = view_tensor(value);
    if (result.dtype == DType::kOther)
      throw py::type_error(text(name(index), ": the ", side, " has the unsupported dtype ",
                                std::string(py::str(value.attr("dtype")))));
    return result;
  }

  void check(const Pair& pair) const {
    const auto& [index, target, source] = pair;
    if (!std::ranges::equal(target.shape, source.shape))
      throw py::value_error(text(name(index), ": the target has shape ", shape_text(target.shape),
                                 " and the source has ", shape_text(source.shape)));
    if (target.dtype != source.dtype && !(is_float(target.dtype) && is_float(source.dtype)))
      throw py::type_error(text(name(index), ": the target is ", name_of(target.dtype),
                                " and the source is ", name_of(source.dtype)));
    for (size_t axis = 0; axis < target.shape.size() && target.count() > 0; ++axis) {
      if (target.shape[axis] > 1 && target.strides[axis] == 0)
        throw py::value_error(name(index) + ": the target is an expanded view");
    }
  }

  // The result would depend on the order of the writes. `pairs` is sorted by target.
  void check_no_source_is_written(const std::vector<Pair>& pairs) const {
    const auto start = [](const Pair& pair) {
      return std::pair(pair.target.device, pair.target.data);
    };
    for (const Pair& pair : pairs) {
      const auto after = std::ranges::lower_bound(
          pairs, std::pair(pair.source.device, end_of(pair.source)), {}, start);
      if (after != pairs.begin() && overlap(after[-1].target, pair.source))
        throw py::value_error(text("the source of ", name(pair.index), " overlaps the target of ",
                                   name(after[-1].index)));
    }
  }

  bool are_tied(const Pair& a, const Pair& b) const {
    const bool tied = same_values(a.target, b.target);
    if (tied ? !same_values(a.source, b.source) : overlap(a.target, b.target))
      throw py::value_error(text(name(a.index), " and ", name(b.index),
                                 " share memory in the target, but are not one tied weight in "
                                 "both the target and the source"));
    return tied;
  }

  py::handle owner_;
};

// table[key] for each (table, key).
py::list look_up(const py::list& slots) {
  py::list found(slots.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const py::tuple slot = slots[i];
    found[i] = slot[0][py::object(slot[1])];
  }
  return found;
}

}  // namespace

BlendPlan::BlendPlan(py::handle update, double tau) {
  static PyObject* const plan_name = PyUnicode_InternFromString("_plan");
  const py::tuple plan = update.attr(plan_name);
  targets = look_up(plan[0]);
  const auto copy_from = plan[2].cast<size_t>();
  const std::vector<Pair> pairs = PairChecker(update).distinct_pairs(targets, look_up(plan[1]));
  kept_.reserve(pairs.size());
  for (const auto& [index, target, source] : pairs) {
    const bool copy = index >= copy_from || tau == 1 || !is_float(target.dtype);
    if (!copy && tau == 0) continue;
    const auto kind = native_kind(target.dtype, source.dtype, copy);
    bool native =
        kind && same_layout(target, source) && is_dense(target) && has_kernels(target.device);
    float* master = nullptr;
    if (!copy && is_half(target.dtype)) {
      const py::object tensor = update.attr("_master")(index);
      if (!is_tensor(tensor)) throw py::type_error("a master must be a tensor");
      const View view = view_tensor(tensor);
      native = native && view.dtype == DType::kFloat32 && same_layout(target, view);
      master = reinterpret_cast<float*>(view.data);
      kept_.push_back(tensor);
    }
    if (!native) {
      others.append(index);
      continue;
    }
    if (devices.empty() || devices.back().device != target.device) {
      devices.push_back({target.device, {}});
      devices.back().spans.reserve(pairs.size());
    }
    const int64_t count = target.count() * (copy ? size_of(target.dtype) : 1);
    devices.back().spans.push_back({target.data, source.data, master, count, *kind});
    kept_.push_back(source.owner);
  }
}

}  // namespace pyrl
