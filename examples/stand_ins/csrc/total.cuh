#pragma once
#include <algorithm>

// Adds up to 32 numbers with one warp of a kernel. Returns an error's text, or null.
inline const char *run_total(void (*kernel)(int *), const int *values, int count, int *total) {
    if (count > 32) return "at most 32 numbers fit one warp";
    int *lanes;
    if (cudaError_t status = cudaMallocManaged(&lanes, 32 * sizeof(int))) return cudaGetErrorString(status);
    std::fill(std::copy_n(values, count, lanes), lanes + 32, 0);
    kernel<<<1, 32>>>(lanes);
    cudaError_t status = cudaGetLastError();
    if (!status) status = cudaDeviceSynchronize();
    if (!status) *total = lanes[0];
    cudaFree(lanes);
    return status ? cudaGetErrorString(status) : nullptr;
}
