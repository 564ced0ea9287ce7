//! What the worker and every engine program agree on.

use crate::fault::numbered;

/// The address at which an engine is linked, which is where its call gates are. It is above 4 GiB, so
/// that an x86 function which switches to 32-bit mode cannot run the same bytes as other instructions.
pub const ENGINE: usize = 0x6000_0000_0000;

/// The address that a function on `mpk` or `mmu` jumps to when it is done: the first byte of the engine.
pub const EXIT: usize = ENGINE;

/// The system calls that an engine's filter turns into notifications for the worker: `getpid`, `gettid`,
/// `getuid` and `getgid`.
///
/// The host may have a filter of its own, and of stacked filters the strictest verdict wins: an error comes
/// before a notification. So these are real calls that containers allow, and not unassigned numbers. None of
/// them changes anything if it runs.
pub const NOTIFIED: [usize; 4] =
    if cfg!(target_arch = "aarch64") { [172, 178, 174, 176] } else { [39, 186, 102, 104] };

/// Where an engine maps the memory that it shares with the worker.
pub const SHARED: usize = ENGINE + (1 << 30);

/// The descriptor under which an engine is handed that memory.
pub const SHARED_FD: usize = 0;

/// The descriptor under which an `mpk` or `mmu` engine is handed the image pool. An `mmu` process may get a stored snapshot there.
pub const POOL_FD: usize = 1;

/// The descriptor of an engine's socket to the worker.
pub const SOCKET_FD: usize = 2;

/// The signal with which the worker stops the running call.
pub const INTERRUPT: i32 = 14;

/// Each time that a context has grown by this much, the worker checks that the host has memory to spare.
pub const GROWTH_STEP: usize = 8 << 20;

/// The file and the value that make an engine the first choice of the kernel's OOM killer.
pub const OOM_SCORE: (&core::ffi::CStr, &str) = (c"/proc/self/oom_score_adj", "1000");

numbered! {
    /// Why an engine has exited, as its exit status. Each variant names what it failed to do.
    ExitReason from 64 {
        /// Set its parent-death signal, and close the descriptors that it has inherited.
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
        /// Install its seccomp filter.
        Seccomp,
        /// Find a free page on the emulated machine.
        Memory,
        /// Parse the worker's request, or pass one of its own assertions.
        Bug,
        /// Turn pointer authentication off.
        Authentication,
    }
}
