//! Hooks the runtime of a Go program for x86-64, so that its start-up can go before the snapshot.
//!
//! The runtime reads the clock, its thread id and random bytes for its own use. The hooks tell those uses from the
//! program's, and show the library OS where the generators are. A use that is not known to be the runtime's own
//! counts as the program's. A binary that does not look as expected gets no hooks at all, and then its start-up
//! ends as the runtime begins.

mod functions;
mod hooks;
mod instructions;
#[cfg(test)]
mod tests;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use self::functions::{Function, functions, release};
pub use self::hooks::*;
use self::instructions::instructions;
use crate::x86::{SYSCALL, jump};
use crate::{Code, MAX_SITES, Patch};

/// The releases of Go 1 whose runtime has been checked against this module and the library OS's.
const RELEASES: RangeInclusive<u32> = 22..=27;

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

/// A real program has under 20 functions with a role, and a wrapper for some of them.
const MAX_ROLES: usize = 64;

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
        (roles.len() <= MAX_ROLES).then_some(())?;
        let mut plan = Self { hooks: BTreeMap::new() };
        let mut count = 0;
        for function in &functions {
            for (hook, site) in sites(function, &roles, thread_generator)? {
                count = Some(count + 1).filter(|&count| count <= MAX_SITES)?;
                plan.hooks.entry(hook).or_default().push(site);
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
        (is_complete && !has_pointer).then_some(plan)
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
            all.extend(hook.trampoline(here, system_call, has_drawn)?);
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
