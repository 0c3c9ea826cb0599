#pragma once

#include "bindings/structure.h"
#include "core/transitions.h"

namespace pyrl {

// The arguments of add() or extend(), as Python gave them.
struct StepArguments {
  py::handle obs, action, reward, next_obs, terminated, truncated, extras;
};

// Translates between Python's nested values and the core's flat fields.
class TransitionFormat {
 public:
  TransitionFormat(py::handle observation, py::handle action, py::handle extras);

  const Structure& observation() const { return observation_; }
  const Structure& action() const { return action_; }
  Schema schema() const;
  // The bytes of one transition outside a buffer.
  size_t row_bytes() const { return row_bytes_; }

  // Checks and converts every argument, each with the leading axes `lead`.
  Rows read(const StepArguments&, Shape lead, bool allow_same_array, Inputs&) const;

  // Where an episode ended, replaces next_obs by infos[step]["final_obs"][lane].
  void use_final_observations(Rows&, py::handle infos, int64_t steps, int64_t lanes, Inputs&) const;

  // New arrays for `count` transitions.
  class Batch {
   public:
    Batch(const TransitionFormat&, int64_t count, bool with_length);
    const BatchArrays& arrays() const { return arrays_; }
    // pyrl.Batch's fields in order, then the lengths if asked for. Each array goes through
    // `deliver`, unless that is None.
    py::tuple finish(py::handle deliver);

   private:
    const TransitionFormat& format_;
    std::vector<py::object> objects_;
    std::vector<std::byte*> data_;
    BatchArrays arrays_;
  };

 private:
  Structure observation_, action_, extras_;
  size_t row_bytes_;
};

}  // namespace pyrl
