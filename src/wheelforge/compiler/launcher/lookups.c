// Preloaded into gcc while it preprocesses: logs each path that it reads or looks for.
//
// A record is a kind, the file's inode number (0 if it is missing), a space, the path, and a zero byte.
// The kinds are R for reading, L for looking, and X for anything whose result no later look could confirm.
// lookups.py reads the log, and tests/compiler/test_lookups.py holds it against the kernel's view.

#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

// Of `fd` if that is open, and otherwise of the path. The C library's stat would come back here.
static unsigned long inode_of(const char* path, int fd) {
  struct stat status;
  if (fd >= 0) return syscall(SYS_fstat, fd, &status) ? 0 : status.st_ino;
  return syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) ? 0 : status.st_ino;
}

static void log_record(char kind, unsigned long inode, const char* path) {
  static int log = -1;
  int flags = O_WRONLY | O_APPEND | O_CLOEXEC;
  if (log < 0) log = syscall(SYS_openat, AT_FDCWD, getenv("WHEELFORGE_LOOKUPS"), flags);
  char* record;
  int size = asprintf(&record, "%c%lu %s", kind, inode, path);
  // A log with a gap must not pass for a whole one.
  if (size < 0 || write(log, record, size + 1) != size + 1) abort();
  free(record);
}

static void note_look(const char* path) {
  int error = errno;
  log_record('L', inode_of(path, -1), path);
  errno = error;
}

static void note_open(const char* path, int fd, int only_reads) {
  int error = errno;
  int is_missing = fd < 0 && (error == ENOENT || error == ENOTDIR);
  log_record(only_reads ? 'R' : 'X', is_missing ? 0 : inode_of(path, fd), path);
  errno = error;
}

#define OPEN(name)                                             \
  int name(const char* path, int flags, ...) {                 \
    va_list rest;                                              \
    va_start(rest, flags);                                     \
    int mode = va_arg(rest, int);                              \
    va_end(rest);                                              \
    int fd = syscall(SYS_openat, AT_FDCWD, path, flags, mode); \
    note_open(path, fd, (flags & O_ACCMODE) == O_RDONLY);      \
    return fd;                                                 \
  }
OPEN(open)
OPEN(open64)

#define FOPEN(name)                                            \
  FILE* name(const char* path, const char* mode) {             \
    FILE* file = REAL(name)(path, mode);                       \
    note_open(path, file ? fileno(file) : -1, mode[0] == 'r'); \
    return file;                                               \
  }
FOPEN(fopen)
FOPEN(fopen64)

// glibc has had a function `stat` only since 2.33. Before that, a header turned it into `__xstat`.
#define STAT(name, ...)                                                         \
  int logged_##name(__VA_ARGS__ const char* path, void* status) __asm__(#name); \
  int logged_##name(__VA_ARGS__ const char* path, void* status) {               \
    note_look(path);                                                            \
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);                  \
  }
STAT(__xstat, int version, )
STAT(__xstat64, int version, )
STAT(stat, )
STAT(stat64, )

int access(const char* path, int mode) {
  note_look(path);
  return REAL(access)(path, mode);
}

DIR* opendir(const char* path) {
  log_record('X', 0, path);
  return REAL(opendir)(path);
}

// For __DATE__, __TIME__ and __TIMESTAMP__.
#define CLOCK(name)                       \
  struct tm* name(const time_t* moment) { \
    log_record('X', 0, #name);            \
    return REAL(name)(moment);            \
  }
CLOCK(gmtime)
CLOCK(localtime)
