#include "bindings/hindsight.h"

namespace pyrl {

static GoalChoice goal_choice(std::string_view strategy) {
  return strategy == "future"  ? GoalChoice::kFuture
         : strategy == "final" ? GoalChoice::kFinal
                               : GoalChoice::kEpisode;
}

BoundHindsight::BoundHindsight(std::string_view strategy, double share, py::handle goal,
                               size_t achieved, size_t desired)
    : goal_(goal), rule_{goal_choice(strategy), share, achieved, desired, goal_.size(), false} {}

void BoundHindsight::check_fits(const TransitionFormat& format) const {
  const std::vector<Field>& stored = format.observation().fields();
  for (const size_t first : {rule_.achieved, rule_.desired}) {
    for (size_t f = 0; f < goal_.size(); ++f) {
      if (first >= stored.size() || f >= stored.size() - first ||
          stored[first + f].bytes != goal_.fields()[f].bytes)
        throw py::value_error("hindsight: it was made for another observation space");
    }
  }
}

void BoundHindsight::relabel(const TransitionFormat& format, Sequences& drawn, py::handle reward,
                             py::handle reached, Inputs& inputs) const {
  check_fits(format);
  HindsightRule rule = rule_;
  rule.judges_endings = !reached.is_none();
  const int64_t count = drawn.choose_goals(rule);
  if (count == 0) return;
  // Each function gets its own arrays, which it is free to overwrite.
  const auto ask = [&](py::handle judge) {
    std::vector<py::object> arrays;
    std::vector<std::byte*> data;
    for (int side = 0; side < 2; ++side) {
      for (const Field& field : goal_.fields()) {
        py::array array = new_array(field.dtype, {&count, 1}, field.shape);
        data.push_back(data_of<std::byte>(array));
        arrays.push_back(std::move(array));
      }
    }
    drawn.copy_pairs(data.data(), data.data() + goal_.size());
    py::object* next = arrays.data();
    const py::object achieved = goal_.nest(next);
    return judge(achieved, goal_.nest(next), count);
  };
  // Both answer before either is read, so that no Python code runs while a view is held.
  const py::object rewards = ask(reward), endings = rule.judges_endings ? ask(reached) : py::none();
  const Shape lead(&count, 1);
  drawn.take_verdicts(inputs.take_as<float>(rewards, {DType::kFloat32, lead}, "compute_reward"),
                      rule.judges_endings ? inputs.take_as<uint8_t>(endings, {DType::kBool, lead},
                                                                    "compute_terminated")
                                          : nullptr);
}

}  // namespace pyrl
