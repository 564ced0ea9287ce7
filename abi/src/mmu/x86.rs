//! The stub on x86-64, where the signal stack is a part of the control area.
//!
//! The arguments of [`TRAPPED`](super::TRAPPED) are the signal, the addresses of its `siginfo_t` and `ucontext_t`, and the
//! FS and GS bases.

use crate::engine::ENGINE;
pub use crate::x86::Registers;
use crate::x86::SIGNAL_STACK;
use crate::{PAGE, WORD};

/// The address after the stub's system-call instruction.
pub const NOTIFIED_AT: usize = ENGINE + 7;

/// The answer to a notification that also resets the protection-key register, on processors that have it.
/// No queued system call returns this value: it is neither page-aligned, as from `mmap`, nor at most a
/// page, as from `pread`.
pub const RESET_KEYS: i64 = 0x1_0001;

/// Offset of the initial vector state, in the format of `xsave`.
pub const CLEAN_STATE: usize = 0;
/// Offset of the library OS's entry point, to which the stub forwards system calls by itself. It is 0 for a
/// bare function.
pub const LIBOS_ENTRY: usize = super::SYSCALL + 7 * WORD;
/// Offset of the signal stack.
pub const STACK: usize = PAGE;
/// The size of the control area, which is rounded up to whole pages.
pub const CONTROL: usize = STACK + SIGNAL_STACK;
