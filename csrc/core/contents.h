#pragma once

#include "core/transitions.h"
#include "logic/window.h"

namespace pyrl {

// Everything that a buffer holds, wherever and however it keeps it: what a snapshot records.
class Contents {
 public:
  virtual uint64_t generator() const = 0;
  virtual double largest_priority() const = 0;
  virtual Lane lane(int64_t lane) const = 0;
  virtual bool reset_due(int64_t lane) const = 0;
  // Needs reset_due().
  virtual const std::byte* final_obs(int64_t lane, size_t field) const = 0;

  virtual StepHead head(Place) const = 0;
  virtual const std::byte* obs(Place, size_t field) const = 0;
  virtual const std::byte* next_obs(Place, size_t field) const = 0;
  virtual const std::byte* payload(Place, size_t field) const = 0;
  // Needs a buffer with priorities.
  virtual double priority(Place) const = 0;

 protected:
  ~Contents() = default;
};

}  // namespace pyrl
