#include <Python.h>

#include "sorts.h"

namespace {

template <auto sort>
PyObject* call(PyObject*, PyObject* args) {
  int type, count;
  unsigned long long keys, positions;
  if (!PyArg_ParseTuple(args, "CKKi", &type, &keys, &positions, &count)) return nullptr;
  return PyLong_FromLong(sort(type, reinterpret_cast<void*>(keys), reinterpret_cast<std::int32_t*>(positions), count));
}

PyMethodDef methods[] = {
    {"radix_sort", call<radix_sort>, METH_VARARGS, nullptr},
    {"merge_sort", call<merge_sort>, METH_VARARGS, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
