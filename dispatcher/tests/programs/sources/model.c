/* Seeded work on files and on memory. It prints what it sees, which must be the same under a kernel. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifndef ONLY_WASI
#include <sys/mman.h>
#include <sys/syscall.h>
#endif

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(99)))

static uint64_t state = 1;

static size_t below(size_t limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static const char *any_path(void) {
    static const char *paths[] = {"a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "c/a", "./b", "d/../a", "d//b"};
    return paths[below(sizeof paths / sizeof *paths)];
}

static uint32_t sum(const char *bytes, long size) {
    uint32_t total = 0;
    while (size-- > 0) total = total * 31 + (unsigned char)*bytes++;
    return total;
}

static long list(const char *path) {
    DIR *folder = opendir(path);
    if (folder == NULL) return -1;
    long total = 0;
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) total += (long)(sum(entry->d_name, (long)strlen(entry->d_name)) % 65521);
    closedir(folder);
    return total;
}

/* WASI has other numbers for them. */
static int error_number(void) {
    static const int known[] = {0, EBADF, EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY};
    for (int i = 0; i < 8; i++) {
        if (errno == known[i]) return -i;
    }
    return errno;
}

static void use_files(void) {
    static int files[4] = {-1, -1, -1, -1};
    static char buffer[20000];
    int *file = &files[below(4)], other = files[below(4)], kind = (int)below(18);
    size_t size = below(below(4) == 0 ? sizeof buffer : 50);
    long offset = (long)below(below(4) == 0 ? 30000 : 100), result;
    const char *path = any_path(), *second = any_path();
    struct stat status;
    memset(buffer, (int)below(256), size);
    switch (kind) {
    case 0:
    case 1:
    case 2: {
        static const int flags[] = {O_RDONLY, O_RDWR, O_RDWR | O_CREAT, O_RDWR | O_CREAT | O_APPEND, O_WRONLY | O_CREAT | O_TRUNC, O_RDWR | O_CREAT | O_EXCL};
        close(*file);
        *file = open(path, flags[below(6)], 0644);
        result = *file < 0 ? -1 : fstat(*file, &status);
        /* Where a folder ends differs between file systems. */
        if (result == 0 && S_ISDIR(status.st_mode)) close(*file), *file = -1;
        break;
    }
    case 3:
    case 4: result = write(*file, buffer, size); break;
    case 5: result = pwrite(*file, buffer, size, offset); break;
    case 6: result = read(*file, buffer, size); break;
    case 7: result = pread(*file, buffer, size, offset); break;
    case 8: result = lseek(*file, offset - 20, (int)below(3)); break;
    case 9: result = ftruncate(*file, below(3) == 0 ? 0 : offset); break;
#ifdef ONLY_WASI
    case 10: result = read(other, buffer, size); break;
#else
    case 10: result = *file < 0 || dup2(other, *file) < 0 ? (errno = EBADF, -1) : 0; break;
#endif
    case 11: result = mkdir(path, 0755); break;
    case 12: result = rmdir(path); break;
    case 13: result = unlink(path); break;
    /* Several errors may apply at once. */
    case 14: result = rename(path, second), errno = 0; break;
    case 15: result = stat(path, &status) < 0 ? -1 : S_ISDIR(status.st_mode) ? 1 << 30 : status.st_size; break;
    case 16: result = fstat(*file, &status) < 0 ? -1 : status.st_size; break;
    default: result = list(below(2) ? "." : path);
    }
    printf("%d %s %s: %ld %d %x\n", kind, path, second, result, result < 0 ? error_number() : 0, kind == 6 || kind == 7 ? sum(buffer, result) : 0);
}

#ifdef ONLY_WASI
static void use_memory(void) {}
static int use_break(void) { return 1; }
#else
static void expect(const char *bytes, size_t size, char value) {
    CHECK(size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0));
}

static size_t pages(size_t size) { return (size + getpagesize() - 1) & -(size_t)getpagesize(); }

static void use_memory(void) {
    static struct {
        char *bytes, value;
        size_t size;
    } areas[64];
    size_t index = below(64), size = 1 + below(below(4) == 0 ? 400000 : 9000), old = areas[index].size;
    char *bytes = areas[index].bytes, value = areas[index].value;
    int is_mapped = index % 2;
    expect(bytes, old, value);
    if (is_mapped) size = pages(size);
    if (old == 0) {
        bytes = is_mapped ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : calloc(size, 1);
        expect(bytes, size, 0);
    } else if (below(3) == 0) {
        is_mapped ? CHECK(munmap(bytes, old) == 0) : free(bytes);
        bytes = NULL, size = 0;
    } else if (is_mapped && below(4) == 0) {
        size = old;
        if (below(2)) CHECK(madvise(bytes, old, MADV_DONTNEED) == 0);
        else CHECK(mmap(bytes, old, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == bytes);
        expect(bytes, size, 0);
    } else {
        bytes = is_mapped ? mremap(bytes, old, size, MREMAP_MAYMOVE) : realloc(bytes, size);
        expect(bytes, size < old ? size : old, value);
        if (is_mapped && size > old) expect(bytes + old, size - old, 0);
    }
    areas[index].bytes = bytes, areas[index].size = size, areas[index].value = (char)(1 + below(100));
    if (size > 0) memset(bytes, areas[index].value, size);
}

/* Moves the break and puts it back, behind the allocator's back. Gives whether it could grow. */
static int use_break(void) {
    char *start = (char *)syscall(SYS_brk, 0), *first = (char *)pages((size_t)start);
    size_t size = pages(1 + below(50000));
    if ((char *)syscall(SYS_brk, first + size) != first + size) return 0;
    expect(first, size, 0);
    memset(first, 1, size);
    CHECK((char *)syscall(SYS_brk, start) == start);
    return 1;
}
#endif

/* The first round is the same for every seed, and lies before the snapshot. */
int main(void) {
    CHECK(use_break() && use_break());
    for (int round = 0; round < 2; round++) {
        unsigned long seed;
        if (round == 1) CHECK(scanf("%lu", &seed) == 1), state = seed;
        for (int step = 0; step < (round == 0 ? 300 : 800); step++) use_files(), use_memory(), use_break();
    }
    return 0;
}
