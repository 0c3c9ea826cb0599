#include "core/knn.h"

#include <algorithm>

#include "bindings/areas.h"
#include "bindings/card.h"
#include "bindings/locking.h"

namespace pyrl {
namespace {

constexpr int64_t kMostScratchValues = int64_t{1} << 26;

View matrix(py::handle tensor, const char* name) {
  if (is_tensor(tensor)) {
    View view = view_tensor(tensor);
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

// (squared distances, slots): NumPy arrays on the host and tensors on
// a card. None if no kernel can do it.
py::object nearest(py::handle keys, py::handle queries, int64_t k, int threads) {
  const View stored = matrix(keys, "keys"), asked = matrix(queries, "queries");
  const int64_t count = stored.shape[0];
  if (stored.device != asked.device || stored.shape[1] != asked.shape[1] || k < 1 || k > count ||
      count > kMaxKeys)
    throw py::value_error("the keys, the queries and k do not fit together");
  const bool on_host = stored.device == kHost;
  const int64_t lengths[] = {asked.shape[0], k}, width = stored.shape[1];
  if (!has_kernels(stored.device) || (!on_host && k > kMostCudaNeighbours)) return py::none();

  const Allocation distance = allocate_on(stored.device, DType::kFloat32, lengths);
  const Allocation slot = allocate_on(stored.device, DType::kInt64, lengths);
  const Search search{
      typed<float>(stored.data), typed<float>(asked.data), count, lengths[0], width, k,
      distance.as<float>(),      slot.as<int64_t>()};
  if (on_host) {
    AllowThreads meanwhile(double(count) * double(width) * double(search.query_count));
    find_nearest(search, threads);
  } else {
    search_on_card(Card::at(stored.device), search);
  }
  return py::make_tuple(distance.tensor, slot.tensor);
}

}  // namespace

void bind_knn(py::module_& module) { module.def("nearest", nearest); }

}  // namespace pyrl
