//! The ways into and out of the library OS on x86-64.

use core::arch::global_asm;

use crate::arch::Frame;

global_asm!(
    r#"
    .pushsection .bss.frame, "aw", @nobits
    .balign 16
    frame:
        .zero {frame_size}
    exit_address:
        .zero 8
    paused_stack:
        .zero 8
    .popsection

    .macro general_registers how
        .set at, 0
        .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx
        .ifc \how, save
        mov [rsp + at], \register
        .else
        mov \register, [rsp + at]
        .endif
        .set at, at + 8
        .endr
    .endm

    .macro save_vectors
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps [rsp + 144 + 16 * \n], xmm\n
        .endr
    .endm

    .globl _start, __dandelion_system_call, __dandelion_exception, __dandelion_request
    .globl leave_context, pause_context
    .hidden leave_context, pause_context

    // The engine's way in, with the address that ends the call on the stack.
    _start:
        mov rax, [rsp]
        mov [rip + exit_address], rax
        mov rsp, [rip + paused_stack]
        test rsp, rsp
        jnz 2f
        lea rsp, [rip + frame]
        mov rdi, rsp
        call {on_start}
        jmp 3f
    2:  .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
        .endr
        ret

    pause_context:
        .irp register, rbx, rbp, r12, r13, r14, r15
        push \register
        .endr
        mov [rip + paused_stack], rsp
    leave_context:
        jmp [rip + exit_address]

    __dandelion_request:
        ud2
        ret

    __dandelion_exception:
        lea rsp, [rip + frame]
        save_vectors
        mov rdi, rsp
        call {on_exception}
        jmp 3f

    // In place of `syscall`, with the return address in rcx. A goroutine has no room on its stack, so this uses none.
    __dandelion_system_call:
        mov [rip + frame + 120], rsp
        lea rsp, [rip + frame]
        general_registers save
        mov [rsp + 128], rcx
        mov qword ptr [rsp + 136], 0
        save_vectors
        mov rdi, rsp
        call {on_system_call}
    3:  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps xmm\n, [rsp + 144 + 16 * \n]
        .endr
        general_registers load
        cmp qword ptr [rsp + 136], 0
        jne 4f
        mov rsp, [rsp + 120]
        jmp rcx
    4:  push 0x2B
        push [rip + frame + 120]
        push [rip + frame + 136]
        push 0x33
        push [rip + frame + 128]
        iretq
    "#,
    frame_size = const size_of::<Frame>(),
    on_start = sym crate::on_start,
    on_system_call = sym crate::on_system_call,
    on_exception = sym crate::on_exception,
);
