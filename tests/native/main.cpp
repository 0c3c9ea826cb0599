#include "check.h"
#include "kernels/dispatch.h"

int main() {
  int passed = 0;
  for (const pyrl::Kernels* level : pyrl::supported_kernels()) {
    pyrl::select_kernels(level->level);
    for (const Test& test : all_tests) {
      std::printf("%s at %s\n", test.name, level->level);
      test.run();
      ++passed;
    }
  }
  std::printf("%d passed, 0 failed\n", passed);
}
