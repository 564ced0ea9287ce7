/*
 * The system calls that the library OS adds, with which a program reaches its sets without files. They
 * fail with ENOSYS under a real kernel. Binaries hold these numbers, so they never change.
 */
#ifndef DANDELION_CALLS_H
#define DANDELION_CALLS_H

enum {
    /* (0 for inputs or 1 for outputs) gives how many sets there are. */
    DANDELION_SYS_COUNT = 0xDA00,
    /* (0 or 1, set) gives the address of the set's name, which ends in a NUL. */
    DANDELION_SYS_NAME,
    /* (set, const dandelion_item **) gives the number of items, which last as long as the call. */
    DANDELION_SYS_INPUT,
    /* (set, const dandelion_item *, flags) adds a copy of the item to an output set. With
     * NULL it adds none, but the set counts as filled, and so does not get what was printed. */
    DANDELION_SYS_OUTPUT,
    /* () says that a runtime is about to run its script, whose start-up may be shared by all calls. It gives 1 if it is. */
    DANDELION_SYS_STARTING,
    /* () touches the inputs. */
    DANDELION_SYS_READY,
    /* () ends a runtime's start-up, and forgets what that has asked for and been refused. */
    DANDELION_SYS_FORGET,
    /* () ends the program with exit code 1, as one that fails whatever its inputs. */
    DANDELION_SYS_REFUSE,
    /* () gives the monotonic clock in nanoseconds, only to make a deadline of. It does not count as a reading. */
    DANDELION_SYS_DEADLINE_BASE,
    /* () makes the keys of hash maps constants, so that drawing them does not end start-up. */
    DANDELION_SYS_FIX_HASH_KEYS,
    /* () keeps the monotonic clock from jumping to the time of each call. It then shows nothing of that time, and so
     * reading it does not count. DANDELION_SYS_DEADLINE_BASE still jumps. */
    DANDELION_SYS_STEADY_CLOCK,
    /* (request, size) starts a call, and gives a descriptor that `poll` finds readable once the reply is there. Closing
     * it cancels the call. The encoding is in abi/src/message.rs. It fails with EPERM in a function without `calls`. */
    DANDELION_SYS_CALL,
    /* (descriptor, buffer, room) waits for that reply, and gives its size. If it fits, it is copied and the descriptor
     * is closed. With a descriptor that is not blocking, it fails with EAGAIN in place of waiting. */
    DANDELION_SYS_REPLY,
    /* (descriptor) closes it. In Wasm it is not a descriptor of WASI's, so only this can. */
    DANDELION_SYS_CANCEL,
    /* (errno, buffer, room) copies the reason why a socket has just failed with that number, and gives its size. It gives
     * 0 if there is none, and when it is asked again. */
    DANDELION_SYS_REASON,
    /* (signal) has a server sent that signal, unless it is 0, halfway through its warm-up and then just before its
     * snapshot. It gives 1 during the warm-up, and else 0. It fails with EPERM in a function without `server`. */
    DANDELION_SYS_SERVER,
};

enum {
    /* The item's key counts. Without this, the result of a loop takes the key of the loop's item. */
    DANDELION_OUTPUT_KEYED = 1,
    /* The data stays as it is until the call ends, so it need not be copied. */
    DANDELION_OUTPUT_LASTS = 2,
};

#ifdef __wasm__
/* In Wasm, wasm/calls.c implements them with imports. */
long dandelion_syscall(long number, long first, long second, long third);
#elif defined __aarch64__
static inline long dandelion_syscall(long number, long first, long second, long third) {
    register long x0 __asm__("x0") = first, x1 __asm__("x1") = second, x2 __asm__("x2") = third, x8 __asm__("x8") = number;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
    return x0;
}
#else
/* The loader turns a `syscall` that is followed by this comparison into a jump. */
static inline long dandelion_syscall(long number, long first, long second, long third) {
    __asm__ volatile("syscall\n cmp $-4096, %%rax"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory", "cc");
    return number;
}
#endif

#endif
