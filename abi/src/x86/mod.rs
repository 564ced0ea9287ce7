//! What the worker and its two x86-64 Linux engines agree on.

pub mod mmu;
pub mod mpk;

use crate::fault::numbered;

/// Where an engine is linked, and so where its gates lie. Above 4 GiB, so that a function which
/// drops to 32-bit mode cannot run the same bytes as other instructions.
pub const ENGINE: usize = 0x6000_0000_0000;

/// The address that a function jumps to when it is done: the first byte of the engine.
pub const EXIT: usize = ENGINE;

/// Where an engine maps the memory that it shares with the worker.
pub const SHARED: usize = ENGINE + (1 << 30);

/// The descriptor under which an engine is handed that memory.
pub const SHARED_FD: usize = 0;

/// The descriptor under which an engine is handed the image pool.
pub const POOL_FD: usize = 1;

/// The descriptor of an engine's socket to the worker, over which other descriptors travel.
pub const SOCKET_FD: usize = 2;

/// Room for the largest signal frame there is.
pub const SIGNAL_STACK: usize = 16 << 10;

/// Where the registers begin in a `ucontext_t`.
pub const FRAME_REGISTERS: usize = 40;

/// Where `xsave` keeps the SSE control register.
pub const MXCSR_OFFSET: usize = 24;

/// That register's initial value: round to nearest, exceptions masked.
pub const MXCSR: usize = 0x1F80;

/// No flag but the two that are always set.
pub const CLEAN_FLAGS: usize = 0x202;

/// The state that a function starts or resumes with: the first 18 words as in a signal frame, then
/// the FS and GS bases.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers(pub [usize; 20]);

#[expect(missing_docs, reason = "each is the index of the register that it is named after")]
impl Registers {
    pub const RDI: usize = 8;
    pub const RSI: usize = 9;
    pub const RAX: usize = 13;
    pub const RCX: usize = 14;
    pub const RSP: usize = 15;
    pub const RIP: usize = 16;
    pub const FLAGS: usize = 17;
    pub const FS_BASE: usize = 18;
    pub const GS_BASE: usize = 19;

    /// The state at the start of a call, in which nothing else is set.
    #[inline]
    pub fn at_entry(entry: usize, stack_pointer: usize) -> Self {
        let mut registers = Self::default();
        registers.0[Self::RIP] = entry;
        registers.0[Self::RSP] = stack_pointer;
        registers.0[Self::FLAGS] = CLEAN_FLAGS;
        registers
    }
}

numbered! {
    /// What an engine could not do, as its exit status.
    Refusal from 64 {
        /// Tie its life to the worker's and close other descriptors.
        Detach,
        /// Unmap the vDSO and the initial stack.
        Unmap,
        /// Map or protect memory.
        Map,
        /// Catch signals on a stack of their own.
        Signals,
        /// Allocate protection keys.
        Keys,
        /// Turn on syscall user dispatch.
        Dispatch,
        /// Install its seccomp filter.
        Seccomp,

        /// Make sense of the worker's request, or of its own state.
        Bug,
    }
}
