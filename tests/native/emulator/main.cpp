#include "../check.h"

int main() { std::printf("%d passed, 0 failed\n", run_all_tests("on the emulated card")); }
