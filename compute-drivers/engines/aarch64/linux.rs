//! The part of Linux's interface on AArch64 that the engines use. The monitor provides it for `cheri`.

use core::arch::asm;

pub const CLOSE_RANGE: usize = 436;
pub const EXIT_GROUP: usize = 94;
pub const GETPPID: usize = 173;
pub const MMAP: usize = 222;
pub const MPROTECT: usize = 226;
pub const MUNMAP: usize = 215;
pub const OPENAT: usize = 56;
pub const PRCTL: usize = 167;
pub const READ: usize = 63;
pub const RT_SIGACTION: usize = 134;
pub const RT_SIGPROCMASK: usize = 135;
pub const RT_SIGRETURN: usize = 139;
pub const SECCOMP: usize = 277;
pub const WRITE: usize = 64;

pub const SIGILL: usize = 4;
pub const SIGTRAP: usize = 5;
pub const SIGBUS: usize = 7;
pub const SIGSEGV: usize = 11;
pub const SIGSYS: usize = 31;

/// The codes of `SIGSEGV` for a capability's tag, seal, bounds and permissions.
pub const SEGV_CAPABILITY: core::ops::Range<usize> = 10..14;

pub const AUDIT_ARCH_AARCH64: u32 = 0xC000_00B7;

/// Marks the record of a signal frame that has the exception syndrome.
pub const ESR_MAGIC: u32 = 0x4553_5201;

/// The start of a `siginfo_t`.
#[repr(C)]
pub struct SignalInfo {
    pub signal: u32,
    pub error: u32,
    pub code: u32,
    pub address: usize,
}

/// The start of a `ucontext_t`. Records follow, up to one whose size is 0.
#[repr(C, align(16))]
pub struct SignalContext {
    pub unused: [usize; 23],
    /// `x0` to `x30`, the stack pointer in use, and the program counter.
    pub registers: [usize; 33],
    pub state: usize,
}

/// The start of such a record.
#[repr(C, align(16))]
pub struct Record {
    pub magic: u32,
    pub size: u32,
    pub value: usize,
}

/// # Safety
///
/// The call must not break anything that the engine's own code relies on, and pointers among the
/// arguments must be valid for it.
#[allow(dead_code, reason = "the monitor serves calls, and makes none")]
pub unsafe fn call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's contract.
    unsafe {
        asm!("svc #0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}
