//! The memory that the worker shares with an `mmu` process: a control area, then the context.
//!
//! The function can write all of it, so the worker rewrites the control area before every call and
//! trusts nothing that it reads there. The process reaches the worker only by one system-call
//! instruction of its read-only stub, which raises a seccomp notification.

#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

use crate::engine::NOTIFIED;
use crate::{HUGE, PAGE, WORD};
pub use processor::*;

/// The notification for a call that has ended, and for a process that is ready.
pub const RETURNED: usize = NOTIFIED[0];

/// The notification for a signal. Its arguments depend on the processor.
pub const TRAPPED: usize = NOTIFIED[1];

/// The descriptor under which the process keeps its first archive. The others follow.
pub const FIRST_ARCHIVE_FD: usize = 3;

/// Offset of the registers to resume with.
pub const REGISTERS: usize = 1024;
/// Offset of the address of the rest of the state to resume with, as the kernel has saved that.
pub const SAVED_STATE: usize = REGISTERS + size_of::<Registers>();
/// Offset of a word that the worker sets before it answers, and that the stub clears as soon as it runs.
/// If it is still set at the next notification, SIGSTOP or the cgroup freezer has made the stub miss the answer.
pub const UNREAD: usize = SAVED_STATE + WORD;
/// Offset of a word that is 1 if the stub is to make the system call at [`SYSCALL`] before it resumes.
pub const HAS_SYSCALL: usize = UNREAD + WORD;
/// Offset of the next queued system call: its number and its arguments.
pub const SYSCALL: usize = HAS_SYSCALL + WORD;
/// Offset of the worker's process id; the image's address, length and offset in its file; the number of archives; the size
/// of a page; and whether the processor has Arm's SME. They are read once at start-up.
pub const SETUP: usize = PAGE - 7 * WORD;

/// The offset of a context that begins at `start`. It is aligned as `start` is, for huge pages.
pub const fn context_offset(start: usize) -> usize {
    HUGE + start % HUGE
}
