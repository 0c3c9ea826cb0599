// What a transition consists of, and how transitions enter and leave a buffer. A field is one
// array of fixed size; the core sees only its bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace pyrl {

struct ObservationField {
  size_t bytes;
  size_t frame_bytes;  // one entry of the leading axis; `bytes` for a scalar
  bool flat;           // at most one axis
};

struct Schema {
  std::vector<ObservationField> observation;
  std::vector<size_t> payload;  // bytes of each action and extra field
};

// Contiguous rows, one array for each field.
struct Rows {
  const std::byte* const* obs;
  const std::byte* const* next_obs;
  const std::byte* const* payload;
  const float* reward;
  const uint8_t* terminated;
  const uint8_t* truncated;
};

// Where a gather writes.
struct BatchArrays {
  std::byte* const* obs;
  std::byte* const* next_obs;
  std::byte* const* payload;
  float* reward;
  float* discount;
  uint8_t* terminated;
  float* weight;  // written by whoever chose the places
  int64_t* id;
  int64_t* length;  // may be null
};

struct Place {
  int64_t lane;
  int64_t position;
};

}  // namespace pyrl
