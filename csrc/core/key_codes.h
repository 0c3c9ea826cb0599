// Keys at a quarter of their size, with which a search proves that most of them are too far.
//
// A key x is kept as step * code, with 8-bit codes, for x less a centre shared by all keys. By the
// triangle inequality its distance from a query is at least the distance between the two codings
// less both coding errors. So the centre affects speed, and never the result.
//
// With the key's error at most e * step, and r the distance to beat plus the query's error, a key
// is too far if |key|^2 + |query|^2 - 2 key.query > (r + e * step)^2. Its base is |key|^2 - (e *
// step)^2.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace pyrl {

// Outside these widths the codes gain nothing, or their sums could overflow.
constexpr int64_t kLeastCodedWidth = 8, kMostCodedWidth = 4096;

class KeyCodes {
 public:
  // `screen` points into the vectors, so a copy needs prepare() again.
  struct Query {
    std::vector<int8_t> code;
    std::vector<uint16_t> offsets;
    Screen screen;
    double error, squared_norm, key_error_per_step;
    // Lets through every key whose float32 squared distance can be at most this.
    void keep_within(float squared_distance);
  };

  int64_t count() const { return count_; }
  int64_t width() const { return int64_t(centre_.size()); }
  size_t bytes() const { return lines_.capacity() * sizeof(Line); }

  // These throw std::bad_alloc, and then leave no codes.
  void rebuild(const float* keys, int64_t count, int64_t width);
  // After rows `slots` have changed. Rows beyond the old count are coded too.
  void update(const float* keys, int64_t count, std::span<const int64_t> slots);

  void prepare(const float* query, Query&) const;

 private:
  struct alignas(64) Line {
    uint8_t bytes[64];
  };

  int64_t groups() const { return (width() + 15) / 16 * kGroupsPerSum; }
  double error_per_step() const { return 0.502 * std::sqrt(double(width())); }
  void code_new_rows(const float* keys, int64_t count);
  void code_row(const float* keys, int64_t slot);

  std::vector<float> centre_;
  std::vector<Line> lines_;
  int64_t count_ = 0;
  int64_t updates_left_ = 0;  // until the keys may have drifted from the centre
};

}  // namespace pyrl
