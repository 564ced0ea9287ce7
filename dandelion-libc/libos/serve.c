/* Sends each system call to what serves it. */
#include "libos.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "../common/calls.h"

static long transfer_one(long descriptor, bool writes, long data, long size, long position) {
    struct iovec part = {(void *)data, (size_t)size};
    return transfer((int)descriptor, writes, &part, 1, position);
}

/* For what has no effect beyond needing its file to exist. */
static long if_found(long folder, long path, int flags, long result) {
    node *entry;
    long error = look_up((int)folder, (const char *)path, path == 0 ? AT_EMPTY_PATH : flags, &entry);
    return error < 0 ? error : result;
}

static long truncate_path(const char *path, long size) {
    long descriptor = open_path(AT_FDCWD, path, O_WRONLY, 0);
    if (descriptor < 0) return descriptor;
    long result = truncate_descriptor((int)descriptor, size, false);
    close_descriptor((int)descriptor);
    return result;
}

/* Every descriptor that is asked about is ready, and none is in trouble. */
static long select_descriptors(long count, const long *sets) {
    long ready = 0;
    for (int kind = 0; kind < 3; kind++) {
        unsigned char *set = (unsigned char *)sets[kind];
        for (long i = 0; set != NULL && i < count && i < MAX_DESCRIPTORS; i++) {
            if (kind == 2) set[i / 8] = 0;
            ready += set[i / 8] >> i % 8 & 1;
        }
    }
    return ready;
}

/* Returns how many descriptors are `ready`. With none, it waits, and leaves no time in `timeout`. */
static long or_wait(long ready, long timeout, long mask) {
    long result = ready > 0 ? ready : wait_for_nothing((const struct timespec *)timeout, (const uint64_t *)mask);
    if (result == 0) *(struct timespec *)timeout = (struct timespec){0};
    return result;
}

static long serve_sets(long number, size_t a, size_t b, long c) {
    size_t count = a != 0 ? manifest.output_count : manifest.input_count;
    switch (number) {
    case DANDELION_SYS_COUNT: return (long)count;
    case DANDELION_SYS_NAME: return b < count ? (long)set_name(a != 0, b) : -EINVAL;
    case DANDELION_SYS_OUTPUT: return add_output(a, (const dandelion_item *)b, c);
    default:
        if (a >= manifest.input_count) return -EINVAL;
        await_inputs();
        *(const dandelion_item **)b = input_set(a).items;
        return (long)input_set(a).count;
    }
}

