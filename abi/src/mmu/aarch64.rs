//! The stub on AArch64.
//!
//! The signal stack is private to the process, since Morello cannot store capabilities in shared memory. So the stub copies
//! a frame's registers to the control area and back. The arguments of [`TRAPPED`](super::TRAPPED) are the signal, its code
//! and address, the exception syndrome, and the address of the frame. That of the first notification is the address of the
//! frame that each call starts from, which is also the answer that starts one.

pub use crate::aarch64::Registers;
use crate::engine::{ENGINE, NOTIFIED, SHARED};
use crate::{MAX_PAGE, PAGE};

/// The address after the system-call instruction with which the stub notifies.
pub const NOTIFIED_AT: usize = ENGINE + 8;

/// The size of the control area, which is rounded up to whole pages.
pub const CONTROL: usize = PAGE;

/// The address of the signal stack.
pub const STACK: usize = SHARED - 2 * MAX_PAGE;

/// A queued system call before which the stub synchronises the instruction cache. Its arguments are the pages' address and
/// length, and the sizes of a line of the data cache and of the instruction cache.
pub const SYNCHRONISE: usize = NOTIFIED[2];

/// The address of the read-only stack with the frame that each call starts from.
pub const CLEAN_STACK: usize = STACK - 2 * MAX_PAGE;

/// Room for a signal frame with SVE and SME vectors of 512 bits, which is the most that Linux gives by default.
pub const STACK_SIZE: usize = 16 << 10;
