//! For AArch64.

core::arch::global_asm!(
    r"
    .globl rust_eh_personality, _Unwind_Resume
    rust_eh_personality:
    _Unwind_Resume:
        udf #0

    .globl memcpy
    memcpy:
        mov x3, x0
    2:  cmp x2, #64
        b.lo 3f
        ldp q0, q1, [x1], #32
        ldp q2, q3, [x1], #32
        stp q0, q1, [x3], #32
        stp q2, q3, [x3], #32
        sub x2, x2, #64
        b 2b
    3:  cmp x2, #8
        b.lo 4f
        ldr x4, [x1], #8
        str x4, [x3], #8
        sub x2, x2, #8
        b 3b
    4:  cbz x2, 5f
        ldrb w4, [x1], #1
        strb w4, [x3], #1
        sub x2, x2, #1
        b 4b
    5:  ret

    // It avoids `dc zva`, after which the emulator goes on running the code that was there.
    .globl memset
    memset:
        mov x3, x0
        dup v0.16b, w1
    2:  cmp x2, #128
        b.lo 3f
        .rept 4
        stp q0, q0, [x3], #32
        .endr
        sub x2, x2, #128
        b 2b
    3:  cbz x2, 4f
        strb w1, [x3], #1
        sub x2, x2, #1
        b 3b
    4:  ret

    // It reports only equality.
    .globl bcmp
    bcmp:
        mov x3, x0
        mov w0, #1
    2:  cmp x2, #16
        b.lo 3f
        ldp x4, x5, [x3], #16
        ldp x6, x7, [x1], #16
        sub x2, x2, #16
        cmp x4, x6
        ccmp x5, x7, #0, eq
        b.eq 2b
        ret
    3:  cbz x2, 4f
        ldrb w4, [x3], #1
        ldrb w6, [x1], #1
        sub x2, x2, #1
        cmp w4, w6
        b.eq 3b
        ret
    4:  mov w0, #0
        ret

    // `memcpy` goes upwards, and loads each piece before it stores it.
    .globl memmove
    memmove:
        sub x3, x0, x1
        cmp x3, x2
        b.hs memcpy
    2:  cmp x2, #8
        b.lo 3f
        sub x2, x2, #8
        ldr x4, [x1, x2]
        str x4, [x0, x2]
        b 2b
    3:  cbz x2, 4f
        sub x2, x2, #1
        ldrb w4, [x1, x2]
        strb w4, [x0, x2]
        b 3b
    4:  ret

    .globl memcmp
    memcmp:
        mov x3, x0
        mov w0, #0
    2:  cbz x2, 3f
        ldrb w4, [x3], #1
        ldrb w5, [x1], #1
        sub x2, x2, #1
        subs w0, w4, w5
        b.eq 2b
    3:  ret

    .globl strlen
    strlen:
        mov x1, x0
        mov x0, #-1
    2:  add x0, x0, #1
        ldrb w2, [x1, x0]
        cbnz w2, 2b
        ret
    "
);
