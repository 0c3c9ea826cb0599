#include "core/tape.h"

#include <map>

#include "bindings/areas.h"
#include "bindings/inputs.h"
#include "bindings/locking.h"
#include "bindings/mlp_layout.h"

namespace pyrl {
namespace {

Operation operation_named(const std::string& name) {
  using enum Operation;
  static const std::map<std::string, Operation> known = {
      {"add", kAdd},           {"subtract", kSubtract},
      {"multiply", kMultiply}, {"divide", kDivide},
      {"minimum", kMinimum},   {"maximum", kMaximum},
      {"less", kLess},         {"less_or_equal", kLessOrEqual},
      {"equal", kEqual},       {"select", kSelect},
      {"exp", kExp},           {"log", kLog},
      {"tanh", kTanh},         {"power", kPower},
      {"truncate", kTruncate}};
  return known.at(name);
}

class BoundTape {
 public:
  explicit BoundTape(uint32_t count)
      : values_(count + kMapOverrun + 16),
        cells_(aligned(values_), count + kMapOverrun),
        tape_(cells_) {}

  std::span<float> cells() const { return cells_; }

  // Another thread may be running the tape.
  template <class Change>
  void edit(Change change) {
    std::lock_guard guard(lock_);
    change(tape_);
  }

  void run(const py::list& given, int threads) {
    std::lock_guard guard(lock_);
    const auto counts = tape_.source_counts();
    if (given.size() != counts.size()) throw py::value_error("the tape has other sources");
    Inputs inputs;
    const float** sources = inputs.room<const float*>(counts.size());
    for (size_t i = 0; i < counts.size(); ++i) {
      const View view = Inputs::view(py::object(given[i]), "a batch's field");
      if (view.count() < counts[i]) throw py::value_error("a tensor has shrunk");
      sources[i] = inputs.take_as<float>(view, {DType::kFloat32, view.shape}, "a batch's field");
    }
    AllowThreads meanwhile(tape_.multiplications() / 8);
    tape_.run({sources, counts.size()}, threads);
  }

 private:
  static float* aligned(std::vector<float>& values) {
    return values.data() + (-reinterpret_cast<uintptr_t>(values.data()) % 64) / sizeof(float);
  }

  std::vector<float> values_;
  std::span<float> cells_;
  Tape tape_;
  CallLock lock_;
};

}  // namespace

void bind_tape(py::module_& module) {
  using Place = std::optional<int64_t>;
  using Pair = std::pair<int64_t, int64_t>;
  const auto picking = [](void (Tape::*step)(int64_t, Tape::Picks, int64_t)) {
    return [step](BoundTape& self, int64_t out, int64_t rows, int64_t picks, int64_t length,
                  int64_t values, int64_t index) {
      self.edit([&](Tape& tape) { (tape.*step)(out, {rows, picks, length, index}, values); });
    };
  };
  py::class_<BoundTape>(module, "Tape")
      .def(py::init<uint32_t>())
      .def_property_readonly("cells",
                             [](const py::object& self) {
                               const auto cells = self.cast<BoundTape&>().cells();
                               return py::array_t<float>(py::ssize_t(cells.size()), cells.data(),
                                                         self);
                             })
      .def("run", &BoundTape::run)
      .def("gather", picking(&Tape::gather))
      .def("scatter_add", picking(&Tape::scatter_add))
      .def("load",
           [](BoundTape& self, int64_t out, int64_t count, size_t source) {
             self.edit([&](Tape& tape) { tape.load(out, count, source); });
           })
      .def("take",
           [](BoundTape& self, int64_t out, py::handle addresses) {
             Inputs inputs;
             std::vector<int64_t> shape;
             const auto table = inputs.take_whole<int64_t>(Inputs::view(addresses, "addresses"),
                                                           DType::kInt64, "addresses", shape);
             self.edit([&](Tape& tape) { tape.take(out, table); });
           })
      .def("map",
           [](BoundTape& self, int64_t out, int64_t count, const std::string& name,
              const std::vector<int64_t>& operands) {
             self.edit([&](Tape& tape) { tape.map(out, count, operation_named(name), operands); });
           })
      .def("mlp_forward",
           [](BoundTape& self, int64_t out, const py::tuple& layout,
              std::tuple<bool, int64_t, int64_t> weights, const std::vector<Pair>& given,
              int64_t rows, bool kept) {
             const auto [in_source, at, count] = weights;
             const Mlp mlp = MlpLayout(layout).for_rows(rows, count);
             const Tape::Weights where{in_source, at};
             std::vector<Tape::Input> inputs;
             for (const Pair& input : given) inputs.push_back({input.first, input.second});
             self.edit([&](Tape& tape) { tape.mlp_forward(out, mlp, where, inputs, kept); });
           })
      .def("mlp_backward", [](BoundTape& self, size_t forward, int64_t gradient, Place weights,
                              const std::vector<Place>& inputs) {
        self.edit([&](Tape& tape) { tape.mlp_backward(forward, gradient, weights, inputs); });
      });
}

}  // namespace pyrl
