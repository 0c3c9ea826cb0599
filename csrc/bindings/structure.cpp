#include "bindings/structure.h"

#include <pybind11/stl.h>

#include "core/text.h"

namespace pyrl {

constexpr int kMaxDepth = 32;
constexpr size_t kMaxFields = 1024;
constexpr size_t kMaxFieldAxes = 16;
constexpr double kMaxFieldBytes = 1 << 30;

Structure::Structure(py::handle description) { root_ = parse(description, "", 0); }

static Field parse_field(py::handle description, const std::string& path) {
  auto [shape, dtype] = description.cast<std::pair<std::vector<int64_t>, py::dtype>>();
  const DType type = dtype_of(dtype);
  const std::string name = path.empty() ? "a field" : "the field " + path;
  if (type == DType::kOther)
    throw py::type_error(text(name, " has the unsupported dtype ", std::string(py::str(dtype))));
  double bytes = double(size_of(type));
  for (int64_t length : shape)
    bytes *= length < 0 ? kMaxFieldBytes + 1 : double(std::max<int64_t>(length, 1));
  if (bytes > kMaxFieldBytes || shape.size() > kMaxFieldAxes)
    throw py::value_error(text(name, " has the shape ", shape_text(shape), "; the limits are ",
                               kMaxFieldAxes, " axes and 1 GiB a step"));
  return {path, shape, type, count_of(shape) * size_of(type)};
}

Structure::Node Structure::parse(py::handle description, const std::string& path, int depth) {
  if (depth > kMaxDepth || fields_.size() >= kMaxFields)
    throw py::value_error(
        text("a space may have ", kMaxFields, " fields, nested at most ", kMaxDepth, " deep"));
  Node node{Node::kField, path, {}, {}};
  const auto add_child = [&](py::handle key, py::handle child) {
    node.keys.push_back(py::reinterpret_borrow<py::object>(key));
    node.children.push_back(parse(child, path + "[" + std::string(py::repr(key)) + "]", depth + 1));
  };
  if (py::isinstance<py::dict>(description)) {
    node.kind = Node::kDict;
    for (const auto [key, child] : description.cast<py::dict>()) add_child(key, child);
  } else if (py::isinstance<py::list>(description)) {
    node.kind = Node::kTuple;
    for (py::handle child : description) add_child(py::int_(node.keys.size()), child);
  } else {
    fields_.push_back(parse_field(description, path));
  }
  return node;
}

void Structure::flatten(const Node& node, py::handle value, const char* argument, Inputs& inputs,
                        py::handle*& out) {
  if (node.kind == Node::kField) {
    *out++ = value;
    return;
  }
  const Label label(argument, node.path);
  const bool is_dict = node.kind == Node::kDict;
  if (is_dict ? !PyDict_Check(value.ptr()) && !py::hasattr(value, "keys")
              : !PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr()))
    throw py::type_error(label + text(": expected a ", is_dict ? "dict" : "tuple", ", got ",
                                      Py_TYPE(value.ptr())->tp_name));
  const auto mismatch = [&] {
    if (!is_dict)
      return label + text(": expected ", node.keys.size(), " items, got ", py::len(value));
    return label + text(": expected the keys ", std::string(py::repr(py::cast(node.keys))),
                        ", got ", std::string(py::repr(py::list(value.attr("keys")()))));
  };
  // A TensorDict's len() is its batch size.
  const bool plain = !is_dict || PyDict_Check(value.ptr());
  if ((plain ? py::len(value) : py::len(value.attr("keys")())) != node.keys.size())
    throw py::value_error(mismatch());
  for (size_t i = 0; i < node.keys.size(); ++i) {
    const py::handle child = PyObject_GetItem(value.ptr(), node.keys[i].ptr());
    if (!child) {
      if (!PyErr_ExceptionMatches(PyExc_KeyError)) throw py::error_already_set();
      PyErr_Clear();
      throw py::value_error(mismatch());
    }
    inputs.keep(py::reinterpret_steal<py::object>(child));
    flatten(node.children[i], child, argument, inputs, out);
  }
}

const py::handle* Structure::flatten(py::handle value, const char* argument, Inputs& inputs) const {
  py::handle* const objects = inputs.room<py::handle>(size());
  py::handle* out = objects;
  flatten(root_, value, argument, inputs, out);
  return objects;
}

py::object Structure::nest(const Node& node, py::object*& objects) {
  if (node.kind == Node::kField) return std::move(*objects++);
  if (node.kind == Node::kDict) {
    py::dict nested;
    for (size_t i = 0; i < node.keys.size(); ++i)
      nested[node.keys[i]] = nest(node.children[i], objects);
    return nested;
  }
  py::tuple nested(node.children.size());
  for (size_t i = 0; i < node.children.size(); ++i) nested[i] = nest(node.children[i], objects);
  return nested;
}

}  // namespace pyrl
