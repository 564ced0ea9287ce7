//! Rewrites x86-64 code, in two ways that make it faster, and two that hide what differs from call to call.

use std::collections::BTreeMap;

use memchr::memmem;

use super::{Code, MAX_SITES, Patch};

const SYSCALL: [u8; 2] = [0x0F, 0x05];
const TRAP: u8 = 0xCC;

/// The checks for an error that follow nearly every `syscall` in glibc: `cmp` of `rax` or `eax` with
/// -4096 or -4095. So many fixed bytes do not occur by chance inside other instructions.
const CHECKS: [&[u8]; 3] =
    [b"\x48\x3D\x00\xF0\xFF\xFF", b"\x48\x3D\x01\xF0\xFF\xFF", b"\x3D\x00\xF0\xFF\xFF"];

/// musl has `mov rdi, rax` instead, and calls or jumps to a routine that begins with its check.
const MUSL_MOVE: &[u8] = b"\x48\x89\xC7";
const MUSL_CHECK: &[u8] = b"\x48\x81\xFF\x00\xF0\xFF\xFF";

/// Room for what [`SyscallSites::build`] writes for one site.
const TRAMPOLINE: usize = 32;

/// Static glibc carries the dynamic linker's trampolines, and never runs them. Their `xrstor` would
/// keep it off `mpk`, so it becomes a trap.
pub(super) fn disarm_trampolines((start, code): Code<'_>) -> impl Iterator<Item = Patch> {
    // xor edx, edx; xrstor [rsp + 64]; mov r9, [rsp + 48]
    const AROUND: &[u8] = b"\x31\xD2\x0F\xAE\x6C\x24\x40\x4C\x8B\x4C\x24\x30";
    memmem::find_iter(code, AROUND)
        .take(MAX_SITES)
        .map(move |offset| (start + offset + 2, vec![TRAP; 5]))
}

/// The program break soon runs into other pages, and glibc's `malloc` then succeeds with `mmap`. It would
/// leave `ENOMEM` behind, which programs such as busybox's `tac` take for a failure.
pub(super) fn keep_errno_in_brk((start, code): Code<'_>) -> Option<Patch> {
    // mov eax, 12; syscall; and a little later: mov dword fs:[rax], ENOMEM; mov eax, -1
    const CALL: &[u8] = b"\xB8\x0C\x00\x00\x00\x0F\x05";
    const FAILURE: &[u8] = b"\x64\xC7\x00\x0C\x00\x00\x00\xB8\xFF\xFF\xFF\xFF";
    const NOTHING: &[u8] = b"\x0F\x1F\x80\x00\x00\x00\x00";
    memmem::find_iter(code, CALL).take(MAX_SITES).find_map(|call| {
        let store = memmem::find(&code[call..code.len().min(call + 64)], FAILURE)?;
        Some((start + call + store, NOTHING.to_vec()))
    })
}

/// `std::random_device` takes `rdseed` or `rdrand` if `cpuid` shows them, and otherwise asks the
/// system. Only then does the library OS see the request, end start-up, and replay it in a durable run.
pub(super) fn hide_rdrand((start, code): Code<'_>) -> impl Iterator<Item = Patch> {
    const CPUID: &[u8] = b"\x0F\xA2";
    // `and` or `test` of ebx with the bit for `rdseed`, and of ecx with that for `rdrand`
    const CHECKS: [&[u8]; 4] = [
        b"\x81\xE3\x00\x00\x04\x00",
        b"\xF7\xC3\x00\x00\x04\x00",
        b"\x81\xE1\x00\x00\x00\x40",
        b"\xF7\xC1\x00\x00\x00\x40",
    ];
    memmem::find_iter(code, CPUID).take(MAX_SITES).filter_map(move |cpuid| {
        let next = &code[cpuid + CPUID.len()..];
        let check = CHECKS.iter().any(|check| next.starts_with(check));
        check.then(|| (start + cpuid + CPUID.len() + 2, vec![0; 4]))
    })
}

