#include "total.cuh"

__global__ void total_by_atomics(int *lanes) {
    if (threadIdx.x) atomicAdd(lanes, lanes[threadIdx.x]);
}

extern "C" const char *total(const int *values, int count, int *result) {
    return run_total(total_by_atomics, values, count, result);
}
