#pragma once

#include <vector>

#include "bindings/view.h"
#include "logic/blend.h"

namespace pyrl {

// One call of a pyrl.SoftUpdate, with every pair checked and nothing written yet.
//
// It reads three members of that object. `_plan` is (target slots, source slots, first buffer),
// where a slot is (table, key) and pairs from the first buffer on are copied, as integer ones are.
// `_names` names the pairs. `_master(index)` gives a 16-bit target's float32 master, or raises.
class BlendPlan {
 public:
  BlendPlan(py::handle update, double tau);

  struct OnDevice {
    int device;
    std::vector<BlendSpan> spans;
  };
  std::vector<OnDevice> devices;
  py::list targets;
  py::list others;  // the indices of the pairs that no kernel can update

 private:
  std::vector<py::object> kept_;
};

}  // namespace pyrl
