// Compiled once for each instruction level. The table is this file's only external symbol.
#include "kernels/distances.h"
#include "kernels/find_leaves.h"
#include "kernels/frames.h"
#include "kernels/kernels.h"
#include "kernels/map.h"
#include "kernels/nearest.h"
#include "kernels/power.h"
#include "kernels/product.h"
#include "kernels/returns.h"
#include "kernels/screen.h"
#include "kernels/updates.h"

namespace pyrl {

extern const Kernels PYRL_LEVEL_TABLE;
const Kernels PYRL_LEVEL_TABLE = {
    PYRL_LEVEL_NAME,
    find_leaves,
    power,
    blend,
    adam,
    sum_of_squares,
    squared_distances,
    bound_among,
    find_within,
    screen,
    copy_observations,
    multiply,
    transpose,
    map,
    {n_step_returns<float>, gae<float>},
    {n_step_returns<double>, gae<double>},
};

}  // namespace pyrl
