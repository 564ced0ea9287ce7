//! Rewrites the system calls of AArch64 code.

use alloc::vec::Vec;

use crate::{Code, MAX_SITES, Patch, Rewrite};

const SVC: u32 = 0xD400_0001;
const BRANCH: u32 = 0x1400_0000;
/// `stp x16, x17, [sp, #-32]!` and `ldp x16, x17, [sp], #32`. Go keeps a frame pointer just below the stack pointer.
const PUSH: u32 = 0xA9BE_47F0;
const POP: u32 = 0xA8C2_47F0;
/// `adr x17, 8`.
const SET_RETURN: u32 = 0x1000_0051;
/// `ldr x16, 8` and `br x16`, which the address follows.
const FAR_JUMP: [u32; 2] = [0x5800_0050, 0xD61F_0200];

const INSTRUCTION: usize = 4;

/// Where the trampolines hold the address of the library OS's entry point.
pub const ENTRY_OFFSET: usize = 2 * INSTRUCTION;

const HEADER: usize = 4 * INSTRUCTION;
const TRAMPOLINE: usize = 5 * INSTRUCTION;

/// The changes to an AArch64 binary: the address of each system call.
pub struct Plan(Vec<usize>);

impl Plan {
    /// Looks through `all` of the sections that hold only instructions.
    pub fn new(all: &[Code<'_>]) -> Self {
        let instructions =
            all.iter().filter(|(start, _)| start % INSTRUCTION == 0).flat_map(|&(start, code)| {
                (start..)
                    .step_by(INSTRUCTION)
                    .zip(code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)))
            });
        Self(
            instructions
                .filter(|&(_, word)| word == SVC)
                .map(|(address, _)| address)
                .take(MAX_SITES)
                .collect(),
        )
    }
}

impl Rewrite for Plan {
    fn trampolines_len(&self) -> usize {
        HEADER + self.0.len() * TRAMPOLINE
    }

    fn build(&self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>) {
        let mut code =
            [FAR_JUMP.map(u32::to_le_bytes).as_flattened(), &system_call.to_le_bytes()].concat();
        let mut patches = Vec::new();
        for &site in &self.0 {
            let here = start + code.len();
            let jumps = [
                (site, here),
                (here + 2 * INSTRUCTION, start),
                (here + 4 * INSTRUCTION, site + INSTRUCTION),
            ];
            if let [Some(out), Some(onward), Some(back)] =
                jumps.map(|(from, to)| distance(from, to))
            {
                let trampoline = [PUSH, SET_RETURN, BRANCH | onward, POP, BRANCH | back];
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
        let code = [0xD503_201F, SVC].map(u32::to_le_bytes).concat();
        let plan = Plan::new(&[(0x1000, &code)]);
        let (trampolines, patches) = plan.build(0x2000, 0x3000);
        assert_eq!(patches, [(0x1004, 0x1400_0403_u32.to_le_bytes().into())]);
        let expected = [PUSH, SET_RETURN, 0x17FF_FFFA, POP, 0x17FF_FBFA];
        assert_eq!(trampolines[HEADER..], expected.map(u32::to_le_bytes).concat());
        assert_eq!(plan.build(200 << 20, 201 << 20).1, []);
    }
}
