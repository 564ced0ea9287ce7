/* A lone process with one thread. */
#include "libos.h"

#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "../common/calls.h"

enum { SIGNALS = 64 };

typedef struct {
    void (*handler)(int, siginfo_t *, void *);
    uint64_t flags, restorer, mask;
} signal_action;

static signal_action actions[SIGNALS];
static uint64_t blocked, pending;

static long asked(uint64_t what, long result) {
    __dandelion_stderr.asked |= what;
    return result;
}

static uint64_t bit_of(long signal) { return 1ull << (signal - 1); }

static void deliver(int signal) {
    signal_action action = actions[signal - 1];
    bool is_harmless = signal == SIGCHLD || signal == SIGCONT || signal == SIGURG || signal == SIGWINCH;
    if ((uintptr_t)action.handler == (uintptr_t)SIG_DFL && !is_harmless) {
        say(signal == SIGABRT ? "dandelion: the program aborted\n" : "dandelion: the program killed itself with a signal\n");
        end_program(128 + signal);
    }
    if ((uintptr_t)action.handler > (uintptr_t)SIG_IGN) {
        if (action.flags & SA_RESETHAND) actions[signal - 1].handler = NULL;
        siginfo_t info = {.si_signo = signal};
        ucontext_t context = {0};
        uint64_t outside = blocked;
        blocked |= action.mask | (action.flags & SA_NODEFER ? 0 : bit_of(signal));
        call_handler(action.handler, signal, &info, &context);
        blocked = outside;
    }
}

static long deliver_pending(void) {
    for (uint64_t ready; (ready = pending & (~blocked | bit_of(SIGKILL))) != 0;) {
        pending &= ~(ready & -ready);
        deliver(__builtin_ctzl(ready) + 1);
    }
    return 0;
}

/* A signal can only come from the program itself, and arrives as soon as it is not blocked. */
static long raise_signal(long target, long signal) {
    /* A C library may have kept the id from before the snapshot. */
    if (target > 0 && target != FIRST_PROCESS_ID && target != process_id()) return -ESRCH;
    if (signal < 0 || signal > SIGNALS) return -EINVAL;
    if (signal > 0) pending |= bit_of(signal);
    return deliver_pending();
}

static long set_action(long signal, const signal_action *action, signal_action *old) {
    if (signal < 1 || signal > SIGNALS || (action != NULL && (signal == SIGKILL || signal == SIGSTOP))) return -EINVAL;
    signal_action previous = actions[signal - 1];
    if (action != NULL) actions[signal - 1] = *action;
    if (old != NULL) *old = previous;
    return 0;
}

static long set_mask(long how, const uint64_t *mask, uint64_t *old) {
    uint64_t previous = blocked;
    if (mask != NULL) blocked = how == SIG_BLOCK ? blocked | *mask : how == SIG_UNBLOCK ? blocked & ~*mask : *mask;
    if (old != NULL) *old = previous;
    return deliver_pending();
}

static DANDELION_NORETURN void wait_for_ever(void) {
    say("dandelion: the program waits for another thread or a signal, and a function has neither\n");
    end_program(128 + SIGABRT);
}

static long suspend(uint64_t mask) {
    if ((pending & ~mask) == 0) wait_for_ever();
    set_mask(SIG_SETMASK, &mask, &mask);
    set_mask(SIG_SETMASK, &mask, NULL);
    return -EINTR;
}

/* What `poll` and `select` do when no descriptor can become ready. */
long wait_for_nothing(const struct timespec *timeout, const uint64_t *mask) {
    return timeout != NULL ? wait_for(timeout, CLOCK_MONOTONIC, false) : suspend(mask != NULL ? *mask : blocked);
}

static long wait_on_futex(const uint32_t *word, long operation, uint32_t value, const struct timespec *timeout) {
    long clock = operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    operation &= FUTEX_CMD_MASK;
    if (operation != FUTEX_WAIT && operation != FUTEX_WAIT_BITSET) return 0;
    if (*word != value) return -EAGAIN;
    if (timeout == NULL) wait_for_ever();
    return wait_for(timeout, clock, operation == FUTEX_WAIT_BITSET) < 0 ? -EINVAL : -ETIMEDOUT;
}

static size_t memory_size(void) { return (size_t)(platform.heap_end - (const char *)&manifest); }

static long get_limit(long resource, struct rlimit *limit) {
    rlim_t stack = smaller(8 << 20, memory_size() / 4);
    rlim_t value = resource == RLIMIT_STACK ? stack : resource == RLIMIT_NOFILE ? MAX_DESCRIPTORS : RLIM_INFINITY;
    if (limit != NULL) *limit = (struct rlimit){value, value};
    return 0;
}

