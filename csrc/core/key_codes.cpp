#include "core/key_codes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace pyrl {
namespace {

// Covers the kernel's float32 rounding, which is relative to the norms.
constexpr double kNormShare = 1 - 4e-6;
// Beyond this a sum could overflow, so the key or query is never ruled out.
constexpr double kLargestNorm = 1e36;
// Below this a step would lose precision. The codes are then zero, which is within half of it.
constexpr float kLeastStep = 1e-18f;

struct Coding {
  float step;
  double norm;
};

// Each value less its centre is within 0.501 steps of step * code.
Coding encode(const float* values, std::span<const float> centre, float levels, int8_t* code) {
  uint32_t largest = 0;  // as bits, so that a NaN is the largest
  for (size_t i = 0; i < centre.size(); ++i)
    largest = std::max(largest, same_bits<uint32_t>(values[i] - centre[i]) & 0x7fffffff);
  if (!(same_bits<float>(largest) < 1e18f))
    return std::fill_n(code, centre.size(), 0), Coding{NAN, NAN};
  const float step = std::max(same_bits<float>(largest) / levels, kLeastStep), inverse = 1 / step;
  constexpr float kToWhole = 0x1.8p23f;
  int32_t squares = 0;
  for (size_t i = 0; i < centre.size(); ++i) {
    const auto whole = int32_t(((values[i] - centre[i]) * inverse + kToWhole) - kToWhole);
    code[i] = int8_t(whole), squares += whole * whole;
  }
  const double norm = double(step) * step * squares;
  return {step, norm < kLargestNorm ? norm * kNormShare : NAN};
}

}  // namespace

void KeyCodes::rebuild(const float* keys, int64_t count, int64_t width) {
  count_ = 0;
  std::vector<double> sums(width);
  const int64_t stride = count / 4096 + 1, sampled = (count + stride - 1) / stride;
  for (int64_t row = 0; row < count; row += stride) {
    for (int64_t i = 0; i < width; ++i) sums[i] += keys[row * width + i] / double(sampled);
  }
  centre_.assign(sums.begin(), sums.end());
  updates_left_ = 16 * count;
  code_new_rows(keys, count);
}

void KeyCodes::update(const float* keys, int64_t count, std::span<const int64_t> slots) {
  // A new row counts for more, so that the centre is also found anew when the table has doubled.
  updates_left_ -= int64_t(slots.size()) + 16 * (count - count_);
  if (updates_left_ < 0 || count < count_) return rebuild(keys, count, width());
  for (const int64_t slot : slots) {
    if (slot < count_) code_row(keys, slot);
  }
  code_new_rows(keys, count);
}

void KeyCodes::code_new_rows(const float* keys, int64_t count) {
  const int64_t coded = std::exchange(count_, 0);
  const size_t lines = (count + kBlockKeys - 1) / kBlockKeys * code_block_bytes(groups()) / 64;
  // Spare room would count against a full table's memory, so growth is in small steps.
  if (lines > lines_.capacity()) lines_.reserve(std::max(lines, lines_.size() * 65 / 64));
  lines_.resize(lines);
  for (int64_t slot = coded; slot < count; ++slot) code_row(keys, slot);
  count_ = count;
}

void KeyCodes::code_row(const float* keys, int64_t slot) {
  int8_t code[kMostCodedWidth];
  const Coding coding = encode(keys + slot * width(), centre_, 127, code);
  std::fill(code + width(), code + 4 * groups(), 0);
  Line* line = &lines_[slot / kBlockKeys * code_block_bytes(groups()) / 64];
  const int64_t at = slot % kBlockKeys * 4;
  for (int64_t group = 0; group < groups(); ++group, ++line) {
    uint32_t four;
    std::memcpy(&four, code + 4 * group, 4);
    four ^= 0x80808080;  // adds 128 to each
    std::memcpy(line->bytes + at, &four, 4);
  }
  std::memcpy(line[0].bytes + at, &coding.step, 4);
  const auto base = float(coding.norm - std::pow(error_per_step() * coding.step, 2));
  std::memcpy(line[1].bytes + at, &base, 4);
}

void KeyCodes::prepare(const float* values, Query& query) const {
  const auto sum_of = [](int64_t i) { return i / (4 * kGroupsPerSum) * 2 + i / 2 % 2; };
  query.code.assign(4 * groups(), 0);
  Coding coding;
  // Each of the kernel's sums must fit 16 bits, whatever the key's codes are.
  for (float levels = kQueryLevels;; levels *= 0.9f) {
    coding = encode(values, centre_, levels, query.code.data());
    query.offsets.assign(groups() / kGroupsPerSum * 2, 0);
    for (int64_t i = 0; i < width(); ++i) query.offsets[sum_of(i)] += std::abs(query.code[i]);
    if (std::ranges::max(query.offsets) <= INT16_MAX / 127) break;
  }
  std::ranges::fill(query.offsets, 0);
  double squared_error = 0;
  for (int64_t i = 0; i < width(); ++i) {
    const double error = (double(values[i]) - centre_[i]) - double(coding.step) * query.code[i];
    squared_error += error * error;
    query.offsets[sum_of(i)] -= 128 * query.code[i];
  }
  query.error = std::sqrt(squared_error);
  query.squared_norm = coding.norm, query.key_error_per_step = error_per_step();
  query.screen = {lines_.data()->bytes, groups(), query.code.data(), query.offsets.data(),
                  -2 * coding.step,     0,        INFINITY,          false};
}

void KeyCodes::Query::keep_within(float squared_distance) {
  // A float32 sum of 4,096 squares can be low by 3e-5 of itself, and by what underflows.
  const double reach = (std::sqrt(squared_distance + 1e-34) + error) * (1 + 1e-4);
  screen.slope = float(-2 * reach * key_error_per_step);
  screen.limit = float(reach * reach - squared_norm);
}

}  // namespace pyrl