/// Each system call that can become a jump, and the instruction after it.
pub(super) struct SyscallSites(BTreeMap<usize, &'static [u8]>);

impl SyscallSites {
    pub fn find(all: &[Code<'_>]) -> Self {
        let sites = all.iter().flat_map(|&(start, code)| {
            memmem::find_iter(code, &SYSCALL).filter_map(move |offset| {
                let check = check_at(code, offset + SYSCALL.len())?;
                Some((start + offset, check))
            })
        });
        let mut sites: BTreeMap<_, _> = sites.take(MAX_SITES).collect();

        // The jump overwrites the start of the check, so a site stays as it is if anything that could
        // be a branch leads there.
        for &(start, code) in all {
            let near = |site: usize| {
                site.saturating_sub(start + 128)..(site + 136).saturating_sub(start).min(code.len())
            };
            let short: Vec<usize> = sites
                .keys()
                .flat_map(|&site| near(site))
                .filter_map(|offset| short_branch(code, offset))
                .collect();
            let long = memchr::memchr2_iter(0xE9, 0x0F, code)
                .filter_map(|offset| long_branch(code, offset));
            for target in short.into_iter().chain(long) {
                sites.remove(&start.wrapping_add(target).wrapping_sub(SYSCALL.len()));
            }
        }
        Self(sites)
    }

    /// The length of the code that [`Self::build`] gives.
    pub fn len(&self) -> usize {
        self.0.len() * TRAMPOLINE
    }

    /// The trampolines, to be placed at `start`, and the patches that lead to them.
    pub fn build(&self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>) {
        let (mut code, mut patches) = (vec![TRAP; self.len()], Vec::new());
        for (index, (&site, check)) in self.0.iter().enumerate() {
            let (here, len) = (start + index * TRAMPOLINE, SYSCALL.len() + check.len());
            // lea rcx, [rip + 5]; jmp system_call; the check; jmp back
            let lea = b"\x48\x8D\x0D\x05\x00\x00\x00";
            let jumps =
                [(site, here), (here + 7, system_call), (here + 12 + check.len(), site + len)];
            if let [Some(out), Some(onward), Some(back)] = jumps.map(|(from, to)| jump(from, to)) {
                let trampoline = [&lea[..], &onward, check, &back].concat();
                code[index * TRAMPOLINE..][..trampoline.len()].copy_from_slice(&trampoline);
                patches.push((
                    site,
                    out.into_iter().chain(std::iter::repeat(TRAP)).take(len).collect(),
                ));
            }
        }
        (code, patches)
    }
}

/// The instruction at `offset`, if it shows that the two bytes before it are a `syscall`.
fn check_at(code: &[u8], offset: usize) -> Option<&'static [u8]> {
    let Some([0xE8 | 0xE9, rest @ ..]) = code[offset..].strip_prefix(MUSL_MOVE) else {
        return CHECKS.into_iter().find(|check| code[offset..].starts_with(check));
    };
    code.get(target(code, rest)?..)?.starts_with(MUSL_CHECK).then_some(MUSL_MOVE)
}

/// Where the 32-bit distance at the start of `rest`, which is the end of `code`, leads.
fn target(code: &[u8], rest: &[u8]) -> Option<usize> {
    let distance = i32::from_le_bytes(*rest.first_chunk()?);
    Some((code.len() - rest.len() + 4).wrapping_add_signed(distance as isize))
}

fn jump(from: usize, to: usize) -> Option<[u8; 5]> {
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
    fn a_check_that_a_branch_leads_to_is_left_alone() {
        let site = [&SYSCALL, CHECKS[0]].concat();
        let (short, long) = (b"\x74\x02", b"\xE9\xF5\xFF\xFF\xFF");
        let code = [&site[..], short, &site, &site, long, &SYSCALL, b"\xC3"].concat();
        let syscall_sites = SyscallSites::find(&[(0x1000, &code)]);
        let (trampolines, patches) = syscall_sites.build(0x2000, 0x3000);
        assert_eq!(patches, [(0x1000, b"\xE9\xFB\x0F\x00\x00\xCC\xCC\xCC".to_vec())]);
        assert_eq!(
            trampolines[7..23],
            *b"\xE9\xF4\x0F\x00\x00\x48\x3D\x00\xF0\xFF\xFF\xE9\xF1\xEF\xFF\xFF"
        );
    }
}
