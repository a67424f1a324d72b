#pragma once
#include <Python.h>

// Runs one block of a kernel over a buffer of floats, and writes the result back.
template <void (*kernel)(float *, int)>
PyObject *in_place(PyObject *, PyObject *buffer) {
    Py_buffer host;
    if (PyObject_GetBuffer(buffer, &host, PyBUF_WRITABLE)) return nullptr;
    float *device = nullptr;
    cudaError_t status = cudaMalloc(&device, host.len);
    if (!status) status = cudaMemcpy(device, host.buf, host.len, cudaMemcpyHostToDevice);
    if (!status) {
        kernel<<<1, 32>>>(device, host.len / sizeof(float));
        status = cudaGetLastError();
    }
    if (!status) status = cudaMemcpy(host.buf, device, host.len, cudaMemcpyDeviceToHost);
    cudaFree(device);
    PyBuffer_Release(&host);
    if (status) return PyErr_Format(PyExc_RuntimeError, "CUDA: %s", cudaGetErrorString(status));
    Py_RETURN_NONE;
}

#define MODULE(name, kernel)                                                                    \
    static PyMethodDef methods[] = {{"run", in_place<kernel>, METH_O, nullptr}, {}};            \
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, #name, nullptr, 0, methods};        \
    PyMODINIT_FUNC PyInit_##name() { return PyModuleDef_Init(&definition); }
