#pragma once

#include "bindings/transition_format.h"
#include "core/sequences.h"

namespace pyrl {

// A rule for new goals, and the calls to the Python functions that judge them.
class BoundHindsight {
 public:
  // `goal` describes one goal as a Structure, and the indices are those of HindsightRule.
  BoundHindsight(std::string_view strategy, double share, py::handle goal, size_t achieved,
                 size_t desired);

  // Each function takes a batch of achieved goals, one of desired goals, and their length.
  // `reached` may be None. The verdicts live in `inputs`.
  void relabel(const TransitionFormat&, Sequences&, py::handle reward, py::handle reached,
               Inputs& inputs) const;

 private:
  void check_fits(const TransitionFormat&) const;

  Structure goal_;
  HindsightRule rule_;
};

}  // namespace pyrl
