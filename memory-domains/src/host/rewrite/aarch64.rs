//! Rewrites AArch64 code.

use dandelion_abi::morello::DIRECT_ENTRY;

use super::{Code, MAX_SITES, Patch};

const SVC: u32 = 0xD400_0001;
const BRANCH: u32 = 0x1400_0000;
const CALL: u32 = 0x9400_0000;
/// `str x30, [sp, #-16]!` and `ldr x30, [sp], #16`.
const PUSH_LINK: u32 = 0xF81F_0FFE;
const POP_LINK: u32 = 0xF841_07FE;
const NOP: u32 = 0xD503_201F;

const INSTRUCTION: usize = 4;
const TRAMPOLINE: usize = 4 * INSTRUCTION;

fn instructions((start, code): Code<'_>) -> impl Iterator<Item = (usize, u32)> + Clone {
    let words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    (start..).step_by(INSTRUCTION).zip(words).filter(move |_| start % INSTRUCTION == 0)
}

/// Does for AArch64 what [`super::x86::keep_errno_in_brk`] does for x86-64.
pub(super) fn keep_errno_in_brk(code: Code<'_>) -> Option<Patch> {
    // mov x8, 214; svc; and a little later: mov wN, ENOMEM; str wN, [thread pointer, errno's offset]
    const NUMBER: u32 = 0xD280_1AC8;
    let (mut rest, register) = (instructions(code), |word: u32| word & 0x1F);
    (0..MAX_SITES).find_map(|_| {
        rest.find(|&(_, word)| word == NUMBER)?;
        let mut near = rest.clone().take(24);
        near.next().filter(|&(_, word)| word == SVC)?;
        let (_, error) = near.find(|&(_, word)| word & !0x1F == 0x5280_0180)?;
        let is_store =
            |word| word & 0xFFE0_FC00 == 0xB820_6800 && register(word) == register(error);
        let (address, _) = near.find(|&(_, word)| is_store(word))?;
        Some((address, NOP.to_le_bytes().into()))
    })
}

/// The address of each system call.
pub(super) struct SyscallSites(Vec<usize>);

impl SyscallSites {
    pub fn find(all: &[Code<'_>]) -> Self {
        let sites = all.iter().copied().flat_map(instructions).filter(|&(_, word)| word == SVC);
        Self(sites.map(|(address, _)| address).take(MAX_SITES).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len() * TRAMPOLINE
    }

    pub fn build(&self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>) {
        let (mut code, mut patches) = (Vec::new(), Vec::new());
        for &site in &self.0 {
            let here = start + code.len();
            let jumps = [
                (site, here),
                (here + INSTRUCTION, system_call + DIRECT_ENTRY),
                (here + 3 * INSTRUCTION, site + INSTRUCTION),
            ];
            if let [Some(out), Some(onward), Some(back)] =
                jumps.map(|(from, to)| distance(from, to))
            {
                let trampoline = [PUSH_LINK, CALL | onward, POP_LINK, BRANCH | back];
                code.extend(trampoline.map(u32::to_le_bytes).as_flattened());
                patches.push((site, (BRANCH | out).to_le_bytes().into()));
            }
        }
        (code, patches)
    }
}

/// The field of a branch, which reaches 128 MiB either way.
fn distance(from: usize, to: usize) -> Option<u32> {
    let words = i32::try_from(to.wrapping_sub(from).cast_signed() >> 2).ok()?;
    (-(1 << 25)..1 << 25).contains(&words).then(|| words.cast_unsigned() & ((1 << 26) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_call_becomes_a_branch_if_its_trampoline_is_in_reach() {
        let code = [NOP, SVC].map(u32::to_le_bytes).concat();
        let syscall_sites = SyscallSites::find(&[(0x1000, &code)]);
        let (trampolines, patches) = syscall_sites.build(0x2000, 0x3000);
        assert_eq!(patches, [(0x1004, 0x1400_03FF_u32.to_le_bytes().into())]);
        let expected = [PUSH_LINK, 0x9400_0404, POP_LINK, 0x17FF_FBFF];
        assert_eq!(trampolines, expected.map(u32::to_le_bytes).concat());
        assert_eq!(syscall_sites.build(200 << 20, 201 << 20), (vec![], vec![]));
    }
}
