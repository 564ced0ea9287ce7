//! The compartment switch: the one way into a function, and the two ways out.
//!
//! A function runs in Restricted mode, which has a stack pointer, a thread pointer and a default data
//! capability of its own and cannot see the engine's. It holds three capabilities:
//!
//! | | Bounds | Permissions |
//! |---|---|---|
//! | Code | the pages of its code, and any between them | execute, load |
//! | Data | its context | load, store, load capabilities; not store them |
//! | Return | two capabilities of the engine's | sealed: it can only be branched through |
//!
//! It leaves through the third, or by an exception. A handler runs in Executive mode on the engine's
//! stack, so the function can neither forge a signal frame nor choose where one is written.

use core::arch::{asm, global_asm};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use dandelion_abi::engine::{ExitReason, INTERRUPT};
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::layout::Compartment;
use dandelion_memory_domains::trap::Verdict;
use dandelion_memory_domains::{Context, Pager};

use crate::os;

/// In `CCTLR_EL0`: addresses count from the base of the data and of the code capability.
const RELATIVE_ADDRESSES: usize = 0b1100;

/// Whether a signal now interrupts the function, or the few instructions next to it.
static IS_INSIDE: AtomicBool = AtomicBool::new(false);
/// Whether the worker has asked for the call to be stopped.
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// While [`IS_INSIDE`], the running call's [`TrapHandler`].
static TRAP_HANDLER: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// The engine's own `SSBS`, or 1 on a processor without that register.
static SPECULATION: AtomicUsize = AtomicUsize::new(1);

