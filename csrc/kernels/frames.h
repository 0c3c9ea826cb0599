#pragma once

#include "kernels/vectors.h"

namespace pyrl {
namespace {

// Copies one run to each destination, asking for memory well ahead of the hardware's own guess.
template <class... Destination>
PYRL_LOGIC void copy_run(const std::byte* from, size_t bytes, Destination*... to) {
  constexpr size_t kLine = 64, kAhead = 1024;
  size_t at = 0;
  for (; at + kLine <= bytes; at += kLine) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + at + kAhead));
    for (size_t part = at; part < at + kLine; part += sizeof(Words)) {
      const Words value = load_as<Words>(from + part);
      (__builtin_memcpy(to + part, &value, sizeof value), ...);
    }
  }
  (__builtin_memcpy(to + at, from + at, bytes - at), ...);
}

// Bytes that the two observations share are read once.
void copy_observations(const std::byte* obs, const std::byte* next_obs, size_t bytes,
                       std::byte* obs_out, std::byte* next_obs_out) {
  const size_t apart = reinterpret_cast<uintptr_t>(next_obs) - reinterpret_cast<uintptr_t>(obs);
  const size_t own = apart < bytes ? apart : bytes, shared = bytes - own;
  copy_run(obs, own, obs_out);
  copy_run(next_obs, shared, obs_out + own, next_obs_out);
  copy_run(next_obs + shared, own, next_obs_out + shared);
}

}  // namespace
}  // namespace pyrl
