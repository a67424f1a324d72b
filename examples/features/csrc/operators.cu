static cudaError_t apply(void (*kernel)(float *), float *value) {
    float *device;
    if (cudaError_t status = cudaMalloc(&device, sizeof *value)) return status;
    cudaMemcpy(device, value, sizeof *value, cudaMemcpyHostToDevice);
    kernel<<<1, 1>>>(device);
    cudaMemcpy(value, device, sizeof *value, cudaMemcpyDeviceToHost);
    cudaFree(device);
    return cudaGetLastError();
}

#define OPERATOR(name, formula)                   \
    __global__ void name##_kernel(float *value) { \
        float x = *value;                         \
        *value = formula;                         \
    }                                             \
    extern "C" int run_##name(float *value) { return apply(name##_kernel, value); }

OPERATOR(negate, -x)
#if WITH_GELU
OPERATOR(gelu, x * normcdff(x))
#endif
#if WITH_SIGMOID
OPERATOR(sigmoid, 1 / (1 + expf(-x)))
#endif
