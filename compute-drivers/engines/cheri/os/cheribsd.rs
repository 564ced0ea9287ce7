//! CheriBSD, as a hybrid 64-bit process. Written from its sources, and never run.
//!
//! Its kernel refuses system calls from code whose capability lacks a permission, which a function's
//! does. In capability mode it can be asked to raise a signal when it refuses. Not every version
//! makes that check, so the probe tries a call that capability mode alone would let through.
//!
//! Its signal frames say less than Linux's. They have the engine's stack pointer, so a stack overflow
//! looks like a full heap. Their program counter is an offset into the code capability, and must stay
//! one in a frame that is resumed: some kernels resume under the engine's capability instead, where
//! nothing is mapped at such an offset, so that the probe fails.

use core::arch::asm;
use core::ffi::c_void;

use dandelion_abi::aarch64::Registers;
use dandelion_abi::engine::{ExitReason, INTERRUPT};
use dandelion_abi::fault::Cause;
use dandelion_memory_domains::trap::aarch64::Exception;

use super::{Handler, Signal, exit, require};

pub const EXIT: usize = 1;
pub const READ: usize = 3;
pub const WRITE: usize = 4;
pub const MUNMAP: usize = 73;
pub const MPROTECT: usize = 74;
pub const MMAP: usize = 477;
const GETPID: usize = 20;
const GETPPID: usize = 39;
const SIGPROCMASK: usize = 340;
const SIGACTION: usize = 416;
const CAP_ENTER: usize = 516;
const PROCCTL: usize = 544;
const CLOSE_RANGE: usize = 575;

/// `MAP_ANON`.
pub const MAP_ZEROS: usize = 0x1000;
/// `PROT_MAX` of all three rights. Without it, a mapping may never get more than it began with.
pub const ANY_RIGHTS_LATER: usize = 7 << 16;

/// The kernel does not let a process change `CCTLR_EL0`.
pub const HAS_BASE_OFFSETS: bool = false;

const SIGILL: i32 = 4;
const SIGTRAP: i32 = 5;
const SIGFPE: i32 = 8;
const SIGBUS: i32 = 10;
const SIGSEGV: i32 = 11;
const SIGSYS: i32 = 12;
const SIGPROT: i32 = 34;

/// The start of a `siginfo_t`.
#[repr(C)]
struct SignalInfo {
    unused: [i32; 2],
    code: i32,
    sender: [i32; 3],
    address: usize,
}

/// The start of a `ucontext_t`.
#[repr(C)]
struct SignalContext {
    mask: [usize; 2],
    registers: Registers,
}

/// # Safety
///
/// As for [`require`].
pub unsafe fn call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> Result<usize, usize> {
    let (result, has_failed): (usize, usize);
    // SAFETY: the caller's contract.
    unsafe {
        asm!("svc #0", "cset x8, cs", inlateout("x8") number => has_failed, inlateout("x0") a => result,
            inlateout("x1") b => _, in("x2") c, in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    if has_failed == 0 { Ok(result) } else { Err(result) }
}

/// Makes the engine die with the `worker`, and enters Capsicum's capability mode.
pub fn confine(worker: usize) {
    const P_PID: usize = 0;
    const PROC_TRAPCAP_CTL: usize = 9;
    const PROC_PDEATHSIG_CTL: usize = 11;
    let (sigkill, enable) = (9i32, 1i32);
    // SAFETY: both requests take the address of an `int`, and no other argument is a pointer.
    unsafe {
        let own = require(GETPID, [], ExitReason::Detach);
        require(
            PROCCTL,
            [P_PID, own, PROC_PDEATHSIG_CTL, (&raw const sigkill).expose_provenance()],
            ExitReason::Detach,
        );
        require(CLOSE_RANGE, [3, u32::MAX as usize], ExitReason::Detach);
        // The worker may have died before the first of those.
        if require(GETPPID, [], ExitReason::Detach) != worker {
            exit(ExitReason::Detach);
        }
        require(
            PROCCTL,
            [P_PID, own, PROC_TRAPCAP_CTL, (&raw const enable).expose_provenance()],
            ExitReason::Seccomp,
        );
        require(CAP_ENTER, [], ExitReason::Seccomp);
    }
}

/// Sends the interrupt, and every signal that an instruction can raise, to `handler`.
pub fn catch(handler: Handler) {
    const SA_NODEFER: usize = 0x10;
    const SA_SIGINFO: usize = 0x40;
    const SIG_SETMASK: usize = 3;
    // The flags are an `int`, and the mask follows them at once.
    let (action, no_signals) = ([handler as usize, SA_SIGINFO | SA_NODEFER, 0, 0], [0usize; 2]);
    // SAFETY: the pointers are to the structures that the kernel expects.
    unsafe {
        for signal in [SIGILL, SIGTRAP, SIGFPE, SIGBUS, SIGSEGV, SIGSYS, SIGPROT, INTERRUPT] {
            require(
                SIGACTION,
                [signal as usize, action.as_ptr().expose_provenance()],
                ExitReason::Signals,
            );
        }
        require(
            SIGPROCMASK,
            [SIG_SETMASK, no_signals.as_ptr().expose_provenance()],
            ExitReason::Signals,
        );
    }
}

impl Signal<'_> {
    /// # Safety
    ///
    /// The arguments must be those of a running [`Handler`].
    pub unsafe fn read(number: i32, info: *const c_void, frame: *mut c_void) -> Self {
        const TRAP_CAP: i32 = 4;
        const LINUX_SIGBUS: usize = 7;
        // SAFETY: the caller's contract.
        let (info, frame) =
            unsafe { (&*info.cast::<SignalInfo>(), &mut *frame.cast::<SignalContext>()) };
        if let (SIGPROT, [.., program_counter]) = (number, &mut frame.registers) {
            // The address is the instruction's, not the one that it reached for. It is never resumed.
            *program_counter = info.address;
        }
        let exception = match (number, info.code) {
            // The error number has taken the place of the first argument.
            (SIGTRAP, TRAP_CAP) | (SIGSYS, _) => Exception::SystemCall { is_resumable: false },
            (SIGPROT, 1) => Exception::Capability(Cause::CapabilityBounds, info.address),
            (SIGPROT, 2) => Exception::Capability(Cause::CapabilityTag, info.address),
            (SIGPROT, 3) => Exception::Capability(Cause::CapabilitySealed, info.address),
            (SIGPROT, _) => Exception::Capability(Cause::CapabilityPermission, info.address),
            // The frame does not say whether it was a write.
            (SIGSEGV, _) => Exception::Page(Cause::Read, info.address),
            (SIGBUS, _) => Exception::Signal(LINUX_SIGBUS),
            _ => Exception::Signal(number as usize),
        };
        Self { exception, registers: &mut frame.registers }
    }
}
