// Compiled once for each instruction level. The table is this file's only external symbol.
#include "kernels/find_leaves.h"
#include "kernels/kernels.h"
#include "kernels/power.h"
#include "kernels/returns.h"

namespace pyrl {

static void blend(const BlendSpan& span, int64_t begin, int64_t end, double tau) {
  blend_range(span, begin, end, 1, tau);
}

extern const Kernels PYRL_LEVEL_TABLE;
const Kernels PYRL_LEVEL_TABLE = {
    PYRL_LEVEL_NAME,
    find_leaves,
    power,
    blend,
    {n_step_returns<float>, gae<float>},
    {n_step_returns<double>, gae<double>},
};

}  // namespace pyrl
