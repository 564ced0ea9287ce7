//! Hooks the runtime of a Go program for x86-64, so that its start-up can go before the snapshot.
//!
//! The runtime reads the clock, its thread id and random bytes for its own use. The hooks tell those uses from the
//! program's, and show the library OS where the generators are. A use that is not known to be the runtime's own
//! counts as the program's. A binary that does not look as expected gets no hooks at all, and then its start-up
//! ends as the runtime begins.

mod functions;
mod instructions;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use self::functions::{Function, functions, release};
use self::instructions::instructions;
use crate::x86::{SYSCALL, TRAP, jump};
use crate::{Code, MAX_SITES, Patch};

/// The releases of Go 1 whose runtime has been checked against this module and the library OS's.
const RELEASES: RangeInclusive<u32> = 22..=27;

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
const TRAMPOLINE: usize = 64;

/// The bytes of `call`, `jmp` and `mov eax` with a 32-bit operand.
const LONG: usize = 5;

/// What a function of the runtime means to the hooks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Random,
    Nanotime,
    /// The routine below `runtime.nanotime`, which returns its result on the stack.
    RawNanotime,
    /// `time.now`, the routine below `time.Now`.
    RawNow,
    Now,
    /// It gets the address of a generator.
    Seed,
    /// It gets the address of a generator's seed.
    Block,
    ThreadEnd,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hook {
    /// Makes the system call `number`, with the argument that the instruction `load` gives, and goes on to `target`.
    Before { number: u32, load: &'static [u8], target: usize },
    /// Makes this system call in place of a call to a function.
    Instead(u32),
    /// Gives the origin of the monotonic clock in place of `time.Now`, to a package that only measures from it.
    Origin,
    /// Makes the system call `number` without a signal, and goes on at `next`.
    SystemCall { number: u32, next: usize },
}

/// The changes to a Go program, beside those of [`x86::Plan`](crate::x86::Plan).
pub struct Plan {
    /// The addresses of the instructions that lead to each hook, and the opcode that each gets.
    hooks: BTreeMap<Hook, Vec<(usize, u8)>>,
}

impl Plan {
    /// `all` are the segments of a binary, and `data` those that are writable. `None` if it is not a Go program that
    /// can be hooked.
    pub fn new(all: &[Code<'_>], data: &[Code<'_>]) -> Option<Self> {
        let release = release(data).filter(|release| RELEASES.contains(release))?;
        let thread_generator = if release < 27 { THREAD_GENERATOR } else { WIDE_THREAD_GENERATOR };
        let functions = functions(all, data)?;
        let roles: BTreeMap<_, _> =
            functions.iter().filter_map(|it| Some((it.start, role(it.name)?))).collect();
        let mut plan = Self { hooks: BTreeMap::new() };
        let mut count = 0;
        for function in &functions {
            for (hook, site) in sites(function, &roles, thread_generator)? {
                plan.hooks.entry(hook).or_default().push(site);
                count += 1;
            }
        }
        let has = |wanted| plan.hooks.keys().any(|hook| hook.number() == Some(wanted));
        let is_complete =
            [GLOBAL_GENERATOR, thread_generator, THREAD_END, CLOCK].into_iter().all(has)
                && roles.values().any(|&role| role == Role::Random);
        // A call through a function value would pass the hooks by.
        let mut words = all.iter().flat_map(|(_, bytes)| bytes.as_chunks().0);
        let is_source =
            |role: &Role| matches!(role, Role::Random | Role::Nanotime | Role::RawNanotime);
        let has_pointer =
            words.any(|&word| roles.get(&usize::from_le_bytes(word)).is_some_and(is_source));
        (is_complete && !has_pointer && count <= MAX_SITES).then_some(plan)
    }

    /// The length of the code that [`Self::build`] gives.
    pub fn trampolines_len(&self) -> usize {
        self.hooks.len() * TRAMPOLINE
    }

    /// The trampolines, to be placed at `start`, and the patches, unless one is out of reach. `system_call` is the
    /// library OS's entry point, and `has_drawn` its [byte](HAS_DRAWN_SYMBOL).
    pub fn build(
        &self,
        start: usize,
        system_call: usize,
        has_drawn: usize,
    ) -> Option<(Vec<u8>, Vec<Patch>)> {
        let (mut all, mut patches) = (Vec::new(), Vec::new());
        for (hook, sites) in &self.hooks {
            let here = start + all.len();
            let mut code = Assembler { start: here, bytes: Vec::new() };
            hook.write(&mut code, system_call, has_drawn)?;
            code.bytes.resize(TRAMPOLINE, TRAP);
            all.extend(code.bytes);
            for &(site, opcode) in sites {
                patches.push((site, [&[opcode], &jump(site, here)?[1..]].concat()));
            }
        }
        Some((all, patches))
    }
}

fn role(name: &[u8]) -> Option<Role> {
    if let Some(name) = name.strip_prefix(b"internal/chacha8rand.") {
        return match name {
            b"(*State).Init" | b"(*State).Init64" => Some(Role::Seed),
            b"block" => Some(Role::Block),
            _ => None,
        };
    }
    match name.strip_prefix(b"runtime.") {
        Some(
            b"rand" | b"randn" | b"cheaprand" | b"cheaprandn" | b"cheaprand64" | b"cheaprandu64"
            | b"bootstrapRand" | b"cputicks",
        ) => Some(Role::Random),
        Some(b"nanotime") => Some(Role::Nanotime),
        Some(b"nanotime1") => Some(Role::RawNanotime),
        Some(b"mexit") => Some(Role::ThreadEnd),
        None if name == b"time.now" => Some(Role::RawNow),
        _ => (name == b"time.Now").then_some(Role::Now),
    }
}

/// The places in `function` to hook. `None` if it does something that no hook covers.
fn sites(
    function: &Function<'_>,
    roles: &BTreeMap<usize, Role>,
    thread_generator: u32,
) -> Option<Vec<(Hook, (usize, u8))>> {
    // mov r9, rax; lea r9, [rax - 256]; and mov r9, [r14 + 48], which is `getg().m`
    const RECEIVER: &[u8] = b"\x49\x89\xC1";
    const BEFORE_SEED: &[u8] = b"\x4C\x8D\x88\x00\xFF\xFF\xFF";
    const THREAD: &[u8] = b"\x4D\x8B\x4E\x30";
    let &Function { name, start, code } = function;
    let is_own = function.is_of_runtime();
    let callee = |offset: usize| {
        let &[0xE8 | 0xE9, a, b, c, d] = code.get(offset..)?.first_chunk()? else { return None };
        let target =
            (start + offset + LONG).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize);
        Some((target, *roles.get(&target)?))
    };
    // Those bytes may also lie inside other instructions, so the function is decoded up to the last of them.
    let may_matter = |&offset: &usize| {
        callee(offset).is_some() || is_own && code[offset..].starts_with(&SYSCALL)
    };
    let Some(last) = (0..code.len()).rfind(may_matter) else { return Some(Vec::new()) };
    let (decoded, mut sites) = (instructions(code, last)?, Vec::new());
    for (index, &(offset, instruction)) in decoded.iter().enumerate() {
        let before = &decoded[..index];
        if instruction == SYSCALL && is_own {
            sites.extend(system_call(function, *before.last()?, offset + SYSCALL.len()));
        }
        let Some((target, role)) = callee(offset) else { continue };
        let seeding = |number| Hook::Before {
            number,
            load: if role == Role::Seed { RECEIVER } else { BEFORE_SEED },
            target,
        };
        let hook = match (role, name) {
            (Role::Seed | Role::Block, b"runtime.randinit") => seeding(GLOBAL_GENERATOR),
            (Role::Seed | Role::Block, b"runtime.mrandinit") => seeding(thread_generator),
            (Role::ThreadEnd, _) => Hook::Before { number: THREAD_END, load: THREAD, target },
            (Role::RawNow, b"runtime.gcMarkTermination") => Hook::Instead(COLLECTION_TIME),
            (Role::Now, b"crypto/internal/fips140deps/time.init") => Hook::Origin,
            (Role::Random, _) if !is_own && !seeds_map(before) => {
                Hook::Before { number: DRAW, load: b"", target }
            }
            (Role::Nanotime, _) if !is_own => Hook::Instead(NANOTIME),
            (Role::RawNanotime, _) if !is_own => return None,
            _ => continue,
        };
        sites.push((hook, (start + offset, instruction[0])));
    }
    Some(sites)
}

