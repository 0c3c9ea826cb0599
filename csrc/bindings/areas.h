// Each area adds its part of pyrl._core. The Python package checks option values; these check
// whatever memory safety depends on.
#pragma once

#include <pybind11/pybind11.h>

namespace pyrl {

void bind_replay(pybind11::module_&);
void bind_sum_tree(pybind11::module_&);
void bind_returns(pybind11::module_&);
void bind_updates(pybind11::module_&);
void bind_mlp(pybind11::module_&);
void bind_convolutions(pybind11::module_&);
void bind_tape(pybind11::module_&);
void bind_knn(pybind11::module_&);
void bind_card(pybind11::module_&);
void bind_card_replay(pybind11::module_&);
void bind_host_arrays(pybind11::module_&);

}  // namespace pyrl
