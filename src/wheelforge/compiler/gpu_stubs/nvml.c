/* The functions of NVML with which a build asks for compute capabilities. A handle is the GPU's index plus one. */
#include "gpus.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2 };

static int status_of(long handle) { return sm_of(handle - 1) ? SUCCESS : INVALID_ARGUMENT; }

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = gpu_count();
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    *handle = index + 1L;
    return status_of(*handle);
}

int nvmlDeviceGetName(long handle, char *name, unsigned size) {
    write_name(name, size, handle - 1);
    return status_of(handle);
}

int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
    *major = sm_of(handle - 1) / 10;
    *minor = sm_of(handle - 1) % 10;
    return status_of(handle);
}

/* The names that these had before. */
int nvmlInit(void) __attribute__((alias("nvmlInit_v2")));
int nvmlDeviceGetCount(unsigned *) __attribute__((alias("nvmlDeviceGetCount_v2")));
int nvmlDeviceGetHandleByIndex(unsigned, long *) __attribute__((alias("nvmlDeviceGetHandleByIndex_v2")));
