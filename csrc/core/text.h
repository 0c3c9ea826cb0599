#pragma once

#include <sstream>
#include <string>

namespace pyrl {

// Joins its arguments into an error message.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.precision(10);
  (out << ... << parts);
  return out.str();
}

}  // namespace pyrl
