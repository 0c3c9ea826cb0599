#pragma once

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/view.h"
#include "core/mlp.h"

namespace pyrl {

// pyrl.nn.mlp.Layout. Its bounds keep every count within 64 bits.
struct MlpLayout {
  explicit MlpLayout(const py::tuple& layout)
      : widths(layout[0].cast<std::vector<int64_t>>()),
        lead(layout[1].cast<std::vector<int64_t>>()),
        output(layout[2].cast<std::vector<int64_t>>()),
        tanh(layout[3].cast<bool>()) {
    const auto within = [](Shape sizes, size_t most_sizes, int64_t most) {
      return sizes.size() <= most_sizes &&
             std::ranges::all_of(sizes, [&](int64_t size) { return size >= 1 && size <= most; });
    };
    if (widths.size() < 2 || !within(widths, 256, 1 << 22) || !within(lead, 1, 256) ||
        !within(output, 2, 1 << 22) || count_of(output) != widths.back())
      throw py::value_error("the MLP has too many layers, members or units");
  }

  // Also adds the rows to `lead`.
  Mlp for_rows(int64_t rows, int64_t weight_count) {
    if (rows < 1 || rows > 1 << 24) throw py::value_error("the MLP takes up to 2**24 rows");
    Mlp mlp(widths, count_of(lead), tanh, rows);
    if (weight_count != mlp.weight_count())
      throw py::value_error("the MLP's weights do not fit its layers");
    lead.push_back(rows);
    return mlp;
  }

  std::vector<int64_t> widths, lead, output;
  bool tanh;
};

}  // namespace pyrl
