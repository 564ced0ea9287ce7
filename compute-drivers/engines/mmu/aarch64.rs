//! The one page of code that stays in an `mmu` process on AArch64 beside the function.
//!
//! The function can jump anywhere in it, so the worker relies on one thing alone: when it answers a notification, the
//! process goes on at `NOTIFIED_AT`. Extensions keep adding registers, and only the kernel knows them all. So a call
//! starts with `rt_sigreturn` from a read-only frame that the kernel wrote before any function ran, and the stub reads
//! no memory until then. That also puts back the signal mask and stack, which a forged frame can change.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ptr;

use dandelion_abi::aarch64::{LINK, PC, SP};
use dandelion_abi::engine::{ExitReason, SHARED};
use dandelion_abi::layout::{READ, WRITE};
use dandelion_abi::mmu::{
    CLEAN_STACK, HAS_SYSCALL, REGISTERS, RETURNED, SAVED_STATE, STACK, STACK_SIZE, SYNCHRONISE,
    SYSCALL, TRAPPED, UNREAD,
};

use crate::abi::{ESR_MAGIC, MPROTECT, RT_SIGRETURN, Record, SIGILL, SignalContext, SignalInfo};
use crate::linux::sys;

/// A frame is a `siginfo_t` of this size, and then a [`SignalContext`].
const CONTEXT: usize = 128;
const FRAME_REGISTERS: usize = CONTEXT + offset_of!(SignalContext, registers);
const RECORDS: usize = CONTEXT + size_of::<SignalContext>();

unsafe extern "C" {
    pub fn returned(clean_frame: usize) -> !;
    fn on_signal();
    fn cleaned();
    /// Raises SIGILL, and returns the address of its frame if [`signal_taken`] handles that.
    fn take_signal() -> usize;
    fn signal_taken();
    static sigreturned: u8;
}

/// The address after the stub's `rt_sigreturn`.
pub fn sigreturn_at() -> usize {
    (&raw const sigreturned).addr()
}

/// Each process has keys of its own for signing pointers, and a snapshot or a continuation goes on in another. Without
/// them, the instructions that sign and check do nothing, as on older processors.
fn turn_authentication_off() {
    const PR_PAC_SET_ENABLED_KEYS: usize = 60;
    const ALL_KEYS: usize = 0xF;
    // SAFETY: the engine's own code signs nothing. It fails where there are no keys.
    unsafe { sys::syscall(sys::PRCTL, [PR_PAC_SET_ENABLED_KEYS, ALL_KEYS, 0]) };
    for modifier in 0..16_usize {
        let signed: usize;
        // SAFETY: `pacia1716` only changes `x17`.
        unsafe { asm!("hint 8", in("x16") modifier, inlateout("x17") SHARED => signed) };
        if signed != SHARED {
            sys::exit(ExitReason::Authentication);
        }
    }
}

/// Makes the frame that calls start from, and sends all signals to the stub. Returns the address of that frame.
///
/// # Safety
///
/// May be called once, while nothing is mapped at the two stacks.
pub unsafe fn catch_signals(page_size: usize, has_sme: bool) -> usize {
    const MAP_ANONYMOUS: usize = 0x20;
    turn_authentication_off();
    let size = STACK_SIZE.max(page_size);
    let [clean, stack] = [CLEAN_STACK, STACK].map(|start| start..start + size);
    // SAFETY: the caller's contract. The kernel writes a whole frame, whose first record holds the vectors.
    unsafe {
        for range in [clean.clone(), stack.clone()] {
            sys::map(range, READ | WRITE, sys::MAP_PRIVATE | MAP_ANONYMOUS, usize::MAX, 0);
        }
        sys::catch([SIGILL], signal_taken, clean);
        let frame = take_signal();
        let context = &mut *ptr::with_exposed_provenance_mut::<SignalContext>(frame + CONTEXT);
        // Its `stack_t`. The kernel would not load that if the frame's stack pointer lay in a stack that the
        // function has set, but 0 lies in none.
        context.unused[2..5].copy_from_slice(&[stack.start, 0, size]);
        context.registers = [0; _];
        context.registers[1..3].copy_from_slice(&[size, has_sme.into()]);
        context.registers[PC] = (cleaned as *const ()).addr();
        let vectors = frame + RECORDS + size_of::<Record>();
        ptr::with_exposed_provenance_mut::<u128>(vectors).write_bytes(0, 32);
        sys::require(MPROTECT, [CLEAN_STACK, size, READ], ExitReason::Map);
        sys::catch(sys::FAULTS, on_signal, stack);
        frame
    }
}

