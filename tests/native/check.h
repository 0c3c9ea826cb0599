// Just enough of a test runner for the core, which is tested here under the sanitizers.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

struct Test {
  const char* name;
  void (*run)();
};

inline std::vector<Test> all_tests;

// Returns how many ran; a failure aborts.
inline int run_all_tests(const char* where) {
  for (const Test& test : all_tests) {
    std::printf("%s, %s\n", test.name, where);
    test.run();
  }
  return int(all_tests.size());
}

#define TEST(name)                                                              \
  static void name();                                                           \
  static const bool name##_listed = (all_tests.push_back({#name, name}), true); \
  static void name()

#define CHECK(condition)                                                   \
  do {                                                                     \
    if (!(condition)) {                                                    \
      std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                        \
    }                                                                      \
  } while (false)
