//! What the worker and every engine program agree on.

use crate::fault::numbered;

/// Where an engine is linked, and so where its gates lie. Above 4 GiB, so that an x86 function which
/// drops to 32-bit mode cannot run the same bytes as other instructions.
pub const ENGINE: usize = 0x6000_0000_0000;

/// Where an engine maps the memory that it shares with the worker.
pub const SHARED: usize = ENGINE + (1 << 30);

/// The descriptor under which an engine is handed that memory.
pub const SHARED_FD: usize = 0;

/// The descriptor under which an x86 engine is handed the image pool.
pub const POOL_FD: usize = 1;

/// The descriptor of an engine's socket to the worker.
pub const SOCKET_FD: usize = 2;

/// The signal with which the worker stops the running call.
pub const INTERRUPT: i32 = 14;

/// Each time that a context has grown by this much, the worker checks that the host has memory to spare.
pub const GROWTH_STEP: usize = 8 << 20;

/// Makes the kernel, when it is out of memory, kill an engine before any process that is not as willing.
pub const OOM_SCORE: (&core::ffi::CStr, &str) = (c"/proc/self/oom_score_adj", "1000");

numbered! {
    /// What an engine could not do, as its exit status.
    Refusal from 64 {
        /// Tie its life to the worker's and close other descriptors.
        Detach,
        /// Unmap the vDSO and the initial stack.
        Unmap,
        /// Map or protect memory.
        Map,
        /// Catch signals.
        Signals,
        /// Allocate protection keys.
        Keys,
        /// Turn on syscall user dispatch.
        Dispatch,
        /// Give up the system calls that it does not need.
        Seccomp,
        /// Find a free page on the emulated machine.
        Memory,
        /// Make sense of the worker's request, or of its own state.
        Bug,
    }
}
