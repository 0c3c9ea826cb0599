#pragma once

#include "bindings/card.h"
#include "bindings/structure.h"
#include "core/replay.h"

namespace pyrl {

// The arguments of add() or extend(), as Python gave them.
struct StepArguments {
  py::handle obs, action, reward, next_obs, terminated, truncated, info, extras;
  bool has_time_axis;  // then `info` is a list with an entry for each step
};

// All that is fixed about a buffer, and the translation of Python's nested values into the core's
// flat fields.
class TransitionFormat {
 public:
  TransitionFormat(py::handle observation, py::handle action, py::handle extras,
                   const ReplayOptions&, bool vector, bool same_step, bool allow_same_array);

  const Structure& observation() const { return observation_; }
  const Structure& action() const { return action_; }
  const Structure& extras() const { return extras_; }
  const Schema& schema() const { return schema_; }
  const ReplayOptions& options() const { return options_; }
  // The bytes of one transition outside a buffer.
  size_t row_bytes() const { return row_bytes_; }
  // One flag for each environment.
  Expected mask() const { return {DType::kBool, {&options_.lanes, vector_}}; }

  struct Steps {
    Rows rows;
    int64_t count;
    const uint8_t* misfit = nullptr;  // as from CardInputs::finish()
  };
  // Checks and converts every argument, into host memory or the card's.
  Steps read(const StepArguments&, Inputs&) const;
  Steps read(const StepArguments&, CardInputs&) const;

 private:
  // One pointer for each field of obs, next_obs, action and extras, then reward and the flags.
  size_t array_count() const {
    return 2 * observation_.size() + action_.size() + extras_.size() + 3;
  }
  Rows rows_of(const std::byte* const* arrays) const;
  template <class Take>
  int64_t take_all(const StepArguments&, const std::byte** arrays, Inputs&, Take) const;
  int64_t take_on_host(const StepArguments&, const std::byte** arrays, Inputs&) const;
  void use_final_observations(const std::byte** arrays, py::handle infos, int64_t steps,
                              Inputs&) const;

  Structure observation_, action_, extras_;
  Schema schema_;
  ReplayOptions options_;
  bool vector_, same_step_, allow_same_array_;
  size_t row_bytes_ = 32;
};

}  // namespace pyrl
