//! The function with which `cheri` checks its own isolation before it serves anybody. Its one input
//! holds two words: what to try, and an address. Unless stopped, it succeeds.

#![no_std]
#![no_main]

core::arch::global_asm!(
    r"
    .globl _start
    _start:
        adr x9, __dandelion_system_data
        ldr x0, [x9, #56]
        ldr x0, [x0, #16]
        ldp x0, x1, [x0]
        // The kernel must not trust it with a signal's frame.
        mov x2, #0
        mov sp, x2
        cmp x0, #1
        b.lo 2f
        b.eq 3f
        cmp x0, #3
        b.lo 4f
        b.eq 5f

        // 4: fail if an earlier call's mark is still there.
        adr x0, mark
        ldrb w1, [x0]
        mov w2, #1
        strb w2, [x0]
        cbz w1, 2f
        ret
    3:  ldrb w0, [x1]
        b 2f
    4:  strb wzr, [x1]
        b 2f
        // An `mprotect` of no bytes, which is a system call that the engine itself may make.
    5:  mov x8, #{mprotect}
        mov x0, #0
        svc #0
    2:  str wzr, [x9]
        ret

    .bss
    .balign 8
    .globl __dandelion_system_data
    __dandelion_system_data:
        .zero 72
        .balign 4096
    mark:
        .zero 1
    ",
    mprotect = const if cfg!(target_os = "freebsd") { 74 } else { 226 },
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
