/* The functions of libcuda with which a build asks for compute capabilities. */
#include "gpus.h"

enum { SUCCESS = 0, NO_DEVICE = 100, INVALID_DEVICE = 101 };
enum { MAJOR = 75, MINOR = 76 };

static int status_of(int device) { return sm_of(device) ? SUCCESS : INVALID_DEVICE; }

int cuInit(unsigned flags) { return gpu_count() ? SUCCESS : NO_DEVICE; }

int cuDeviceGetCount(int *count) {
    *count = gpu_count();
    return SUCCESS;
}

int cuDeviceGet(int *device, int index) {
    *device = index;
    return status_of(index);
}

int cuDeviceGetName(char *name, int size, int device) {
    write_name(name, size, device);
    return status_of(device);
}

int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = sm_of(device) / 10;
    *minor = sm_of(device) % 10;
    return status_of(device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
        case MAJOR: *value = sm_of(device) / 10; break;
        case MINOR: *value = sm_of(device) % 10; break;
        default: return NO_DEVICE;
    }
    return status_of(device);
}
