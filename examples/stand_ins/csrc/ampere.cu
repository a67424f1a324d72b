#include "total.cuh"

// SM 80 brought this reduction in one instruction.
__global__ void total_by_redux(int *lanes) { lanes[threadIdx.x] = __reduce_add_sync(~0u, lanes[threadIdx.x]); }

extern "C" const char *total(const int *values, int count, int *result) {
    return run_total(total_by_redux, values, count, result);
}
