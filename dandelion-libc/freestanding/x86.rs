//! For x86-64.

core::arch::global_asm!(
    r"
    .globl rust_eh_personality, _Unwind_Resume
    rust_eh_personality:
    _Unwind_Resume:
        ud2

    // String instructions are slow to start, so they are used only for copies too large for the caches.
    .globl memcpy
    memcpy:
        mov rax, rdi
        cmp rdx, 16
        jae 4f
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
    4:  cmp rdx, {long}
        ja 9f
        movups xmm4, [rsi]
        jmp 7f
    5:  sub rdx, 64
        .irp n, 0, 1, 2, 3
        movups xmm\n, [rsi + rdx + 16 * \n]
        movups [rdi + rdx + 16 * \n], xmm\n
        .endr
    7:  cmp rdx, 64
        jae 5b
    8:  sub rdx, 16
        jbe 2f
        movups xmm0, [rsi + rdx]
        movups [rdi + rdx], xmm0
        jmp 8b
    2:  movups [rdi], xmm4
        ret
    9:  mov rcx, rdx
        rep movsb
        ret

    .globl memset
    memset:
        mov r8, rdi
        mov eax, esi
        test al, al
        jnz 3f
        cmp rdx, {long}
        ja 3f
        xorps xmm0, xmm0
    2:  cmp rdx, 128
        jb 3f
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7
        movups [rdi + 16 * \n], xmm0
        .endr
        add rdi, 128
        sub rdx, 128
        jnz 2b
        jmp 4f
    3:  mov rcx, rdx
        rep stosb
    4:  mov rax, r8
        ret

    // It reports only equality, and is fast for whole pages.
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

    .globl memmove
    memmove:
        mov rax, rdi
        sub rax, rsi
        cmp rax, rdx
        jb 4f
        neg rax
        cmp rax, rdx
        jae memcpy
        mov rax, rdi
    2:  cmp rdx, 16
        jb 3f
        movups xmm0, [rsi]
        movups [rdi], xmm0
        add rsi, 16
        add rdi, 16
        sub rdx, 16
        jmp 2b
    3:  sub rdx, 1
        jb 6f
        movzx ecx, byte ptr [rsi]
        mov [rdi], cl
        inc rsi
        inc rdi
        jmp 3b
    4:  mov rax, rdi
    7:  cmp rdx, 16
        jb 5f
        sub rdx, 16
        movups xmm0, [rsi + rdx]
        movups [rdi + rdx], xmm0
        jmp 7b
    5:  sub rdx, 1
        jb 6f
        movzx ecx, byte ptr [rsi + rdx]
        mov [rdi + rdx], cl
        jmp 5b
    6:  ret

    .globl memcmp
    memcmp:
        xor eax, eax
        xor r8d, r8d
    2:  cmp r8, rdx
        je 3f
        movzx eax, byte ptr [rdi + r8]
        movzx ecx, byte ptr [rsi + r8]
        inc r8
        sub eax, ecx
        jz 2b
    3:  ret

    .globl strlen
    strlen:
        mov rax, -1
    2:  inc rax
        cmp byte ptr [rdi + rax], 0
        jne 2b
        ret
    ",
    long = const 256 << 10,
);
