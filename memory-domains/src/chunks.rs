//! Divides writable segments into chunks, the units of dirty tracking and of reset.
//!
//! A chunk is *open* once it has been made writable. It costs a page fault to open and a copy to reset,
//! and each gap between open chunks costs the kernel a mapping. Writes to initialised data are scattered,
//! so there a chunk is one page. The heap and the stack fill from one end, so their chunks double in
//! size, up to a huge page.

use core::ops::Range;

use dandelion_abi::layout::{Layout, Segment};
use dandelion_abi::{HUGE, PAGE};

/// How many chunks, of 1, 1, 2, 4 … pages, cover the first [`HUGE`] bytes.
const DOUBLING: usize = (HUGE / PAGE).ilog2() as usize + 1;

/// The most chunks of a segment with contents. A larger segment gets larger chunks.
const MAX_EVEN: usize = 8192;

/// The most chunks in one context.
pub const MAX_CHUNKS: usize = 24_576;

/// The division of one segment into chunks.
#[derive(Clone, Copy, Debug)]
pub struct Chunks {
    start: usize,
    end: usize,
    cut: Cut,
}

#[derive(Clone, Copy, Debug)]
enum Cut {
    Even { shift: u32 },
    Upward,
    Downward,
}

impl Chunks {
    #[inline]
    pub fn of(layout: &Layout, segment: &Segment) -> Self {
        let Segment { start, end, .. } = *segment;
        let cut = if segment.contents != 0 {
            Cut::Even {
                shift: (end - start).div_ceil(MAX_EVEN).max(PAGE).next_power_of_two().ilog2(),
            }
        } else if start > layout.heap().start {
            Cut::Downward
        } else {
            Cut::Upward
        };
        Self { start, end, cut }
    }

    #[cfg(feature = "std")]
    pub fn count(&self) -> usize {
        self.index(self.start).max(self.index(self.end - 1)) + 1
    }

    /// The chunk that holds `address`, which must lie in the segment.
    #[inline]
    pub fn index(&self, address: usize) -> usize {
        match self.cut {
            Cut::Even { shift } => (address - self.start) >> shift,
            Cut::Upward => doubling_index(self.start, address),
            // Inverting addresses turns growing down into growing up, and keeps their alignment.
            Cut::Downward => doubling_index(!(self.end - 1), !address),
        }
    }

    /// The addresses of a chunk.
    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        let (start, end) = match self.cut {
            Cut::Even { shift } => {
                (self.start + (index << shift), self.start + ((index + 1) << shift))
            }
            Cut::Upward => {
                (doubling_start(self.start, index), doubling_start(self.start, index + 1))
            }
            Cut::Downward => {
                let origin = !(self.end - 1);
                (!doubling_start(origin, index + 1) + 1, !doubling_start(origin, index) + 1)
            }
        };
        start.max(self.start)..end.min(self.end)
    }
}

#[inline]
fn doubling_index(origin: usize, address: usize) -> usize {
    match address - origin {
        offset @ ..HUGE => (usize::BITS - (offset / PAGE).leading_zeros()) as usize,
        _ => DOUBLING + address / HUGE - origin / HUGE - 1,
    }
}

/// Past the doubling chunks, boundaries are aligned so that huge pages can back them.
#[inline]
fn doubling_start(origin: usize, index: usize) -> usize {
    match index {
        0 => origin,
        1..=DOUBLING => origin + (PAGE << (index - 1)),
        _ => (origin / HUGE + 1 + index - DOUBLING) * HUGE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_tile_their_segment_exactly() {
        for cut in [Cut::Even { shift: 14 }, Cut::Upward, Cut::Downward] {
            for start in [0x40_0000, 0x40_1000, 0x5F_F000] {
                for pages in [1, 2, 3, 511, 512, 513, 1024, 1025, 3000] {
                    let chunks = Chunks { start, end: start + pages * PAGE, cut };
                    let mut covered = 0;
                    for index in 0..chunks.count() {
                        let range = chunks.range(index);
                        assert!(!range.is_empty() && range.len() <= HUGE, "{chunks:?} {index}");
                        assert_eq!(chunks.index(range.start), index, "{chunks:?}");
                        assert_eq!(chunks.index(range.end - 1), index, "{chunks:?}");
                        covered += range.len();
                    }
                    assert_eq!(covered, pages * PAGE, "{chunks:?}");
                }
            }
        }
    }
}
