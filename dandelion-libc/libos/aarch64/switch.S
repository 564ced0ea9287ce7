/* The ways into and out of the library OS on AArch64. */
    .text

/* Moves the vector registers, with `stp` or `ldp`, to or from the 512 bytes at x9. */
.macro vectors how
    .irp pair, "q0, q1", "q2, q3", "q4, q5", "q6, q7", "q8, q9", "q10, q11", "q12, q13", "q14, q15", \
        "q16, q17", "q18, q19", "q20, q21", "q22, q23", "q24, q25", "q26, q27", "q28, q29", "q30, q31"
    \how \pair, [x9], #32
    .endr
.endm

.macro push_vectors
    sub sp, sp, #528
    mrs x9, fpcr
    mrs x10, fpsr
    stp x9, x10, [sp]
    add x9, sp, #16
    vectors stp
.endm

.macro pop_vectors
    add x9, sp, #16
    vectors ldp
    ldp x9, x10, [sp]
    msr fpcr, x9
    msr fpsr, x10
    add sp, sp, #528
.endm

.macro push pairs:vararg
    .irp pair, \pairs
    stp \pair, [sp, #-16]!
    .endr
.endm

.macro pop pairs:vararg
    .irp pair, \pairs
    ldp \pair, [sp], #16
    .endr
.endm

/* The platform's way in: with the address that ends the call in x30. */
    .globl _start
_start:
    adrp x0, exit_address
    add x0, x0, :lo12:exit_address
    str x30, [x0]
    ldr x0, [x0, paused_stack - exit_address]
    cbnz x0, resume
    /* Clear of where the next call's exit address goes. */
    sub sp, sp, #256
    bl start_program

/* enter_program(stack, entry) */
    .globl enter_program
enter_program:
    mov sp, x0
    mov x0, #0
    mov x29, #0
    mov x30, #0
    br x1

/*
 * In place of an `svc` that has trapped. x8 has the address to go back to, and above it the call's
 * number. The engine knows the `svc` here by its address, and puts both where they belong.
 */
    .globl __dandelion_system_call
__dandelion_system_call:
    stp x8, x30, [sp, #-16]!
    lsr x8, x8, #48
    bl direct_entry
    ldp x8, x30, [sp], #16
    svc #0

/* In place of an `svc` that the loader has rewritten. Keeps all that the instruction keeps, but x30. */
direct_entry:
    push "x29, x30", "x16, x17", "x14, x15", "x12, x13", "x10, x11", "x8, x9", "x6, x7"
    mrs x9, nzcv
    push "x9, x18", "x4, x5", "x2, x3", "x0, x1"
    mov w0, w8
    mov x1, sp
    bl serve
    pop "xzr, x1", "x2, x3", "x4, x5", "x9, x18"
    msr nzcv, x9
    pop "x6, x7", "x8, x9", "x10, x11", "x12, x13", "x14, x15", "x16, x17", "x29, x30"
    ret

/* call_handler(handler, signal, info, context) */
    .globl call_handler
call_handler:
    push "x29, x30"
    push_vectors
    mov x9, x0
    mov x0, x1
    mov x1, x2
    mov x2, x3
    blr x9
    pop_vectors
    pop "x29, x30"
    ret

/* pause_program() ends the call, and returns in every call that starts from its snapshot. */
    .globl pause_program
pause_program:
    mrs x9, tpidr_el0
    push "x29, x30", "x27, x28", "x25, x26", "x23, x24", "x21, x22", "x19, x20", "x9, xzr"
    push_vectors
    mov x1, sp
    adrp x0, paused_stack
    str x1, [x0, :lo12:paused_stack]
    .globl leave_context
leave_context:
    adrp x0, exit_address
    ldr x0, [x0, :lo12:exit_address]
    br x0

resume:
    mov sp, x0
    pop_vectors
    pop "x9, xzr", "x19, x20", "x21, x22", "x23, x24", "x25, x26", "x27, x28", "x29, x30"
    msr tpidr_el0, x9
    ret

    .section .data.dandelion, "aw"
    .balign 8
exit_address:
    .quad 0
paused_stack:
    .quad 0
