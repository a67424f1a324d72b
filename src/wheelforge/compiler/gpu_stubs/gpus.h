/* The GPUs in WHEELFORGE_GPUS, such as "80,86". */
#include <stdio.h>
#include <stdlib.h>

/* 86 for a GPU of compute capability 8.6, and 0 if there is none with this index. */
static int sm_of(int index) {
    char *rest = getenv("WHEELFORGE_GPUS");
    int sm = 0;
    for (int i = 0; rest && i <= index; i++) {
        sm = (int)strtol(rest, &rest, 10);
        if (*rest == ',') rest++;
    }
    return sm;
}

static int gpu_count(void) {
    int count = 0;
    while (sm_of(count)) count++;
    return count;
}

static void write_name(char *name, size_t size, int index) {
    snprintf(name, size, "NVIDIA sm_%d", sm_of(index));
}
