//! Rewrites x86-64 code: its system calls, and what would keep it off `mpk` or hide its randomness.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use crate::{Code, MAX_SITES, Patch, Rewrite};

pub(crate) const SYSCALL: [u8; 2] = [0x0F, 0x05];
pub(crate) const TRAP: u8 = 0xCC;

/// The checks for an error that follow nearly every `syscall` in glibc: `cmp` of `rax` or `eax` with
/// -4096 or -4095. So many fixed bytes do not occur by chance inside other instructions.
const CHECKS: [&[u8]; 3] =
    [b"\x48\x3D\x00\xF0\xFF\xFF", b"\x48\x3D\x01\xF0\xFF\xFF", b"\x3D\x00\xF0\xFF\xFF"];

/// glibc's frequent calls that have no such check: `clock_gettime`, `getpid`, `gettid`, `ioctl` and `rt_sigprocmask`.
/// Each is a `mov` of its number to `eax`, the `syscall`, and the next instruction. The `mov` becomes the jump.
const UNCHECKED: [&[u8]; 5] = [
    b"\xB8\xE4\0\0\0\x0F\x05\x85\xC0",
    b"\xB8\x27\0\0\0\x0F\x05\xC3",
    b"\xB8\xBA\0\0\0\x0F\x05\xC3",
    b"\xB8\x10\0\0\0\x0F\x05\x89\xC2",
    b"\xB8\x0E\0\0\0\x0F\x05\x89\xC2",
];
const MOVE: usize = 5;

/// musl has `mov rdi, rax` instead, and calls or jumps to a routine that begins with its check.
const MUSL_MOVE: &[u8] = b"\x48\x89\xC7";
const MUSL_CHECK: &[u8] = b"\x48\x81\xFF\x00\xF0\xFF\xFF";

/// Room for what [`Plan::build`] writes for one site.
const TRAMPOLINE: usize = 32;

/// The offset of each `pattern` in `code`. The library OS has no crate for this. It tests a block at a time for
/// two bytes of the pattern, which the compiler vectorises.
fn find<'a>(code: &'a [u8], pattern: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    const BLOCK: usize = 64;
    let (first, last) = (pattern[0], pattern.len() - 1);
    let may_match = move |&start: &usize| {
        let ends = code.get(start + last..).and_then(<[u8]>::first_chunk::<BLOCK>);
        let blocks = code[start..].first_chunk::<BLOCK>().zip(ends);
        let wanted = pattern[last];
        blocks.is_none_or(|(a, b)| {
            a.iter().zip(b).fold(false, |any, (&a, &b)| any | (a == first) & (b == wanted))
        })
    };
    let offsets = (0..code.len()).step_by(BLOCK).filter(may_match);
    let offsets = offsets.flat_map(|start| start..code.len().min(start + BLOCK));
    offsets.filter(move |&offset| code[offset] == first && code[offset..].starts_with(pattern))
}

const SAVES: [&[u8]; 2] = [b"\x0F\xAE\x64\x24\x40", b"\x0F\xC7\x64\x24\x40"];

/// The system call that [`defer_tls_restores`] puts in.
pub const NEEDS_XRSTOR: u32 = 0xDA80;

/// From glibc 2.40 on, the linker has an `xrstor` for the first use of a TLS descriptor of a library that it has opened. That
/// must keep all vector registers, so nothing else will do. Few programs get there, so these patches make that path ask
/// for a process of its own, in which the linker is left as it is.
pub fn defer_tls_restores((start, code): Code<'_>) -> impl Iterator<Item = Patch> {
    // xor edx, edx; xrstor [rsp + 64]; mov rax, rcx
    const RESTORE: &[u8] = b"\x31\xD2\x0F\xAE\x6C\x24\x40\x48\x89\xC8";
    // The save, a call, and two moves.
    const DISTANCE: usize = 18;
    find(code, RESTORE).take(MAX_SITES).filter_map(move |restore| {
        let save = restore.checked_sub(DISTANCE)?;
        SAVES.iter().any(|it| code[save..].starts_with(it)).then_some(())?;
        // mov eax, number; syscall
        let mut patch = [&b"\xB8"[..], &NEEDS_XRSTOR.to_le_bytes(), &SYSCALL].concat();
        patch.resize(DISTANCE + RESTORE.len(), TRAP);
        Some((start + save, patch))
    })
}

