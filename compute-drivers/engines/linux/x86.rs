//! Linux's system calls on x86-64.

use core::arch::asm;

pub const CLOSE: usize = 3;
pub const EXIT_GROUP: usize = 231;
pub const GETPPID: usize = 110;
pub const MADVISE: usize = 28;
pub const MMAP: usize = 9;
pub const MUNMAP: usize = 11;
pub const OPENAT: usize = 257;
pub const PRCTL: usize = 157;
pub const RECVMSG: usize = 47;
pub const RT_SIGACTION: usize = 13;
pub const RT_SIGPROCMASK: usize = 14;
pub const SECCOMP: usize = 317;
pub const SENDMSG: usize = 46;
pub const SIGALTSTACK: usize = 131;
pub const WRITE: usize = 1;

pub const AUDIT_ARCH: usize = 0xC000_003E;

/// Where a process's addresses may end, highest first.
pub const ENDS: [usize; 1] = [0x7FFF_FFFF_F000];

/// # Safety
///
/// As for [`syscall`](super::sys::syscall).
#[inline]
pub unsafe fn call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's contract.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}