long serve(long number, const long *arguments) {
    long a = arguments[0], b = arguments[1], c = arguments[2], d = arguments[3], e = arguments[4];
    const char *first = (const char *)a, *second = (const char *)b;
    switch (number) {
    case SYS_exit:
    case SYS_exit_group: end_program((int)(a & 255));
    case DANDELION_SYS_COUNT:
    case DANDELION_SYS_NAME:
    case DANDELION_SYS_INPUT:
    case DANDELION_SYS_OUTPUT: return serve_sets(number, (size_t)a, (size_t)b, c);
    case DANDELION_SYS_READY: await_inputs(); return 0;
    case DANDELION_SYS_STARTING: begin_script(); return 0;
    case DANDELION_SYS_FORGET: end_start_up(); return 0;
    case DANDELION_SYS_REFUSE: end_call(platform.exit_code == EXIT_OUT_OF_MEMORY ? EXIT_OUT_OF_MEMORY : 1);

    case SYS_brk: return move_break((uintptr_t)a);
    case SYS_mmap:
        if (c & PROT_EXEC) return -EPERM;
        if (d & MAP_ANONYMOUS) return map_memory((uintptr_t)a, (size_t)b, (int)d);
        return map_file((uintptr_t)a, (size_t)b, (int)c, (int)d, (int)e, (size_t)arguments[5]);
    case SYS_munmap: return unmap_memory((uintptr_t)a, (size_t)b);
    case SYS_mremap: return remap_memory((uintptr_t)a, (size_t)b, (size_t)c, (int)d);
    case SYS_madvise: return advise_memory((uintptr_t)a, (size_t)b, (int)c);
    case SYS_mprotect: note_libc_start(false); return c & PROT_EXEC ? -EACCES : 0;
    case SYS_msync:
    case SYS_mlock:
    case SYS_munlock: return 0;

    case SYS_read: return transfer_one(a, false, b, c, -1);
    case SYS_write: return transfer_one(a, true, b, c, -1);
    case SYS_pread64:
    case SYS_pwrite64: return d < 0 ? -EINVAL : transfer_one(a, number == SYS_pwrite64, b, c, d);
    case SYS_readv:
    case SYS_writev: return transfer((int)a, number == SYS_writev, (const struct iovec *)b, (size_t)c, -1);
    case SYS_preadv:
    case SYS_preadv2: return transfer((int)a, false, (const struct iovec *)b, (size_t)c, d);
    case SYS_pwritev:
    case SYS_pwritev2: return transfer((int)a, true, (const struct iovec *)b, (size_t)c, d);
    case SYS_lseek: return seek((int)a, b, (int)c);
    case SYS_close: return close_descriptor((int)a);
    case SYS_dup: return duplicate((int)a, 0, false);
    case SYS_dup3: return duplicate((int)a, (int)b, true);
    case SYS_fcntl: return control((int)a, (int)b, c);
    case SYS_ioctl: return if_found(a, 0, 0, (unsigned)b == FIOCLEX || (unsigned)b == FIONCLEX || (unsigned)b == FIONBIO ? 0 : -ENOTTY);
    case SYS_ftruncate: return truncate_descriptor((int)a, b, false);
    case SYS_fallocate: return b != 0 ? -EOPNOTSUPP : truncate_descriptor((int)a, (long)((size_t)c + (size_t)d), true);
    case SYS_getdents64: return list_folder((int)a, (char *)b, (unsigned)c);
    case SYS_ppoll: return or_wait(poll_descriptors((struct pollfd *)a, (unsigned)b), c, d);
    case SYS_pselect6: return or_wait(select_descriptors((int)a, arguments + 1), e, arguments[5] != 0 ? *(const long *)arguments[5] : 0);
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_fadvise64:
    case SYS_flock:
    case SYS_fchown: return if_found(a, 0, 0, 0);
    /* Whoever tries these falls back on read and write. */
    case SYS_sendfile:
    case SYS_splice: return -EINVAL;
    case SYS_copy_file_range: return -ENOSYS;

    case SYS_openat: return open_path((int)a, second, (int)c, (uint32_t)d);
    case SYS_fstat: return describe((int)a, NULL, (struct stat *)b, AT_EMPTY_PATH);
    case SYS_newfstatat: return describe((int)a, second, (struct stat *)c, (int)d);
    case SYS_faccessat:
    case SYS_faccessat2: return check_access((int)a, second, (int)c);
    case SYS_fchmod: return change_mode((int)a, NULL, (uint32_t)b, AT_EMPTY_PATH);
    case SYS_fchmodat: return change_mode((int)a, second, (uint32_t)c, 0);
    case SYS_mkdirat: return make_folder((int)a, second, (uint32_t)c);
    case SYS_unlinkat: return remove_path((int)a, second, (int)c);
    case SYS_renameat:
    case SYS_renameat2: return rename_path((int)a, second, (int)c, (const char *)d, number == SYS_renameat2 ? (unsigned)e : 0);
    case SYS_truncate: return truncate_path(first, b);
    case SYS_chdir: return change_folder(AT_FDCWD, first, 0);
    case SYS_fchdir: return change_folder((int)a, NULL, AT_EMPTY_PATH);
    case SYS_getcwd: return current_folder((char *)a, (size_t)b);
    case SYS_readlinkat: return if_found(a, b, 0, -EINVAL);
    case SYS_fchownat: return if_found(a, b, (int)e, 0);
    case SYS_utimensat: return if_found(a, b, (int)d, 0);
    case SYS_linkat:
    case SYS_symlinkat:
    case SYS_mknodat: return -EPERM;
    default: return number >= SYS_setxattr && number <= SYS_fremovexattr ? -EOPNOTSUPP : serve_process(number, arguments);
    }
}
