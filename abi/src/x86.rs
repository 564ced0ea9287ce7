//! What the worker and its two x86-64 Linux engines agree on.

use crate::engine::NOTIFIED;

/// The protection keys that an `mpk` process gives to contexts.
pub const FUNCTION_KEYS: core::ops::Range<usize> = 2..16;

/// The notification in which an `mpk` engine waits for a batch.
///
/// The second argument of this and the next three is a sequence number. SIGSTOP or the cgroup freezer
/// interrupts the wait, even if the answer is on its way; the kernel then repeats the notification, with the same number.
pub const IDLE: usize = NOTIFIED[0];

/// The notification in which it asks for a descriptor of the shared item whose number is its argument.
pub const OPEN_INPUT: usize = NOTIFIED[1];

/// The one in which it asks for a new file for an output, whose length is its argument. The answer
/// has a descriptor in its low half and the new item's number in its high half, or is negative.
pub const CREATE_OUTPUT: usize = NOTIFIED[2];

/// The one in which it asks whether a context, whose size is its argument, may grow by another
/// [step](crate::engine::GROWTH_STEP). A negative answer is no.
pub const GROW: usize = NOTIFIED[3];

/// The word with which an `mpk` engine sends a socket in place of its seccomp listener, because Linux
/// allows a process no listener if an ancestor has one. Each request is then a message with its number and
/// argument. Each answer is a message with one word, and with the descriptor if there is one.
pub const BY_SOCKET: usize = 1;

/// Room for the largest signal frame there is.
pub const SIGNAL_STACK: usize = 16 << 10;

/// Where the registers begin in a `ucontext_t`.
pub const FRAME_REGISTERS: usize = 40;

/// Where `xsave` keeps the SSE control register.
pub const MXCSR_OFFSET: usize = 24;

/// The parts of the vector state that an engine loads, as a mask for `xrstor`: all but the AMX tiles. Linux
/// denies it those, and they lie beyond the end of a signal frame.
pub const VECTOR_PARTS: u32 = !(1 << 18);

/// The initial value of the SSE control register: round to nearest, exceptions masked.
pub const MXCSR: usize = 0x1F80;

/// The value of `RFLAGS` with only the two flags that are always set.
pub const CLEAN_FLAGS: usize = 0x202;

/// The state that a function starts or resumes with: the first 18 words as in a signal frame, then
/// the FS and GS bases.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers(pub [usize; 20]);

#[expect(missing_docs, reason = "each is the index of the register that it is named after")]
impl Registers {
    pub const R8: usize = 0;
    pub const RDI: usize = 8;
    pub const RSI: usize = 9;
    pub const RDX: usize = 12;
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
