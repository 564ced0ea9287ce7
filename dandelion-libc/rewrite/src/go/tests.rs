//! Hooks a made-up Go binary. The tests of the command line run real ones.

use alloc::vec;

use dandelion_test_support::{Tally, rounds};

use super::*;

/// Where its one segment has the module's data, the table of functions and the code.
const MODULE: usize = 0x1040;
const TABLE: usize = 0x1100;
const TEXT: usize = 0x1400;
const START: usize = 0x1000;

/// The room for each function's code.
const SLOT: usize = 32;

/// Each function's name, its first instructions, and the index of the function that it then calls.
const FUNCTIONS: [(&str, &[u8], Option<usize>); 11] = [
    ("internal/chacha8rand.block", b"", None),
    ("runtime.rand", b"", None),
    ("runtime.mexit", b"", None),
    ("runtime.randinit", b"", Some(0)),
    ("runtime.mrandinit", b"", Some(0)),
    ("runtime.mstart0", b"", Some(2)),
    ("runtime.nanotime1", b"\xB8\xE4\0\0\0\x0F\x05", None),
    ("main.draw", b"", Some(1)),
    ("runtime.makemap", b"", Some(1)),
    ("main.makeMap", b"\x48\xB8\x80\x80\x80\x80\x80\x80\x80\x80", Some(1)),
    // The bytes of its call are the operand of `mov rax`.
    ("main.constant", b"\x48\xB8", Some(1)),
];

fn binary() -> Vec<u8> {
    let mut bytes = vec![0x90; TEXT - START + FUNCTIONS.len() * SLOT];
    let mut put =
        |address: usize, new: &[u8]| bytes[address - START..][..new.len()].copy_from_slice(new);
    put(START, b"\xFF Go buildinf:");
    put(START + 33, b"go1.24.1");
    let header = [0x0801_0000_FFFF_FFF1, FUNCTIONS.len(), 0, 0, 72, 0, 0, 0, 0x200];
    put(TABLE, header.map(usize::to_le_bytes).as_flattened());
    put(MODULE, [TABLE, TABLE + 72].map(usize::to_le_bytes).as_flattened());
    put(MODULE + 22 * 8, &TEXT.to_le_bytes());
    let half = |value: usize| u32::try_from(value).unwrap().to_le_bytes();
    for (index, (name, code, callee)) in FUNCTIONS.into_iter().enumerate() {
        let (start, entry) = (TEXT + index * SLOT, TABLE + 0x200 + index * 8);
        put(TABLE + 72 + index * 32, &[name.as_bytes(), &[0]].concat());
        put(entry, [index * SLOT, 0x80 + index * 8, (index + 1) * SLOT].map(half).as_flattened());
        put(entry + 0x84, &half(index * 32));
        put(start, code);
        if let Some(callee) = callee {
            let distance = jump(start + code.len(), TEXT + callee * SLOT).unwrap();
            put(start + code.len(), &[&[0xE8], &distance[1..]].concat());
        }
    }
    bytes
}

/// The indices of the functions that get a patch.
fn patched(binary: &[u8]) -> Option<Vec<usize>> {
    let plan = Plan::new(&[(START, binary)], &[(START, binary)])?;
    let (trampolines, patches) = plan.build(0x2000, 0x3000, 0x4000)?;
    assert_eq!(trampolines.len(), plan.trampolines_len());
    let mut indices = Vec::from_iter(patches.iter().map(|(at, _)| at.wrapping_sub(TEXT) / SLOT));
    indices.sort_unstable();
    Some(indices)
}

#[test]
fn only_a_real_call_for_the_programs_own_use_is_a_draw() {
    assert_eq!(patched(&binary()), Some(vec![3, 4, 5, 6, 7]));
}

#[test]
fn a_pointer_to_the_generator_or_another_release_rules_hooks_out() {
    for (offset, change) in [(16, &(TEXT + SLOT).to_le_bytes()[..]), (37, b"21"), (37, b"99")] {
        let mut binary = binary();
        binary[offset..][..change.len()].copy_from_slice(change);
        assert_eq!(patched(&binary), None);
    }
}

#[test]
fn no_damage_causes_a_panic() {
    let whole = binary();
    for offset in 0..whole.len() {
        assert!(patched(&whole[..offset]).is_none());
        for byte in [0, 1, 0x0F, 0x62, 0xE8, 0xFF] {
            let mut binary = whole.clone();
            binary[offset] = byte;
            patched(&binary);
        }
    }
}

#[test]
fn fuzz_damaged_tables_are_hooked_or_left_alone() {
    let (whole, mut tally) = (binary(), Tally::default());
    for mut round in rounds(5000) {
        tally.count(patched(&round.overwritten(&whole)) == patched(&whole));
    }
    tally.assert_both_sides();
}
