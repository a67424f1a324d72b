/* Stands in for Python. `python FIRST... -- LIBRARY...` opens each library in a process of its own, after
 * the first ones, and prints a line for it: "ok" and the files that are then loaded, or the error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void PyPresent(void) {}

static int print_path(struct dl_phdr_info *info, size_t size, void *data) {
    printf("\t%s", info->dlpi_name);
    return 0;
}

int main(int count, char **words) {
    int first = 1;
    while (strcmp(words[first], "--")) first++;
    for (int library = first + 1; library < count; library++) {
        if (fork() == 0) {
            int loads = 1;
            for (int each = 1; each < first && loads; each++) loads = dlopen(words[each], RTLD_NOW) != NULL;
            if (loads && dlopen(words[library], RTLD_NOW)) {
                printf("ok");
                dl_iterate_phdr(print_path, NULL);
                printf("\n");
            } else {
                printf("%s\n", dlerror());
            }
            return 0;
        }
        wait(NULL);
    }
}
