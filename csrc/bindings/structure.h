#pragma once

#include "bindings/inputs.h"

namespace pyrl {

struct Field {
  std::string path;  // such as ['camera'][0]
  std::vector<int64_t> shape;
  DType dtype;
  size_t bytes;
};

// Dicts and tuples of arrays, nested to any depth, as a flat list of fields.
class Structure {
 public:
  // A description is a dict of descriptions, a list of them (for a tuple), or (shape, dtype).
  explicit Structure(py::handle description);

  const std::vector<Field>& fields() const { return fields_; }
  size_t size() const { return fields_.size(); }

  // The object given for each field, in room from `inputs`, which keeps the objects alive.
  const py::handle* flatten(py::handle value, const char* argument, Inputs& inputs) const;

  // Nests one object for each field, and moves `objects` past them.
  py::object nest(py::object*& objects) const { return nest(root_, objects); }

 private:
  struct Node {
    enum { kField, kDict, kTuple } kind;
    std::string path;
    std::vector<py::object> keys;
    std::vector<Node> children;
  };

  Node parse(py::handle description, const std::string& path, int depth);
  static void flatten(const Node&, py::handle value, const char* argument, Inputs&,
                      py::handle*& out);
  static py::object nest(const Node&, py::object*& objects);

  std::vector<Field> fields_;
  Node root_;
};

}  // namespace pyrl
