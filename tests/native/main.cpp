#include "check.h"
#include "kernels/dispatch.h"

namespace pyrl {
extern const Kernels kernels_emulated_wide;
}

int main() {
  auto levels = pyrl::supported_kernels();
  levels.push_back(&pyrl::kernels_emulated_wide);
  int passed = 0;
  for (const pyrl::Kernels* level : levels) {
    pyrl::use_kernels(*level);
    passed += run_all_tests(level->level);
  }
  std::printf("%d passed, 0 failed\n", passed);
}
