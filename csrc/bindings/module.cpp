#include <pybind11/stl.h>

#include <system_error>

#include "bindings/areas.h"
#include "bindings/locking.h"
#include "core/replay.h"
#include "kernels/dispatch.h"
#include "logic/card_replay.h"

PYBIND11_MODULE(_core, module) {
  using namespace pyrl;
  module.doc() = "pyrl's native core. Not a public interface.";
  CallLock::guard_forks();
  pybind11::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const std::bad_alloc&) {
      PyErr_SetString(PyExc_MemoryError,
                      "there is not enough memory for this call, which changed nothing");
    } catch (const std::system_error& failure) {
      const auto message =
          pybind11::reinterpret_steal<pybind11::object>(PyUnicode_DecodeFSDefault(failure.what()));
      pybind11::set_error(PyExc_OSError, pybind11::make_tuple(failure.code().value(), message));
    }
  });

  module.attr("MAX_CAPACITY") = kMaxCapacity;
  module.attr("MAX_ENVS") = kMaxLanes;
  module.attr("MAX_BATCH") = kMaxBatch;
  module.attr("MAX_CARD_FIELDS") = kMaxCardFields;
  module.def("simd_level", [] { return kernels().level; });
  module.def("set_simd_level", select_kernels);
  module.def("simd_levels", [] {
    std::vector<std::string> names;
    for (const Kernels* level : supported_kernels()) names.push_back(level->level);
    return names;
  });

  bind_replay(module);
  bind_sum_tree(module);
  bind_returns(module);
  bind_updates(module);
  bind_mlp(module);
  bind_convolutions(module);
  bind_tape(module);
  bind_knn(module);
  bind_card(module);
  bind_card_replay(module);
  bind_host_arrays(module);
}
