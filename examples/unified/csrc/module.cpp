#include <Python.h>

#include "kernels.h"

static PyObject *py_built_for(PyObject *, PyObject *) { return PyUnicode_FromString(built_for()); }

static PyObject *py_count_bits(PyObject *, PyObject *argument) {
    unsigned long long number = PyLong_AsUnsignedLongLong(argument);
    if (PyErr_Occurred()) return nullptr;
    int bits, arch;
    if (const char *error = count_bits(number, bits, arch)) return PyErr_Format(PyExc_RuntimeError, "%s", error);
    return Py_BuildValue("ii", bits, arch);
}

static PyMethodDef functions[] = {
    {"built_for", py_built_for, METH_NOARGS, "The __CUDA_ARCH__ values of the library that was loaded."},
    {"count_bits", py_count_bits, METH_O, "A number's set bits, and the __CUDA_ARCH__ that counted them."},
    {},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, functions};

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&module); }