global_asm!(
    r#"
    .globl setup_call, setup_called_at, take_signal, signal_taken
    setup_call:
        mov x8, x3
        svc 0
    setup_called_at:
        ret

    take_signal:
        mov x9, sp
        mov x10, x29
        mov x11, x30
        udf 0
    signal_taken:
        mov x0, sp
        mov sp, x9
        mov x29, x10
        ret x11

    .macro constant register, value
        movz \register, (\value >> 32) & 0xFFFF, lsl 32
        movk \register, (\value >> 16) & 0xFFFF, lsl 16
    .endm

    // Copies the 33 registers from x9 to x10.
    .macro copy_registers
        mov x11, 33
    2:  ldr x12, [x9], 8
        str x12, [x10], 8
        subs x11, x11, 1
        b.ne 2b
    .endm

    .pushsection .gates, "ax"
    .globl returned, on_signal, cleaned, sigreturned
    returned:
        mov x8, {returned}
    notify:
        svc 0
        // The answer is the clean frame at the start of a call, and negative if a queued system call has failed.
        constant x9, {clean_stack}
        eor x9, x9, x0
        lsr x9, x9, 16
        cbz x9, sigreturn
        tbz x0, 63, next
        udf 0

    cleaned:
        msr tpidr_el0, xzr
        cbz x2, 2f
        // SME's TPIDR2_EL0, which `rt_sigreturn` loads only from Linux 6.5 on.
        msr S3_3_C13_C0_5, xzr
    2:  constant x0, {stack}
    3:  stp q0, q0, [x0]
        stp q0, q0, [x0, 32]
        add x0, x0, 64
        subs x1, x1, 64
        b.ne 3b

    next:
        constant x7, {control}
        str xzr, [x7, {unread}]
        ldr x9, [x7, {has_syscall}]
        cbz x9, resume
        add x7, x7, {syscall}
        ldp x8, x0, [x7]
        ldp x1, x2, [x7, 16]
        ldp x3, x4, [x7, 32]
        ldr x5, [x7, 48]
        cmp x8, {synchronise}
        b.ne notify
        // The pages at x0, of the length x1. A line of the data cache has x2 bytes, and one of the other x3.
        mov x9, 0
    2:  add x10, x0, x9
        dc cvau, x10
        add x9, x9, x2
        cmp x9, x1
        b.lo 2b
        dsb ish
        mov x9, 0
    3:  add x10, x0, x9
        ic ivau, x10
        add x9, x9, x3
        cmp x9, x1
        b.lo 3b
        dsb ish
        b notify

    resume:
        ldr x0, [x7, {saved_state}]
        add x9, x7, {registers}
        cbz x0, enter
        add x10, x0, {frame_registers}
        copy_registers
    sigreturn:
        mov sp, x0
        mov x8, {rt_sigreturn}
        svc 0
    sigreturned:
        udf 0

    enter:
        ldr x30, [x9, 8 * {link}]
        ldr x16, [x9, 8 * {stack_pointer}]
        mov sp, x16
        ldr x16, [x9, 8 * {program_counter}]
        .irp n, 1, 2, 3, 4, 5, 7, 8, 9, 10
        mov x\n, 0
        .endr
        msr nzcv, xzr
        br x16

    on_signal:
        mov x4, sp
        constant x7, {control}
        str xzr, [x7, {unread}]
        add x9, x4, {frame_registers}
        add x10, x7, {registers}
        // The kernel repeats the address and the syndrome of the last fault, which may be an earlier call's.
        str xzr, [x9, -8]
        copy_registers
        mov x3, 0
        add x9, x4, {records}
        ldr w12, ={esr_magic}
    3:  ldp w10, w11, [x9]
        cmp w10, w12
        b.ne 4f
        ldr x3, [x9, 8]
        str xzr, [x9, 8]
    4:  add x9, x9, x11
        cbnz w11, 3b
        ldr w1, [x4, {code}]
        ldr x2, [x4, {address}]
        mov x8, {trapped}
        b notify
        .ltorg
    .popsection
    "#,
    returned = const RETURNED,
    trapped = const TRAPPED,
    synchronise = const SYNCHRONISE,
    rt_sigreturn = const RT_SIGRETURN,
    control = const SHARED,
    stack = const STACK,
    clean_stack = const CLEAN_STACK,
    registers = const REGISTERS,
    saved_state = const SAVED_STATE,
    unread = const UNREAD,
    has_syscall = const HAS_SYSCALL,
    syscall = const SYSCALL,
    link = const LINK,
    stack_pointer = const SP,
    program_counter = const PC,
    frame_registers = const FRAME_REGISTERS,
    records = const RECORDS,
    esr_magic = const ESR_MAGIC,
    code = const offset_of!(SignalInfo, code),
    address = const offset_of!(SignalInfo, address),
);
