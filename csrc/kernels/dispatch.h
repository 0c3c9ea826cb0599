#pragma once

#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace pyrl {

// The levels this CPU can run, slowest first.
std::vector<const Kernels*> supported_kernels();

// The level in use: the fastest, until another is chosen.
const Kernels& kernels();

void use_kernels(const Kernels&);

// Throws std::invalid_argument unless this CPU can run the level.
void select_kernels(std::string_view level);

}  // namespace pyrl
