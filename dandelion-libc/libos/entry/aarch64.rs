//! The ways into and out of the library OS on AArch64.

use core::arch::global_asm;

use dandelion_abi::paging::Request;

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

    .macro address register, symbol
        adrp \register, \symbol
        add \register, \register, :lo12:\symbol
    .endm

    .macro pairs how, first, step, list:vararg
        .set at, \first
        .irp pair, \list
        \how \pair, [x16, at]
        .set at, at + \step
        .endr
    .endm

    .macro general_registers how
        pairs \how, 0, 16, "x0, x1", "x2, x3", "x4, x5", "x6, x7", "x8, x9", "x10, x11", "x12, x13", "x14, x15"
        pairs \how, 136, 16, "x17, x18", "x19, x20", "x21, x22", "x23, x24", "x25, x26", "x27, x28", "x29, x30"
    .endm

    .macro vectors how
        pairs \how, 288, 32, "q0, q1", "q2, q3", "q4, q5", "q6, q7", "q8, q9", "q10, q11", "q12, q13", "q14, q15"
        pairs \how, 544, 32, "q16, q17", "q18, q19", "q20, q21", "q22, q23", "q24, q25", "q26, q27", "q28, q29", "q30, q31"
    .endm

    .macro kept how
        pairs \how, 0, 16, "x19, x20", "x21, x22", "x23, x24", "x25, x26", "x27, x28", "x29, x30"
        pairs \how, 96, 16, "d8, d9", "d10, d11", "d12, d13", "d14, d15"
    .endm

    .macro enter handler
        mrs x0, nzcv
        str x0, [x16, 264]
        vectors stp
        mov sp, x16
        mov x0, x16
        bl \handler
    .endm

    .globl _start, __dandelion_system_call, __dandelion_exception, __dandelion_request
    .globl leave_context, pause_context, return_from_handler
    .hidden leave_context, pause_context, return_from_handler

    // The engine's way in, with the address that ends the call in x30.
    _start:
        address x0, exit_address
        str x30, [x0]
        ldr x16, [x0, 8]
        cbnz x16, 2f
        address x0, frame
        mov sp, x0
        bl {on_start}
        b 3f
    2:  kept ldp
        add sp, x16, 160
        ret

    pause_context:
        sub x16, sp, 160
        kept stp
        address x0, paused_stack
        str x16, [x0]
    leave_context:
        adrp x0, exit_address
        ldr x0, [x0, :lo12:exit_address]
        br x0

    return_from_handler:
        mov x8, 139
        svc 0

    __dandelion_exception:
        address x16, frame
        enter {on_exception}
        b 3f

    // In place of an `svc` that the loader has rewritten.
    __dandelion_system_call:
        address x16, frame
        general_registers stp
        mov x0, sp
        stp x0, x17, [x16, 248]
        str x16, [x16, 272]
        enter {on_system_call}
    3:  mov x16, sp
        vectors ldp
        ldp x0, x1, [x16, 264]
        msr nzcv, x0
        ldr x0, [x16, 248]
        mov sp, x0
        cbz x1, 4f
        general_registers ldp
        br x17
    4:  mov x0, {resume}
        mov x1, x16
    __dandelion_request:
        udf 0
        ret
    "#,
    frame_size = const size_of::<Frame>(),
    resume = const Request::Resume.number(),
    on_start = sym crate::on_start,
    on_system_call = sym crate::on_system_call,
    on_exception = sym crate::on_exception,
);
