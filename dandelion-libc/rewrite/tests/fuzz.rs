//! Rewrites random mixtures of the instructions that the rewriter looks for. The worker runs it on users' binaries.
#![cfg(test)]

use dandelion_rewrite::{Patch, Rewrite, aarch64, x86};
use dandelion_test_support::{Tally, rounds};

const PIECES: [&[u8]; 18] = [
    b"\x0F\x05",
    b"\x0F\x05\x48\x3D\x00\xF0\xFF\xFF",
    b"\xB8\x27\0\0\0\x0F\x05\xC3",
    b"\x0F\x05\x48\x89\xC7\xE9\0\0\0\0",
    b"\x48\x81\xFF\x00\xF0\xFF\xFF",
    b"\x0F\xAE\x64\x24\x40",
    b"\x0F\xC7\x64\x24\x40\xE8\0\0\0\0\x48\x89\xC1\xB8\0\0\0\0",
    b"\x31\xD2\x0F\xAE\x6C\x24\x40\x48\x89\xC8",
    b"\x31\xD2\x0F\xAE\x6C\x24\x40\x4C\x8B\x4C\x24\x30",
    b"\x0F\x01\xEE",
    b"\x0F\x01\xEF\x31\xC0",
    b"\x0F\xA2\x81\xE3\x00\x00\x04\x00",
    b"\xEB\xF8",
    b"\x74\x02",
    b"\x0F\x84\xF4\xFF\xFF\xFF",
    b"\xE9\0\0\0\x80",
    b"\x01\0\0\xD4",
    b"\x01\0\0\xD4\x01\0\0\xD4",
];

#[test]
fn fuzz_every_patch_lies_within_the_code() {
    let mut tally = Tally::default();
    for mut round in rounds(5000) {
        let pieces = (0..round.usize(..30)).flat_map(|_| *round.pick(&PIECES)).copied();
        let pieces = Vec::from_iter(pieces);
        let code = round.mutant(pieces);
        let [start, trampolines, entry] = [(); 3]
            .map(|()| *round.pick(&[0, 0x1000, 0x40_0001, 0x800_0000, 0x8000_0000, 1 << 46]));
        let whole = (start, &code[..]);
        let plans: [&dyn Rewrite; 2] = [&x86::Plan::new(&[whole]), &aarch64::Plan::new(&[whole])];
        let mut patches: Vec<Patch> = x86::defer_tls_restores(whole).collect();
        for plan in plans {
            let (built, more) = plan.build(trampolines, entry);
            assert!(built.len() <= plan.trampolines_len());
            patches.extend(more);
        }
        tally.count(patches.is_empty());
        for (address, bytes) in patches {
            assert!(start <= address && address + bytes.len() <= start + code.len());
        }
    }
    tally.assert_both_sides();
}
