#include "kernels.h"

#define QUOTE(...) #__VA_ARGS__
#define EXPANDED(...) QUOTE(__VA_ARGS__)

__device__ int2 answer;

__global__ void count_bits_kernel(unsigned long long number) {
#ifdef __CUDA_ARCH__
    answer = {__popcll(number), __CUDA_ARCH__};
#endif
}

const char *built_for() { return EXPANDED(__CUDA_ARCH_LIST__); }

const char *count_bits(unsigned long long number, int &bits, int &arch) {
    count_bits_kernel<<<1, 1>>>(number);
    int2 result = {};
    cudaError_t status = cudaGetLastError();
    if (!status) status = cudaMemcpyFromSymbol(&result, answer, sizeof result);
    bits = result.x;
    arch = result.y;
    return status ? cudaGetErrorString(status) : nullptr;
}