/// glibc's lazy binding saves the vector registers with `xsave`, and its `xrstor` would keep a program off `mpk`.
/// `fxsave` and `fxrstor` do instead, since the linker leaves the rest of those registers alone. `pkey_set`, which
/// no function has a key for, becomes a trap.
fn avoid_key_changes((start, code): Code<'_>) -> impl Iterator<Item = Patch> {
    // xor edx, edx; xrstor [rsp + 64]; mov r9, [rsp + 48]
    const RESTORE: &[u8] = b"\x31\xD2\x0F\xAE\x6C\x24\x40\x4C\x8B\x4C\x24\x30";
    // wrpkru; xor eax, eax
    const SET_KEYS: &[u8] = b"\x0F\x01\xEF\x31\xC0";
    const READ_KEYS: &[u8] = b"\x0F\x01\xEE";
    let before = move |offset: usize, wanted: &[&[u8]]| {
        (offset.saturating_sub(96)..offset)
            .rfind(|&at| wanted.iter().any(|it| code[at..].starts_with(it)))
    };
    let pairs = find(code, RESTORE).filter_map(move |restore| {
        let save = before(restore, &SAVES)?;
        Some([
            (start + save, b"\x0F\xAE\x44".into()),
            (start + restore + 2, b"\x0F\xAE\x4C".into()),
        ])
    });
    let traps = find(code, SET_KEYS).filter(move |&offset| before(offset, &[READ_KEYS]).is_some());
    pairs
        .take(MAX_SITES)
        .flatten()
        .chain(traps.take(MAX_SITES).map(move |offset| (start + offset, vec![TRAP; 3])))
}

/// `std::random_device` takes `rdseed` or `rdrand` if `cpuid` shows them, and otherwise asks the
/// system. Only then does the library OS see the request, end start-up, and replay it in a durable run.
fn hide_rdrand((start, code): Code<'_>) -> impl Iterator<Item = Patch> {
    const CPUID: &[u8] = b"\x0F\xA2";
    // `and` or `test` of ebx with the bit for `rdseed`, and of ecx with that for `rdrand`
    const CHECKS: [&[u8]; 4] = [
        b"\x81\xE3\x00\x00\x04\x00",
        b"\xF7\xC3\x00\x00\x04\x00",
        b"\x81\xE1\x00\x00\x00\x40",
        b"\xF7\xC1\x00\x00\x00\x40",
    ];
    find(code, CPUID).take(MAX_SITES).filter_map(move |cpuid| {
        let next = &code[cpuid + CPUID.len()..];
        let check = CHECKS.iter().any(|check| next.starts_with(check));
        check.then(|| (start + cpuid + CPUID.len() + 2, vec![0; 4]))
    })
}