/// The hook for a `syscall` that ends at `next`, if the instruction before it loads its number.
fn system_call(
    function: &Function<'_>,
    (offset, load): (usize, &[u8]),
    next: usize,
) -> Option<(Hook, (usize, u8))> {
    let ([0xB8, number @ ..] | [0x48, 0xC7, 0xC0, number @ ..]) = load else { return None };
    let number = match function.name {
        b"runtime.nanotime1" | b"time.now" => CLOCK,
        b"runtime.getpid" | b"runtime.gettid" => OWN_ID,
        _ if crate::x86::check_at(function.code, next).is_some() => return None,
        _ => u32::from_le_bytes(number.try_into().ok()?),
    };
    Some((
        Hook::SystemCall { number, next: function.start + next },
        (function.start + offset, 0xE9),
    ))
}

/// Whether the call after these instructions is the compiler's, for the seed of a small map on the stack. It has
/// just marked the map's eight slots as empty.
fn seeds_map(before: &[(usize, &[u8])]) -> bool {
    let mut latest =
        before.iter().rev().take(6).take_while(|(_, instruction)| instruction[0] != 0xE8);
    latest.any(|(_, instruction)| instruction.ends_with(&[0x80; 8]))
}

impl Hook {
    fn number(self) -> Option<u32> {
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
