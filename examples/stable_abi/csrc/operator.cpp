#include <Python.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

cudaError_t launch_relu(float *values, long count, cudaStream_t stream);

static void relu_(torch::stable::Tensor values) {
    STD_TORCH_CHECK(values.scalar_type() == torch::headeronly::ScalarType::Float && values.is_contiguous(),
                    "relu_ takes a contiguous float32 tensor");
    torch::stable::accelerator::DeviceGuard guard(values.get_device_index());
    void *stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(values.get_device_index(), &stream));
    cudaError_t status = launch_relu(static_cast<float *>(values.data_ptr()), values.numel(),
                                     static_cast<cudaStream_t>(stream));
    STD_TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
}

STABLE_TORCH_LIBRARY(stable_abi, library) { library.def("relu_(Tensor(a!) values) -> ()"); }
STABLE_TORCH_LIBRARY_IMPL(stable_abi, CUDA, library) { library.impl("relu_", TORCH_BOX(&relu_)); }

static PyObject *driver_version(PyObject *, PyObject *) {
    int version = 0;
    if (CUresult status = cuDriverGetVersion(&version))
        return PyErr_Format(PyExc_RuntimeError, "cuDriverGetVersion failed with error %d", status);
    return PyLong_FromLong(version);
}

static PyMethodDef methods[] = {{"driver_version", driver_version, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
