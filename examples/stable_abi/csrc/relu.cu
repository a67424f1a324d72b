__global__ void relu(float *values, long count) {
    long i = blockIdx.x * long(blockDim.x) + threadIdx.x;
    // This instruction exists in sm_90a alone, so no other target compiles.
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    if (i < count) values[i] = fmaxf(values[i], 0);
}

cudaError_t launch_relu(float *values, long count, cudaStream_t stream) {
    if (count) relu<<<(count + 127) / 128, 128, 0, stream>>>(values, count);
    return cudaGetLastError();
}
