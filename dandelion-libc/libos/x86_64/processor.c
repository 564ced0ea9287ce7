/* What else of the library OS depends on x86-64, such as the system calls that later processors never had. */
#include "../libos.h"

#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <sys/time.h>

void pause_with(bool has_avx);

const char machine_name[] = "x86_64";

void pause_program(void) {
    unsigned a, b, c, d;
    __cpuid(1, a, b, c, d);
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    pause_with((c & bit_AVX) != 0 && (a & 6) == 6);
}

void call_handler(void (*handler)(int, siginfo_t *, void *), int signal, siginfo_t *info, void *context) {
    _Alignas(16) char state[512];
    __asm__ volatile("fxsave64 %0" : "=m"(state));
    handler(signal, info, context);
    __asm__ volatile("fxrstor64 %0" : : "m"(state));
}

static long set_segment(long what, long address) {
    switch (what) {
    case ARCH_SET_FS: __asm__ volatile("wrfsbase %0" : : "r"(address)); return 0;
    case ARCH_SET_GS: __asm__ volatile("wrgsbase %0" : : "r"(address)); return 0;
    case ARCH_GET_FS: __asm__ volatile("rdfsbase %0" : "=r"(*(long *)address)); return 0;
    case ARCH_GET_GS: __asm__ volatile("rdgsbase %0" : "=r"(*(long *)address)); return 0;
    default: return -EINVAL;
    }
}

#define AS(number, ...) serve(number, (const long[6]){__VA_ARGS__})

static long tell_time(long *place) {
    struct timespec now;
    AS(SYS_clock_gettime, 0, (long)&now);
    if (place != NULL) *place = now.tv_sec;
    return now.tv_sec;
}

static long poll_for(long entries, long count, int milliseconds) {
    struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return AS(SYS_ppoll, entries, count, milliseconds < 0 ? 0 : (long)&timeout);
}

static long select_for(const long *arguments, struct timeval *time) {
    struct timespec timeout = {0};
    if (time != NULL) timeout = (struct timespec){time->tv_sec + time->tv_usec / 1000000, time->tv_usec % 1000000 * 1000};
    long ready = AS(SYS_pselect6, arguments[0], arguments[1], arguments[2], arguments[3], time != NULL ? (long)&timeout : 0);
    if (ready == 0) *time = (struct timeval){0};
    return ready;
}

long serve_processor(long number, const long *arguments) {
    long a = arguments[0], b = arguments[1], c = arguments[2], no_signals = 0;
    switch (number) {
    case SYS_arch_prctl: return set_segment(a, b);
    case SYS_time: return tell_time((long *)a);
    case SYS_open: return AS(SYS_openat, AT_FDCWD, a, b, c);
    case SYS_creat: return AS(SYS_openat, AT_FDCWD, a, O_WRONLY | O_CREAT | O_TRUNC, b);
    case SYS_stat:
    case SYS_lstat: return AS(SYS_newfstatat, AT_FDCWD, a, b);
    case SYS_access: return AS(SYS_faccessat, AT_FDCWD, a, b);
    case SYS_chmod: return AS(SYS_fchmodat, AT_FDCWD, a, b);
    case SYS_mkdir: return AS(SYS_mkdirat, AT_FDCWD, a, b);
    case SYS_unlink: return AS(SYS_unlinkat, AT_FDCWD, a);
    case SYS_rmdir: return AS(SYS_unlinkat, AT_FDCWD, a, AT_REMOVEDIR);
    case SYS_rename: return AS(SYS_renameat, AT_FDCWD, a, AT_FDCWD, b);
    case SYS_readlink: return AS(SYS_readlinkat, AT_FDCWD, a);
    case SYS_chown:
    case SYS_lchown:
    case SYS_utime:
    case SYS_utimes: return AS(SYS_fchownat, AT_FDCWD, a);
    case SYS_link:
    case SYS_symlink:
    case SYS_mknod: return AS(SYS_linkat, 0);
    case SYS_dup2: return AS(SYS_dup3, a, b);
    case SYS_poll: return poll_for(a, b, (int)c);
    case SYS_select: return select_for(arguments, (struct timeval *)arguments[4]);
    case SYS_getpgrp: return AS(SYS_getpgid, 0);
    case SYS_pause: return AS(SYS_rt_sigsuspend, (long)&no_signals);
    case SYS_alarm: return 0;
    case SYS_fork:
    case SYS_vfork:
    case SYS_pipe: return AS(SYS_pipe2, 0);
    default: return refuse_call(number);
    }
}
