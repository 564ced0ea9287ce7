//! Which bounds a Morello capability can have.
//!
//! A capability keeps only the upper bits of its length, so the longer it is, the more its bounds
//! must be aligned. Setting bounds that are not representable clears its tag.

use std::ops::Range;

/// Lengths below this can have any bounds.
const ALWAYS_EXACT: usize = 1 << 14;

/// A longer length keeps this many bits after its highest one.
const PRECISION: u32 = 11;

/// What the start and the length of a capability for at least `len` bytes must be multiples of. The
/// processor's `RRMASK` gives the same, as a mask.
pub fn alignment(len: usize) -> usize {
    let of = |len: usize| if len < ALWAYS_EXACT { 1 } else { 1 << (len.ilog2() - PRECISION) };
    // Rounding up may carry into the next bit.
    of(len.next_multiple_of(of(len)))
}

/// The narrowest bounds that hold `range`.
pub fn around(range: Range<usize>) -> [usize; 2] {
    let mut unit = alignment(range.len());
    loop {
        let [start, end] = [range.start / unit * unit, range.end.next_multiple_of(unit)];
        match alignment(end - start) {
            needed if needed > unit => unit = needed,
            _ => return [start, end],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alignment_doubles_with_the_length() {
        let lengths = [0, 0x3FFF, 0x4000, 0x7FF8, 0x7FF9, 16 << 20, (128 << 20) - 1, 4 << 30];
        assert_eq!(lengths.map(alignment), [1, 1, 8, 8, 16, 8 << 10, 64 << 10, 2 << 20]);
    }

    #[test]
    fn bounds_are_exact_and_never_far_out() {
        for power in 0..36 {
            for len in [(1 << power) - 1, 1 << power, (1 << power) + 1, 3 << power] {
                for start in [0, 1, 0xFFF, 0x1234_5678_9ABC] {
                    let [low, high] = around(start..start + len);
                    assert!(low <= start && start + len <= high);
                    assert_eq!((low | high) % alignment(high - low), 0, "{start:#x} {len:#x}");
                    assert!(high - low - len <= len / 512, "{start:#x} {len:#x}");
                }
            }
        }
    }
}
