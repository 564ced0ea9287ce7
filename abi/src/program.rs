//! What the platform and the library OS under a program's C library agree on, beyond the
//! [tables](crate::tables) and [paging](crate::paging).

use crate::tables::table;

/// The symbol of the library OS's entry point for system calls. It returns to `rcx` on x86-64, and to `x17`
/// on AArch64.
pub const SYSTEM_CALL_SYMBOL: &str = "__dandelion_system_call";

/// The exit code for several items on a standard input that does not join them.
pub const EXIT_STDIN_ITEMS: i32 = 260;

/// The exit code with which a program pauses for its snapshot, just before it would read an input.
/// `heap_start` in its system data is then the end of the heap that it has used.
pub const EXIT_PAUSED: i32 = 261;

/// The exit code for [`NeedsWritableCode`](crate::fault::Cause::NeedsWritableCode).
pub const EXIT_NEEDS_WRITABLE_CODE: i32 = 262;

/// The exit code for [`NeedsAddresses`](crate::fault::Cause::NeedsAddresses).
pub const EXIT_NEEDS_ADDRESSES: i32 = 263;

/// The exit code with which a program that [may](MAY_WAIT) waits. `output_items` in its system data then points to an
/// item with its [`Wait`](crate::wait::Wait). Its [`Resumption`](crate::wait::Resumption) is put at `heap_start`, which
/// is then moved to the end of that.
pub const EXIT_WAITING: i32 = 264;

/// Set in an output's key by a program that gave it none.
pub const NO_KEY: usize = 1 << 32;

/// The most layers of read-only files that a program has.
pub const MAX_ARCHIVES: usize = 7;

/// The most files that are mapped into a context: those, and a dynamically linked binary.
pub const MAX_FILES: usize = MAX_ARCHIVES + 1;

table! {
    /// The settings of a program, which the loader places right after the library OS.
    ///
    /// After it come `part_count` [`Mapping`](crate::paging::Mapping)s for a binary that the loader has
    /// mapped; for each patch its address, its length and a word with its bytes; the address and length of each
    /// archive; and then as many strings of each kind as are counted here, each ending in a NUL.
    Manifest {
        /// The flags below.
        flags,
        /// The size of the kernel's pages.
        page_size,
        /// On AArch64, the value of `AT_HWCAP`.
        features,
        /// What the loader has added to the binary's addresses.
        shift,
        /// The binary's entry point.
        entry,
        /// The address of its program headers.
        headers,
        /// How many of those there are.
        header_count,
        /// The address of the binary's file, if it is dynamically linked, or else 0. The library OS maps such a binary.
        binary,
        /// The length of that file.
        binary_len,
        /// The memory that is left for the program's data.
        room,
        /// The end of the heap.
        heap_end,
        /// The lowest address of the stack.
        stack_start,
        /// The address after the stack.
        stack_end,
        /// The first of the addresses for `brk` and `mmap`.
        space_start,
        /// The end of those.
        space_end,
        /// How many mappings the binary has.
        part_count,
        /// How many patches the library OS is to apply to a binary that it maps.
        patch_count,
        /// How many layers of files there are.
        archive_count,
        /// How many times a server is sent each of its warm-up requests.
        warm_up_rounds,
        /// How many of those there are.
        warm_up_count,
        /// How many names of inputs follow those.
        input_count,
        /// How many names of outputs follow those.
        output_count,
        /// How many arguments follow those.
        argument_count,
        /// How many environment variables follow those.
        variable_count,
    }
}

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

/// A flag of the manifest: the program's writable memory can be made executable, also in its snapshot.
pub const HAS_WRITABLE_CODE: usize = 256;
/// A flag of the manifest: the program can be run again with writable code, if it turns out to need that.
pub const CAN_GET_WRITABLE_CODE: usize = 512;
/// A flag of the manifest: the program can be run again in a larger address space.
pub const CAN_GET_ADDRESSES: usize = 1024;
/// A flag of the manifest: it has `calls`, and so may wait for replies and for time to pass.
pub const MAY_WAIT: usize = 2048;
/// A flag of the manifest: it listens for HTTP. Its one input is a request, and its one output the response.
pub const SERVES: usize = 4096;
/// A flag of the manifest: it is a Go program, whose runtime the loader has hooked.
pub const HAS_GO_HOOKS: usize = 1 << 16;

/// What a program may ask the library OS for, which sets the bit with the same index in the word after the
/// fields of its standard error. For the last, the high half of that word holds the system call's number.
pub const ASKED: [&str; 7] = [
    "the clock",
    "random bytes",
    "its process id",
    "a socket",
    "another process",
    "writable code",
    "system call",
];

/// The bit of [`ASKED`] for the clock.
pub const ASKED_CLOCK: usize = 1;
/// The bit for random bytes.
pub const ASKED_RANDOM: usize = 2;
/// The bit for the process id.
pub const ASKED_PROCESS_ID: usize = 4;
/// The bit for a socket.
pub const ASKED_SOCKET: usize = 8;
/// The bit for another process.
pub const ASKED_PROCESS: usize = 16;
/// The bit for writable code.
pub const ASKED_WRITABLE_CODE: usize = 32;
/// The bit for a system call that the library OS lacks.
pub const ASKED_OTHER: usize = 64;
/// A further bit: since the program was last resumed, it has depended on the time at which that happened.
pub const USED_TIME: usize = 128;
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