/// The changes to an x86-64 binary.
pub struct Plan {
    /// Each system call that can become a jump, with the instruction before it or the one after it, which moves to
    /// its trampoline.
    sites: BTreeMap<usize, [&'static [u8]; 2]>,
    repairs: Vec<Patch>,
}

impl Plan {
    /// Looks through `all` of its executable segments.
    pub fn new(all: &[Code<'_>]) -> Self {
        let sites = all.iter().flat_map(|&(start, code)| {
            find(code, &SYSCALL).filter_map(move |offset| {
                let after = check_at(code, offset + SYSCALL.len()).map(|check| [&[][..], check]);
                Some((start + offset, after.or_else(|| Some([move_before(code, offset)?, &[]]))?))
            })
        });
        let mut sites: BTreeMap<_, _> = sites.take(MAX_SITES).collect();

        let has_sites = !sites.is_empty();
        // The jump overwrites the start of the check, so a site stays as it is if anything that could
        // be a branch leads there.
        for &(start, code) in all.iter().filter(|_| has_sites) {
            let near = |site: usize| {
                site.saturating_sub(start + 128)..(site + 136).saturating_sub(start).min(code.len())
            };
            let short: Vec<usize> = sites
                .keys()
                .flat_map(|&site| near(site))
                .filter_map(|offset| short_branch(code, offset))
                .collect();
            let long = (0..code.len()).filter_map(|offset| long_branch(code, offset));
            for target in short.into_iter().chain(long) {
                let site = target.wrapping_sub(SYSCALL.len());
                if code.get(site..target).is_none_or(|bytes| bytes == SYSCALL) {
                    sites.remove(&start.wrapping_add(site));
                }
            }
        }
        let repairs = all.iter().flat_map(|&code| avoid_key_changes(code).chain(hide_rdrand(code)));
        Self { sites, repairs: repairs.collect() }
    }
}

impl Rewrite for Plan {
    fn trampolines_len(&self) -> usize {
        if self.sites.is_empty() { 0 } else { (self.sites.len() + 1) * TRAMPOLINE }
    }

    fn build(&self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>) {
        let (mut code, mut patches) = (vec![TRAP; self.trampolines_len()], self.repairs.clone());
        // A library is too far from the library OS for a relative jump, so it goes by way of: jmp [rip]
        let (far, is_far) =
            (start + self.sites.len() * TRAMPOLINE, start.abs_diff(system_call) > 1 << 30);
        if let Some(last) = code.last_chunk_mut::<TRAMPOLINE>().filter(|_| is_far) {
            last[..14]
                .copy_from_slice(&[&b"\xFF\x25\0\0\0\0"[..], &system_call.to_le_bytes()].concat());
        }
        let system_call = if is_far { far } else { system_call };
        for (index, (&site, &[before, check])) in self.sites.iter().enumerate() {
            let (here, end) = (start + index * TRAMPOLINE, site + SYSCALL.len() + check.len());
            // A `syscall` after a `mov` stays, for any branch that leads to it.
            let patched = if before.is_empty() { site..end } else { site - MOVE..site };
            // The mov; lea rcx, [rip + 5]; jmp system_call; the check; jmp back
            let lea = b"\x48\x8D\x0D\x05\x00\x00\x00";
            let call = here + before.len() + lea.len();
            let jumps = [(patched.start, here), (call, system_call), (call + 5 + check.len(), end)];
            if let [Some(out), Some(onward), Some(back)] = jumps.map(|(from, to)| jump(from, to)) {
                let trampoline = [before, lea, &onward, check, &back].concat();
                code[index * TRAMPOLINE..][..trampoline.len()].copy_from_slice(&trampoline);
                patches.push((
                    patched.start,
                    out.into_iter().chain(core::iter::repeat(TRAP)).take(patched.len()).collect(),
                ));
            }
        }
        (code, patches)
    }
}

/// The instruction at `offset`, if it shows that the two bytes before it are a `syscall`.
pub(crate) fn check_at(code: &[u8], offset: usize) -> Option<&'static [u8]> {
    let Some([0xE8 | 0xE9, rest @ ..]) = code[offset..].strip_prefix(MUSL_MOVE) else {
        return CHECKS.into_iter().find(|check| code[offset..].starts_with(check));
    };
    code.get(target(code, rest)?..)?.starts_with(MUSL_CHECK).then_some(MUSL_MOVE)
}

/// The `mov` before the `syscall` at `offset`, if that is one of [`UNCHECKED`].
fn move_before(code: &[u8], offset: usize) -> Option<&'static [u8]> {
    let (prefix, rest) = code[offset.checked_sub(MOVE + 1)?..].split_first()?;
    // After that prefix, it is a `mov` to `r8d`.
    UNCHECKED.into_iter().find(|it| *prefix != 0x41 && rest.starts_with(it)).map(|it| &it[..MOVE])
}

