#include "in_place.cuh"

// Subtracts the mean. The block is one warp.
__global__ void center(float *values, int count) {
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += warpSize) sum += values[i];
    for (int lanes = warpSize / 2; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    for (int i = threadIdx.x; i < count; i += warpSize) values[i] -= sum / count;
}

MODULE(_center, center)
