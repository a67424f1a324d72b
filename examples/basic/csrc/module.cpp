#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <stdexcept>

#include "kernels.h"

namespace {

template <class T>
std::vector<T> from_bytes(const char* data, Py_ssize_t size) {
  std::vector<T> values(size / sizeof(T));
  std::memcpy(values.data(), data, values.size() * sizeof(T));
  return values;
}

template <class T>
PyObject* to_bytes(const std::vector<T>& values) {
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

template <class Work>
PyObject* guarded(bool same_length, Work work) {
  if (!same_length) return PyErr_Format(PyExc_ValueError, "the sequences differ in length");
  try {
    return work();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

PyObject* call_saxpy(PyObject*, PyObject* args) {
  float a;
  const char *x, *y;
  Py_ssize_t n, m;
  if (!PyArg_ParseTuple(args, "fy#y#", &a, &x, &n, &y, &m)) return nullptr;
  return guarded(n == m, [&] { return to_bytes(saxpy(a, from_bytes<float>(x, n), from_bytes<float>(y, m))); });
}

PyObject* call_histogram(PyObject*, PyObject* args) {
  const char* data;
  Py_ssize_t n;
  if (!PyArg_ParseTuple(args, "y#", &data, &n)) return nullptr;
  return guarded(true, [&] { return to_bytes(histogram(from_bytes<std::uint8_t>(data, n))); });
}

PyObject* call_max_relu(PyObject*, PyObject* args) {
  const char *a, *b;
  Py_ssize_t n, m;
  if (!PyArg_ParseTuple(args, "y#y#", &a, &n, &b, &m)) return nullptr;
  return guarded(n == m, [&] {
    Peak peak = max_relu(from_bytes<int>(a, n), from_bytes<int>(b, m));
    return Py_BuildValue("ii", peak.value, peak.arch);
  });
}

PyMethodDef methods[] = {
    {"saxpy", call_saxpy, METH_VARARGS, nullptr},
    {"histogram", call_histogram, METH_VARARGS, nullptr},
    {"max_relu", call_max_relu, METH_VARARGS, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
