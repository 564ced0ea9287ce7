//! The entry point, and the few routines that compiled code expects to find.

use core::arch::global_asm;

use dandelion_abi::x86::Refusal;

use super::sys;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    sys::exit(Refusal::Bug)
}

global_asm!(
    r"
    .pushsection .bss
    .balign 4096
    .zero 65536
    engine_stack_end:
    .popsection

    // The kernel's stack is about to be unmapped.
    .globl _start
    _start:
        lea rsp, [rip + engine_stack_end]
        call {main}

    .globl rust_eh_personality
    rust_eh_personality:
        ud2

    // `rep movsb` is slow to start, and most items are short.
    .globl memcpy
    memcpy:
        mov rax, rdi
        cmp rdx, 16
        ja 4f
        cmp edx, 8
        jae 3f
        test edx, edx
        jz 2f
    6:  movzx ecx, byte ptr [rsi + rdx - 1]
        mov [rdi + rdx - 1], cl
        dec edx
        jnz 6b
    2:  ret
    3:  mov rcx, [rsi]
        mov rsi, [rsi + rdx - 8]
        mov [rdi], rcx
        mov [rdi + rdx - 8], rsi
        ret
    4:  mov rcx, rdx
        rep movsb
        ret

    .globl memset
    memset:
        mov r8, rdi
        mov eax, esi
        mov rcx, rdx
        rep stosb
        mov rax, r8
        ret

    // Only ever asked whether two runs are equal, and fast for whole pages.
    .globl bcmp
    bcmp:
        xor eax, eax
    2:  cmp rdx, 32
        jb 3f
        sub rdx, 32
        movdqu xmm0, [rdi + rdx]
        movdqu xmm1, [rsi + rdx]
        movdqu xmm2, [rdi + rdx + 16]
        movdqu xmm3, [rsi + rdx + 16]
        pcmpeqb xmm0, xmm1
        pcmpeqb xmm2, xmm3
        pand xmm0, xmm2
        pmovmskb eax, xmm0
        sub eax, 0xFFFF
        jz 2b
        ret
    3:  sub rdx, 1
        jb 4f
        mov al, [rdi + rdx]
        sub al, [rsi + rdx]
        jz 3b
    4:  ret
    ",
    main = sym crate::main,
);
