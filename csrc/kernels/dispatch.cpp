#include "kernels/dispatch.h"

#include <atomic>
#include <stdexcept>
#include <string>

namespace pyrl {

extern const Kernels kernels_baseline, kernels_avx2, kernels_avx512;

std::vector<const Kernels*> supported_kernels() {
  std::vector levels{&kernels_baseline};
#ifdef PYRL_X86_LEVELS
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    levels.push_back(&kernels_avx2);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
      levels.push_back(&kernels_avx512);
  }
#endif
  return levels;
}

static std::atomic<const Kernels*> selected{supported_kernels().back()};

const Kernels& kernels() { return *selected.load(std::memory_order_relaxed); }

void use_kernels(const Kernels& level) { selected.store(&level); }

void select_kernels(std::string_view level) {
  std::string names;
  for (const Kernels* candidate : supported_kernels()) {
    if (level == candidate->level) return use_kernels(*candidate);
    names += (names.empty() ? "" : ", ") + std::string(candidate->level);
  }
  throw std::invalid_argument("PYRL_SIMD: this CPU can run " + names + "; got '" +
                              std::string(level) + "'");
}

}  // namespace pyrl
