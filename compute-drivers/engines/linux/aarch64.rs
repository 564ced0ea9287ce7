//! Linux's system calls on AArch64.

pub use crate::abi::{
    EXIT_GROUP, GETPPID, MMAP, MUNMAP, OPENAT, PRCTL, RT_SIGACTION, RT_SIGPROCMASK, SECCOMP, WRITE,
    call,
};

pub const CLOSE: usize = 57;
pub const MADVISE: usize = 233;
pub const RECVMSG: usize = 212;
pub const SENDMSG: usize = 211;
pub const SIGALTSTACK: usize = 132;

pub const AUDIT_ARCH: usize = crate::abi::AUDIT_ARCH_AARCH64 as usize;

/// Where a process's addresses may end, highest first. A kernel with 16 KiB pages often has 47 bits.
pub const ENDS: [usize; 2] = [1 << 48, 1 << 47];
