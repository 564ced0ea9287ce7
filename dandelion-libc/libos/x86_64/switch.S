/* The ways into and out of the library OS on x86-64. */
    .text

/* The platform's way in: with the address that ends the call on the stack. */
    .globl _start
_start:
    mov (%rsp), %rax
    mov %rax, exit_address(%rip)
    mov paused_stack(%rip), %rax
    test %rax, %rax
    jnz resume
    /* Clear of where the next call's exit address goes. */
    sub $256, %rsp
    call start_program

/* enter_program(stack, entry) */
    .globl enter_program
enter_program:
    mov %rdi, %rsp
    xor %edx, %edx
    xor %ebp, %ebp
    jmp *%rsi

/*
 * In place of `syscall`, with the return address in rcx. The loader and the engines send the program
 * here. Keeps what the instruction keeps, but for the arithmetic flags.
 */
    .globl __dandelion_system_call
__dandelion_system_call:
    lea -128(%rsp), %rsp
    .irp register, rcx, rbp, r9, r8, r10, rdx, rsi, rdi
    push %\register
    .endr
    mov %rsp, %rbp
    and $-16, %rsp
    mov %rax, %rdi
    mov %rbp, %rsi
    call serve
    mov %rbp, %rsp
    .irp register, rdi, rsi, rdx, r10, r8, r9, rbp, rcx
    pop %\register
    .endr
    lea 128(%rsp), %rsp
    jmp *%rcx

/*
 * pause_with(has_avx) ends the call, and returns in every call that starts from its snapshot.
 * `xrstor` would bar the program from `mpk`, so the upper halves of the AVX registers go one by one.
 */
    .globl pause_with
pause_with:
    .irp register, rbx, rbp, r12, r13, r14, r15
    push %\register
    .endr
    rdfsbase %rax
    push %rax
    rdgsbase %rax
    push %rax
    push %rdi
    sub $768, %rsp
    fxsave64 (%rsp)
    test %dil, %dil
    jz 1f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vextractf128 $1, %ymm\n, 512 + 16 * \n(%rsp)
    .endr
    /* Restoring them slows later SSE code down, so that is left out if all are zero. */
    mov $32, %ecx
    xor %eax, %eax
    lea 512(%rsp), %rdi
    repe scasq
    setne 768(%rsp)
1:  mov %rsp, paused_stack(%rip)
    .globl leave_context
leave_context:
    jmp *exit_address(%rip)

resume:
    mov %rax, %rsp
    fxrstor64 (%rsp)
    cmpb $0, 768(%rsp)
    je 1f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vinsertf128 $1, 512 + 16 * \n(%rsp), %ymm\n, %ymm\n
    .endr
1:  add $776, %rsp
    pop %rax
    wrgsbase %rax
    pop %rax
    wrfsbase %rax
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
    .endr
    ret

    .section .data.dandelion, "aw"
    .balign 8
exit_address:
    .quad 0
paused_stack:
    .quad 0
