#include <Python.h>

#include "cuda/launch.cuh"

// The module is one capsule, so that it needs no bindings of its own.
PyMODINIT_FUNC PyInit__cuda() {
  static pyrl::CudaKernels kernels = pyrl::all_kernels();
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "_cuda", "pyrl's CUDA kernels.", -1};
  PyObject* module = PyModule_Create(&definition);
  PyObject* capsule = PyCapsule_New(&kernels, pyrl::kCudaCapsule, nullptr);
  if (module && PyModule_AddObjectRef(module, "kernels", capsule) != 0) Py_CLEAR(module);
  Py_XDECREF(capsule);
  return module;
}
