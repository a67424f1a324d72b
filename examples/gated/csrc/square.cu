#include "in_place.cuh"

__global__ void square(float *values, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] *= values[i];
}

MODULE(_square, square)
