/* What we use of the interpreter's C library, which may be any version of glibc or musl. */
#ifndef DANDELION_PYTHON_LIBC_H
#define DANDELION_PYTHON_LIBC_H

#include <stddef.h>
#include <stdint.h>

enum { CLOCK_MONOTONIC = 1, F_GETFL = 3, O_WRONLY = 1, O_RDWR = 2, SEEK_CUR = 1, MAP_PRIVATE = 2, MAP_ANONYMOUS = 0x20, PT_LOAD = 1 };

enum { EPERM = 1, EINTR = 4, EFBIG = 27, FIRST_SOCKET_ERROR = 88 };

#define RTLD_NEXT ((void *)-1)

struct timespec {
    long seconds, nanoseconds;
};

typedef struct {
    uint32_t type, flags;
    uint64_t offset, address, physical_address, file_size, size, alignment;
} program_header;

struct dl_phdr_info {
    uintptr_t base;
    const char *name;
    const program_header *headers;
    uint16_t count;
};

extern char **environ;

_Noreturn void _exit(int code);
void *calloc(size_t count, size_t size);
int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *context);
void *dlsym(void *library, const char *name);
int fcntl(int descriptor, int command, ...);
char *getenv(const char *name);
long lseek(int descriptor, long offset, int from);
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *memory, int byte, size_t size);
void *mmap(void *address, size_t size, int rights, int flags, int descriptor, long offset);
long readlink(const char *path, char *buffer, size_t size);
int strcmp(const char *one, const char *other);
size_t strlen(const char *text);
int strncmp(const char *one, const char *other, size_t limit);
char *strstr(const char *text, const char *part);
int unsetenv(const char *name);
long write(int descriptor, const void *data, size_t size);

#endif