/// Takes a signal's frame, and returns whether the function resumes.
type TrapHandler<'a> = &'a mut dyn FnMut(os::Signal<'_>) -> bool;

/// What `enter` reads. Only `stack_pointer` and `gate` are addresses of the function's.
#[repr(C)]
struct Entry {
    data: [usize; 2],
    code: [usize; 2],
    start: usize,
    stack_pointer: usize,
    gate: usize,
    addressing: usize,
}

unsafe extern "C" {
    fn make_return_pair();
    fn store_return_capability(address: usize);
    fn enter(entry: &Entry);
    /// Goes to `on_signal` from either instruction set. The kernel leaves a handler in the function's.
    fn signal_entry(number: i32, info: *const c_void, frame: *mut c_void);
    /// Returns from `enter`, from however deep in a handler.
    fn leave() -> !;
}

global_asm!(
    include_str!("../aarch64/morello.s"),
    r"
    .pushsection .bss
    .balign 16
    // What `ldpbr` loads: nothing for c29, and where to go on.
    return_pair: .zero 32
    engine_stack: .zero 8
    .popsection

    .macro address d, symbol
        adrp \d, \symbol
        add \d, \d, :lo12:\symbol
    .endm

    .globl make_return_pair, store_return_capability, enter, leave, signal_entry
    signal_entry:
        adr x9, {on_signal}
        cap_from_code 9, 9
        branch 9

    make_return_pair:
        adr x0, returned
        cap_from_code 0, 0
        cap_seal_entry 0
        address x1, return_pair
        cap_store 0, 1, 16
        ret

    store_return_capability:
        address x1, return_pair
        cap_from_data 1, 1
        mov x2, #32
        cap_set_bounds 1, 2
        cap_keep 1, 2, (LOAD|LOAD_CAPABILITY)
        cap_seal_pair 1
        cap_store 1, 0
        ret

    .macro kept how
        \how x29, x30, [sp]
        \how x19, x20, [sp, #16]
        \how x21, x22, [sp, #32]
        \how x23, x24, [sp, #48]
        \how x25, x26, [sp, #64]
        \how x27, x28, [sp, #80]
        \how d8, d9, [sp, #96]
        \how d10, d11, [sp, #112]
        \how d12, d13, [sp, #128]
        \how d14, d15, [sp, #144]
    .endm

    enter:
        sub sp, sp, #160
        kept stp
        mov x1, sp
        address x2, engine_stack
        str x1, [x2]
        address x1, {is_inside}
        mov w2, #1
        strb w2, [x1]
        address x1, {is_interrupted}
        ldrb w1, [x1]
        cbnz w1, returned

        ldp x1, x2, [x0]
        sub x2, x2, x1
        cap_from_data 1, 1
        cap_set_bounds 1, 2
        cap_keep 1, 2, (LOAD|STORE|LOAD_CAPABILITY)
        cap_write RDDC_EL0, 1

        ldp x1, x2, [x0, #16]
        sub x2, x2, x1
        cap_from_code 16, 1
        cap_set_bounds 16, 2
        cap_keep 16, 2, (LOAD|EXECUTE)
        ldp x1, x2, [x0, #32]
        cap_set_address 16, 1
        cap_seal_entry 16
        msr S3_7_C4_C1_3, x2 // RSP_EL0

        // The engine's own capabilities start at 0, so this does not move its addresses.
        ldp x30, x1, [x0, #48]
        .if {has_base_offsets}
        mrs x2, S3_3_C1_C2_2 // CCTLR_EL0
        bic x3, x2, #{relative}
        orr x3, x3, x1
        cmp x3, x2
        b.eq 2f
        msr S3_3_C1_C2_2, x3
        isb
        .endif

        // Writing a register's lower half clears its upper half and its tag.
    2:  msr S3_3_C13_C0_4, xzr // RTPIDR_EL0
        msr S3_3_C13_C0_7, xzr // CID_EL0
        msr fpcr, xzr
        msr fpsr, xzr
        msr nzcv, xzr
        clrex
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        movi v\n\().2d, #0
        .endr
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28,29
        mov x\n, #0
        .endr
        branch_restricted 16

    leave:
        address x0, engine_stack
        ldr x0, [x0]
        mov sp, x0
    returned:
        address x0, {is_inside}
        strb wzr, [x0]
        // A function may have changed how the processor speculates.
        address x0, {speculation}
        ldr x0, [x0]
        tbnz x0, #0, 2f
        msr S3_3_C4_C2_6, x0 // SSBS
    2:  kept ldp
        add sp, sp, #160
        ret
        .ltorg
    ",
    is_inside = sym IS_INSIDE,
    is_interrupted = sym IS_INTERRUPTED,
    speculation = sym SPECULATION,
    on_signal = sym on_signal,
    has_base_offsets = const os::HAS_BASE_OFFSETS as u8,
    relative = const RELATIVE_ADDRESSES,
);

/// The right to run functions.
pub struct Switch(());

impl Switch {
    /// # Safety
    ///
    /// May be called once, with the processor's `features` as the kernel gives them.
    pub unsafe fn new(features: usize) -> Self {
        const HWCAP_SSBS: usize = 1 << 28;
        if features & HWCAP_SSBS != 0 {
            let own;
            // SAFETY: only reads a register, which exists.
            unsafe { asm!("mrs {}, S3_3_C4_C2_6", out(reg) own, options(nomem, nostack)) };
            SPECULATION.store(own, SeqCst);
        }
        os::catch(signal_entry);
        // SAFETY: writes only the pair, which nothing uses yet.
        unsafe { make_return_pair() };
        Self(())
    }

    /// Puts the sealed capability that ends a call at `address`.
    ///
    /// # Safety
    ///
    /// Those must be 16 aligned, writable bytes of a context, and not borrowed.
    pub unsafe fn store_return(&self, address: usize) {
        // SAFETY: the caller's contract.
        unsafe { store_return_capability(address) };
    }

    /// Runs the function of `context` until it ends.
    ///
    /// # Safety
    ///
    /// The context must be mapped where its layout says, and its bounds must hold nothing else.
    #[inline]
    pub unsafe fn run(
        &mut self,
        context: &mut Context,
        stack_pointer: usize,
        pager: &mut impl Pager,
    ) -> Result<(), Fault> {
        let Compartment { base, gate, code, data, .. } = context.layout().compartment;
        let (start, addressing) =
            (base + context.layout().entry, if base == 0 { 0 } else { RELATIVE_ADDRESSES });
        let mut verdict = Verdict::Exit;
        let mut handler: TrapHandler<'_> = &mut |signal| {
            verdict = signal.exception.handle_in_compartment(signal.registers, context, pager);
            verdict == Verdict::Resume
        };
        TRAP_HANDLER.store((&raw mut handler).cast(), SeqCst);
        // SAFETY: the caller's contract. It keeps the registers that a C function must.
        unsafe { enter(&Entry { data, code, start, stack_pointer, gate, addressing }) };
        if IS_INTERRUPTED.load(SeqCst) {
            IS_INTERRUPTED.store(false, SeqCst);
            return Err(Cause::Interrupted.with(0));
        }
        if let Verdict::Fail(fault) = verdict { Err(fault) } else { Ok(()) }
    }
}

/// No signal is ever blocked, so leaving a handler takes no system call. An interrupt of the engine
/// itself is only recorded, and acted on before the function next runs.
unsafe extern "C" fn on_signal(number: i32, info: *const c_void, frame: *mut c_void) {
    let was_inside = IS_INSIDE.swap(false, SeqCst);
    if number == INTERRUPT {
        IS_INTERRUPTED.store(true, SeqCst);
        if !was_inside {
            return;
        }
    } else if !was_inside {
        os::exit(ExitReason::Bug);
    } else {
        // SAFETY: the kernel has passed both pointers. `run` is waiting in `enter`, and has stored its
        // handler, which nothing else uses as long as `IS_INSIDE` is off.
        let goes_on = unsafe {
            (*TRAP_HANDLER.load(SeqCst).cast::<TrapHandler<'_>>())(os::Signal::read(
                number, info, frame,
            ))
        };
        IS_INSIDE.store(true, SeqCst);
        if goes_on && !IS_INTERRUPTED.load(SeqCst) {
            return;
        }
    }
    // SAFETY: `enter` has saved its stack pointer, and nothing on the stack below needs dropping.
    unsafe { leave() }
}
