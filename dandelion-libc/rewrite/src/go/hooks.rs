//! The code of the hooks, and the system calls with which it reaches the library OS.

use alloc::vec::Vec;

use crate::x86::{TRAP, jump};

/// The symbol of a byte in the library OS, which is set once [`DRAW`] need not be made again.
pub const HAS_DRAWN_SYMBOL: &str = "__dandelion_go_has_drawn";

/// A system call of the hooks: the program is about to draw from the runtime's generator.
pub const DRAW: u32 = 0xDB00;
/// The runtime is about to seed its global generator, whose address is the sixth argument.
pub const GLOBAL_GENERATOR: u32 = 0xDB01;
/// The same for the generator of a thread.
pub const THREAD_GENERATOR: u32 = 0xDB02;
/// The thread whose `runtime.m` is the sixth argument is about to end.
pub const THREAD_END: u32 = 0xDB03;
/// `clock_gettime`, as the runtime makes it.
pub const CLOCK: u32 = 0xDB04;
/// `getpid` or `gettid`, which the runtime needs only to signal its threads.
pub const OWN_ID: u32 = 0xDB05;
/// Gives the seconds since 1970, for the statistics of the garbage collector.
pub const COLLECTION_TIME: u32 = 0xDB06;
/// Gives the nanoseconds of the monotonic clock to a package that calls `runtime.nanotime`.
pub const NANOTIME: u32 = 0xDB07;
/// [`THREAD_GENERATOR`] since Go 1.27, where a thread has two cheap generators beside it instead of one.
pub const WIDE_THREAD_GENERATOR: u32 = 0xDB08;

/// Room for the code of one [`Hook`].
pub(super) const TRAMPOLINE: usize = 64;

/// The bytes of `call`, `jmp` and `mov eax` with a 32-bit operand.
pub(super) const LONG: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hook {
    /// Makes the system call `number`, with the argument that the instruction `load` gives, and goes on to `target`.
    Before { number: u32, load: &'static [u8], target: usize },
    /// Makes this system call in place of a call to a function.
    Instead(u32),
    /// Gives the origin of the monotonic clock in place of `time.Now`, to a package that only measures from it.
    Origin,
    /// Makes the system call `number` without a signal, and goes on at `next`.
    SystemCall { number: u32, next: usize },
}

impl Hook {
    /// Its code, to be placed at `start`. `None` if something is out of reach from there.
    pub fn trampoline(self, start: usize, system_call: usize, has_drawn: usize) -> Option<Vec<u8>> {
        let mut code = Assembler { start, bytes: Vec::new() };
        self.write(&mut code, system_call, has_drawn)?;
        code.bytes.resize(TRAMPOLINE, TRAP);
        Some(code.bytes)
    }

    /// The system call that it makes.
    pub fn number(self) -> Option<u32> {
        match self {
            Self::Before { number, .. }
            | Self::Instead(number)
            | Self::SystemCall { number, .. } => Some(number),
            Self::Origin => None,
        }
    }

    /// A Go function preserves no registers, and takes no argument in `r12` or `r13`.
    fn write(self, code: &mut Assembler, system_call: usize, has_drawn: usize) -> Option<()> {
        const JUMP: &[u8] = b"\xE9";
        let enter = |code: &mut Assembler, next: Option<usize>| {
            // mov eax, number; lea rcx, [next]; jmp system_call
            code.put(&[&[0xB8], &self.number()?.to_le_bytes()[..]].concat());
            code.relative(b"\x48\x8D\x0D", next.unwrap_or(code.here() + 7 + LONG))?;
            code.relative(JUMP, system_call)
        };
        match self {
            Self::SystemCall { next, .. } => enter(code, Some(next)),
            // xor ebx, ebx, for the nanoseconds of `time.now`; ret
            Self::Instead(_) => enter(code, None).map(|()| code.put(b"\x31\xDB\xC3")),
            // xor eax, eax; bts rax, 63, for `hasMonotonic`; xor ebx, ebx; xor ecx, ecx; ret
            Self::Origin => {
                code.put(b"\x31\xC0\x48\x0F\xBA\xE8\x3F\x31\xDB\x31\xC9\xC3");
                Some(())
            }
            Self::Before { number, load, target } => {
                if number == DRAW {
                    // movzx r12d, byte [has_drawn]; test r12d, r12d; jnz target
                    code.relative(b"\x44\x0F\xB6\x25", has_drawn)?;
                    code.relative(b"\x45\x85\xE4\x0F\x85", target)?;
                }
                // mov r12, rax; mov r13, rcx; and afterwards the reverse
                code.put(&[load, b"\x49\x89\xC4\x49\x89\xCD"].concat());
                enter(code, None)?;
                code.put(b"\x4C\x89\xE0\x4C\x89\xE9");
                code.relative(JUMP, target)
            }
        }
    }
}

struct Assembler {
    start: usize,
    bytes: Vec<u8>,
}

impl Assembler {
    fn here(&self) -> usize {
        self.start + self.bytes.len()
    }

    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Adds `bytes`, and then the 32-bit distance to `target` that ends their last instruction.
    fn relative(&mut self, bytes: &[u8], target: usize) -> Option<()> {
        self.put(bytes);
        jump(self.here() - 1, target).map(|jump| self.put(&jump[1..]))
    }
}
