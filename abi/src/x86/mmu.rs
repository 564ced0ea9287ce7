//! The memory that the worker shares with an `mmu` process: a control area, then the context.
//!
//! The function can write all of it, so the worker rewrites the control area before every call and
//! trusts nothing that it reads there. The process reaches the worker only by the one system-call
//! instruction of its read-only stub, which raises a seccomp notification.

use super::{NOTIFIED, Registers, SIGNAL_STACK};
use crate::engine::ENGINE;
use crate::{HUGE, PAGE, WORD};

/// The address after the stub's system-call instruction.
pub const NOTIFIED_AT: usize = ENGINE + 7;

/// The notification for a call that has ended, and for a process that is ready.
pub const RETURNED: usize = NOTIFIED[0];

/// The notification for a signal. Its arguments are the signal, the addresses of its `siginfo_t`
/// and `ucontext_t`, and the FS and GS bases.
pub const TRAPPED: usize = NOTIFIED[1];

/// The answer to either that also resets the protection-key register, on processors that have it.
/// No queued system call returns this value: it is neither page-aligned, as from `mmap`, nor at most a
/// page, as from `pread`.
pub const RESET_KEYS: i64 = 0x1_0001;

/// The descriptor under which the process keeps its first archive. The others follow.
pub const FIRST_ARCHIVE_FD: usize = 3;

/// Offset of the initial vector state, in the format of `xsave`.
pub const CLEAN_STATE: usize = 0;
/// Offset of the [`Registers`] to resume with.
pub const REGISTERS: usize = 1024;
/// Offset of the address of the vector state to resume with.
pub const VECTOR_STATE: usize = REGISTERS + size_of::<Registers>();
/// Offset of the library OS's entry point, to which the stub forwards system calls by itself. It is 0 for a
/// bare function.
pub const LIBOS_ENTRY: usize = VECTOR_STATE + WORD;
/// Offset of a word that the worker sets before it answers, and that the stub clears as soon as it runs.
/// If it is still set at the next notification, SIGSTOP or the cgroup freezer has made the stub miss the answer.
pub const UNREAD: usize = LIBOS_ENTRY + WORD;
/// Offset of a word that is 1 if the stub is to make the system call at [`SYSCALL`] before it resumes.
pub const HAS_SYSCALL: usize = UNREAD + WORD;
/// Offset of the next queued system call: its number and its arguments.
pub const SYSCALL: usize = HAS_SYSCALL + WORD;
/// Offset of the worker's process id, the image's address, length and offset in its file, and the number of archives.
/// They are read once at start-up.
pub const SETUP: usize = STACK - 5 * WORD;
/// Offset of the signal stack.
pub const STACK: usize = PAGE;
/// The size of the control area.
pub const CONTROL: usize = STACK + SIGNAL_STACK;

/// The offset of a context that begins at `start`. It is aligned as `start` is, for huge pages.
pub const fn context_offset(start: usize) -> usize {
    HUGE + start % HUGE
}