/// Where the 32-bit distance at the start of `rest`, which is the end of `code`, leads.
fn target(code: &[u8], rest: &[u8]) -> Option<usize> {
    let distance = i32::from_le_bytes(*rest.first_chunk()?);
    Some((code.len() - rest.len() + 4).wrapping_add_signed(distance as isize))
}

pub(crate) fn jump(from: usize, to: usize) -> Option<[u8; 5]> {
    let [a, b, c, d] = i32::try_from(to.wrapping_sub(from + 5).cast_signed()).ok()?.to_le_bytes();
    Some([0xE9, a, b, c, d])
}

fn short_branch(code: &[u8], offset: usize) -> Option<usize> {
    let &[0x70..=0x7F | 0xEB, distance, ..] = &code[offset..] else { return None };
    Some((offset + 2).wrapping_add_signed(distance.cast_signed().into()))
}

fn long_branch(code: &[u8], offset: usize) -> Option<usize> {
    let ([0xE9, rest @ ..] | [0x0F, 0x80..=0x8F, rest @ ..]) = &code[offset..] else { return None };
    target(code, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_found_at_every_offset() {
        for offset in 0..198 {
            let mut code = [0x0F; 200];
            code[offset + 1..][..2].copy_from_slice(&[1, 2]);
            assert_eq!(Vec::from_iter(find(&code, &[0x0F, 1, 2])), [offset]);
        }
    }

    #[test]
    fn the_restore_for_a_tls_descriptor_becomes_a_system_call() {
        let rest =
            b"\xE8\0\0\0\0\x48\x89\xC1\xB8\xEF\0\x0E\0\x31\xD2\x0F\xAE\x6C\x24\x40\x48\x89\xC8";
        let code = [b"\x90", SAVES[1], rest, &[0x90; 5], rest].concat();
        let patch = [&b"\xB8\x80\xDA\0\0\x0F\x05"[..], &[TRAP; 21]].concat();
        assert_eq!(Vec::from_iter(defer_tls_restores((0x1000, &code))), [(0x1001, patch)]);
    }

    #[test]
    fn a_call_with_no_check_is_entered_by_its_mov() {
        let code = [b"\x90", UNCHECKED[1], b"\x41", UNCHECKED[1]].concat();
        let (trampolines, patches) = Plan::new(&[(0x1000, &code)]).build(0x2000, 0x3000);
        assert_eq!(patches, [(0x1001, b"\xE9\xFA\x0F\x00\x00".to_vec())]);
        assert_eq!(trampolines[..5], UNCHECKED[1][..5]);
        assert_eq!(trampolines[12..22], *b"\xE9\xEF\x0F\x00\x00\xE9\xF2\xEF\xFF\xFF");
    }

    #[test]
    fn a_check_that_a_branch_leads_to_is_left_alone() {
        let site = [&SYSCALL, CHECKS[0]].concat();
        let (short, long) = (b"\x74\x02", b"\xE9\xF5\xFF\xFF\xFF");
        let code = [&site[..], short, &site, &site, long, &SYSCALL, b"\xC3"].concat();
        let plan = Plan::new(&[(0x1000, &code)]);
        let (trampolines, patches) = plan.build(0x2000, 0x3000);
        assert_eq!(patches, [(0x1000, b"\xE9\xFB\x0F\x00\x00\xCC\xCC\xCC".to_vec())]);
        assert_eq!(
            trampolines[7..23],
            *b"\xE9\xF4\x0F\x00\x00\x48\x3D\x00\xF0\xFF\xFF\xE9\xF1\xEF\xFF\xFF"
        );
    }
}