static long zero(long address, size_t size, long result) {
    if (address != 0) memset((void *)address, 0, size);
    return result;
}

static long set_word(long address, long value) {
    if (address != 0) *(long *)address = value;
    return value;
}

long serve_process(long number, const long *arguments) {
    long a = arguments[0], b = arguments[1], c = arguments[2], d = arguments[3];
    switch (number) {
    case SYS_getrandom: return get_random((char *)a, (size_t)b, (unsigned)c);
    case DANDELION_SYS_FIX_HASH_KEYS: fix_hash_keys(); return 0;
    case DANDELION_SYS_DEADLINE_BASE:
    case SYS_gettimeofday:
    case SYS_clock_gettime:
    case SYS_times:
    case SYS_nanosleep:
    case SYS_clock_nanosleep: return serve_clock(number, arguments);
    case SYS_clock_getres:
        if (b != 0) *(struct timespec *)b = (struct timespec){0, 1};
        return 0;

    case SYS_getpid:
    case SYS_gettid:
    case SYS_getpgid:
    case SYS_getsid: return process_id();
    case SYS_set_tid_address: return FIRST_PROCESS_ID;
    case SYS_set_robust_list: note_libc_start(true); return 0;
    case SYS_getppid: return 1;
    case SYS_getuid:
    case SYS_geteuid:
    case SYS_getgid:
    case SYS_getegid: return USER_ID;
    case SYS_setuid:
    case SYS_setgid: return a == USER_ID ? 0 : -EPERM;
    case SYS_getresuid:
    case SYS_getresgid: *(uid_t *)a = *(uid_t *)b = *(uid_t *)c = USER_ID; return 0;
    case SYS_umask: return 022;
    case SYS_uname: {
        static const struct utsname names = {.sysname = "Linux", .nodename = "dandelion", .release = "6.1.0", .version = "1"};
        *(struct utsname *)a = names;
        memcpy(((struct utsname *)a)->machine, machine_name, strlen(machine_name));
        return 0;
    }
    case SYS_sysinfo:
        *(struct sysinfo *)a = (struct sysinfo){.totalram = memory_size(), .freeram = memory_size(), .procs = 1, .mem_unit = 1};
        return 0;
    case SYS_getrlimit: return get_limit(a, (struct rlimit *)b);
    case SYS_prlimit64: return get_limit(b, (struct rlimit *)d);
    case SYS_getrusage: return zero(b, sizeof(struct rusage), 0);
    case SYS_sched_getaffinity: return b < 8 ? -EINVAL : 8 * set_word(c, 1);
    case SYS_getcpu: return zero(a, 4, 0) + zero(b, 4, 0);

    case SYS_rt_sigaction: return set_action(a, (const signal_action *)b, (signal_action *)c);
    case SYS_rt_sigprocmask: return set_mask(a, (const uint64_t *)b, (uint64_t *)c);
    case SYS_rt_sigpending: set_word(a, (long)pending); return 0;
    case SYS_sigaltstack:
        if (b != 0) *(stack_t *)b = (stack_t){.ss_flags = SS_DISABLE};
        return 0;
    case SYS_kill:
    case SYS_tkill: return raise_signal((int)a, (int)b);
    case SYS_tgkill: return raise_signal((int)b, (int)c);
    case SYS_futex: return wait_on_futex((const uint32_t *)a, b, (uint32_t)c, (const struct timespec *)d);
    case SYS_rt_sigsuspend: return suspend(*(const uint64_t *)a);

    case SYS_getgroups:
    case SYS_sched_yield:
    case SYS_setrlimit:
    case SYS_sync: return 0;
    case SYS_prctl: return -EINVAL;
    /* Libraries try these, and have another way. */
    case SYS_rseq:
    case SYS_statx:
    case SYS_clone3:
    case SYS_membarrier: return -ENOSYS;

    case SYS_socket:
    case SYS_socketpair: return asked(ASKED_SOCKET, -EAFNOSUPPORT);
    case SYS_getsockname:
    case SYS_getpeername:
    case SYS_getsockopt: return -ENOTSOCK;
    case SYS_clone: return a & CLONE_THREAD ? asked(ASKED_THREAD, -EAGAIN) : asked(ASKED_PROCESS, -ENOSYS);
    case SYS_execve:
    case SYS_execveat:
    case SYS_pipe2: return asked(ASKED_PROCESS, -ENOSYS);
    case SYS_wait4:
    case SYS_waitid: return -ECHILD;
    default: return serve_processor(number, arguments);
    }
}

long refuse_call(long number) {
    /* The number of the first goes in the high half. */
    return asked(__dandelion_stderr.asked & ASKED_OTHER ? 0 : ASKED_OTHER | (uint64_t)number << 32, -ENOSYS);
}
