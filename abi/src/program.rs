//! What the platform and the library OS under a program's C library agree on, beyond the
//! [tables](crate::tables). `dandelion-libc/libos/libos.h` has the other side.

/// The symbol of the library OS's entry point for system calls. On x86 it returns to `rcx`; for
/// AArch64, see [`NUMBER_SHIFT`](crate::morello::NUMBER_SHIFT).
pub const SYSTEM_CALL_SYMBOL: &str = "__dandelion_system_call";

/// The exit code for several items on a standard input that does not join them.
pub const EXIT_STDIN_ITEMS: i32 = 260;

/// The exit code with which a program pauses for its snapshot, just before it would read an input.
/// `heap_start` in its system data is then the end of the heap that it has used.
pub const EXIT_PAUSED: i32 = 261;

/// Set in an output's key by a program that gave it none.
pub const NO_KEY: usize = 1 << 32;

/// The most archives of read-only files that a program has.
pub const MAX_ARCHIVES: usize = 7;

// The flags of the *manifest*, the block of settings that the loader places right after the library OS.

/// A flag of the manifest: the program pauses for a snapshot.
pub const PAUSES: usize = 1;
/// A flag of the manifest: each item on standard input ends in a newline.
pub const JOINS_LINES: usize = 2;
/// A flag of the manifest: the items on standard input follow each other as they are.
pub const JOINS_BYTES: usize = 4;

/// A flag of the manifest: the clock and random bytes do not depend on the [`Implicit`] inputs.
pub const DETERMINISTIC: usize = 8;
/// A flag of the manifest, beside [`DETERMINISTIC`]: the clock stands still.
pub const FROZEN: usize = 16;
/// A flag of the manifest: the keys of hash maps are the same in every call.
pub const FIXED_HASH_KEYS: usize = 32;
/// A flag of the manifest: it is an interpreter, which may read the clock and random bytes before its snapshot.
pub const IS_RUNTIME: usize = 64;
/// A flag of the manifest: the interpreter's script may do so too.
pub const SHARES_START_UP: usize = 128;

/// What a program may ask the library OS for, which sets the bit with the same index in the word after the
/// fields of its standard error. For the last, the high half of that word holds the system call's number.
pub const ASKED: [&str; 7] = [
    "the clock",
    "random bytes",
    "its process id",
    "a socket",
    "another process",
    "a thread",
    "system call",
];

/// The bit of [`ASKED`] for the clock.
pub const ASKED_CLOCK: usize = 1;
/// The bit for random bytes.
pub const ASKED_RANDOM: usize = 2;
/// The bit for a socket.
pub const ASKED_SOCKET: usize = 8;
/// The bits for the requests that are granted. Their answers all derive from the [`Implicit`] inputs.
pub const GRANTED: usize = 0b111;

/// The offset of the address and length of a program's standard output, from those of its standard error.
pub const PRINTED_OFFSET: usize = crate::tables::STDERR_SIZE + crate::WORD;

/// The offset of its [`Implicit`] inputs, from the same place.
pub const IMPLICIT_OFFSET: usize = PRINTED_OFFSET + 2 * crate::WORD;

/// The seed of a call's random bytes.
pub type Seed = [u8; 32];

/// The implicit inputs, which every call of a program has beside its sets: its start time and its seed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Implicit {
    /// Where its clock starts, in nanoseconds since 1970.
    pub time: u64,
    /// The seed of its random bytes.
    pub seed: Seed,
}

impl Implicit {
    /// Its size in memory.
    pub const SIZE: usize = 40;

    /// Its representation in memory.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(&self.time.to_le_bytes());
        bytes[8..].copy_from_slice(&self.seed);
        bytes
    }
}

impl core::fmt::Debug for Implicit {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Implicit").field("time", &self.time).finish_non_exhaustive()
    }
}
