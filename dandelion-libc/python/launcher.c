/*
 * A position-independent stand-in for a `python3` that is linked at a fixed address, which `mpk` cannot
 * hold. The dynamic linker loads libpython beside it, and main.c supplies `main`, so only the entry point is
 * left. It calls `__libc_start_main(NULL, argc, argv, NULL, NULL, the linker's finaliser, the stack's end)`.
 */
__asm__(".text\n.globl _start\n_start:\n"
#ifdef __aarch64__
        "mov x5, x0\n mov x6, sp\n ldr x1, [x6]\n add x2, x6, #8\n"
        "mov x0, xzr\n mov x3, xzr\n mov x4, xzr\n mov x29, xzr\n"
        "bl __libc_start_main\n"
#else
        "mov %rdx, %r9\n mov %rsp, %rax\n mov (%rax), %rsi\n lea 8(%rax), %rdx\n push %rax\n push %rax\n"
        "xor %edi, %edi\n xor %ecx, %ecx\n xor %r8d, %r8d\n xor %ebp, %ebp\n"
        "call __libc_start_main@PLT\n"
#endif
);
