#include "core/knn.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/areas.h"
#include "bindings/card.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"

namespace pyrl {
namespace {

constexpr int64_t kMostScratchValues = int64_t{1} << 26;

View matrix(py::handle tensor, const char* name) {
  if (is_array(tensor) || is_tensor(tensor)) {
    View view = Inputs::view(tensor, name);
    if (view.dtype == DType::kFloat32 && view.shape.size() == 2 && view.is_contiguous())
      return view;
  }
  throw py::type_error(std::string(name) + ": expected a contiguous float32 matrix");
}

// Queries go in groups, which bounds the memory for their distances.
void search_on_card(Card& card, const Search& search) {
  const int64_t each = tiles_for(search.key_count) * (kKeysPerTile + 1);
  const int64_t group = std::min(
      search.query_count, std::clamp<int64_t>(kMostScratchValues / each / 32 * 32, 8, 1 << 16));
  const int64_t lengths[] = {group, each};
  const Allocation scratch = card.empty(DType::kInt32, lengths);
  for (int64_t first = 0; first < search.query_count; first += group) {
    Search part = search;
    part.query_count = std::min(group, search.query_count - first);
    part.queries += first * search.width;
    part.squared_distance += first * search.k;
    part.slot += first * search.k;
    card.run(card.kernels()->nearest, part, scratch.as<uint32_t>());
  }
}

// Searches hold the lock too, so that no thread recodes the keys under them.
struct BoundCodes {
  KeyCodes codes;
  CallLock lock;

  static bool suit(const View& keys) {
    return keys.device == kHost && keys.shape[0] >= kLeastCodedKeys &&
           keys.shape[1] >= kLeastCodedWidth && keys.shape[1] <= kMostCodedWidth;
  }

  void update(py::handle keys, py::handle changed) {
    const View stored = matrix(keys, "keys");
    Inputs inputs;
    std::vector<int64_t> shape;
    const auto slots =
        inputs.take_whole<int64_t>(Inputs::view(changed, "slots"), DType::kInt64, "slots", shape);
    if (std::ranges::any_of(slots,
                            [&](int64_t slot) { return slot < 0 || slot >= stored.shape[0]; }))
      throw py::index_error("a slot is outside the keys");
    std::lock_guard guard(lock);
    if (suit(stored) && codes.count() && codes.width() == stored.shape[1])
      codes.update(typed<float>(stored.data), stored.shape[0], slots);
    else
      codes = {};
  }
};

// For each (keys, codes, queries, k), the squared distances and slots: NumPy arrays on the host and
// tensors on a card, or None if no kernel can do it. Codes that are empty get built.
py::list nearest(
    const std::vector<std::tuple<py::object, BoundCodes*, py::object, int64_t>>& tables,
    int threads) {
  py::list results;
  std::vector<TableSearch> on_host;
  std::vector<std::unique_lock<CallLock>> locks;
  double work = 0;
  for (const auto& [keys, bound, queries, k] : tables) {
    const View stored = matrix(keys, "keys");
    const View asked = matrix(queries, "queries");
    const int64_t count = stored.shape[0], width = stored.shape[1];
    if (stored.device != asked.device || width != asked.shape[1] || k < 1 || k > count ||
        count > kMaxKeys)
      throw py::value_error("the keys, the queries and k do not fit together");
    if (!has_kernels(stored.device) || (stored.device != kHost && k > kMostCudaNeighbours)) {
      results.append(py::none());
      continue;
    }
    const int64_t lengths[] = {asked.shape[0], k};
    const Allocation distance = allocate_on(stored.device, DType::kFloat32, lengths);
    const Allocation slot = allocate_on(stored.device, DType::kInt64, lengths);
    results.append(py::make_tuple(distance.tensor, slot.tensor));
    const Search search{
        typed<float>(stored.data), typed<float>(asked.data), count, lengths[0], width, k,
        distance.as<float>(),      slot.as<int64_t>()};
    if (stored.device != kHost) {
      if (lengths[0]) search_on_card(Card::at(stored.device), search);
      continue;
    }
    const bool coded = bound && BoundCodes::suit(stored);
    if (coded) {
      locks.emplace_back(bound->lock);
      if (bound->codes.count() != count || bound->codes.width() != width)
        bound->codes.rebuild(search.keys, count, width);
    }
    on_host.push_back({search, coded ? &bound->codes : nullptr});
    work += double(count) * double(width) * double(lengths[0]);
  }
  AllowThreads meanwhile(work);
  find_nearest(on_host, threads);
  return results;
}

// A short way for a table too small for codes, where the call costs as much as the search. None if
// the arguments need anything done to them.
py::object search_plainly(py::handle keys, py::handle queries, int64_t k, int threads) {
  if (!is_tensor(queries)) return py::none();
  const View stored = view_tensor(keys), asked = Inputs::view(queries, "queries");
  const auto is_plain = [](const View& view) {
    return is_host_float32(view) && view.shape.size() == 2 && view.count() > 0 &&
           view.is_contiguous();
  };
  if (!is_plain(stored) || !is_plain(asked) || stored.shape[1] != asked.shape[1] || k < 1 ||
      stored.shape[0] >= kLeastCodedKeys)
    return py::none();
  const int64_t lengths[] = {asked.shape[0], std::min(k, stored.shape[0])};
  const py::array distance = new_array(DType::kFloat32, lengths),
                  slot = new_array(DType::kInt64, lengths);
  const TableSearch table{
      {typed<float>(stored.data), typed<float>(asked.data), stored.shape[0], lengths[0],
       stored.shape[1], lengths[1], data_of<float>(distance), data_of<int64_t>(slot)},
      nullptr};
  {
    AllowThreads meanwhile(double(stored.count()) * double(lengths[0]));
    find_nearest({&table, 1}, threads);
  }
  return py::make_tuple(distance, slot);
}

}  // namespace

void bind_knn(py::module_& module) {
  py::class_<BoundCodes>(module, "KeyCodes")
      .def(py::init())
      .def("update", &BoundCodes::update)
      .def("nbytes", [](const BoundCodes& self) { return self.codes.bytes(); });
  module.def("nearest", nearest);
  module.def("search_plainly", search_plainly);
  module.attr("LEAST_CODED_KEYS") = kLeastCodedKeys;
}

}  // namespace pyrl
