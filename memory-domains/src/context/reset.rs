//! Makes a context pristine between calls, and decides when a new one would be cheaper.

use dandelion_abi::layout::{EXECUTE, IMAGE, Layout, MAX_RUNS, READ, WRITE, ZEROS};

use super::{Context, Pager};
use crate::restore::{clear, restore};
use crate::runs::{Kind, Run};

/// Whether a context is still worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Reuse {
    /// Its open pages are mostly in use.
    Keep,
    /// Checking pages that calls no longer use has cost more than a new context would.
    Discard,
}

/// Comparing up to this many more clean bytes than dirty ones in a reset never counts as waste.
const FREE_WASTE: usize = 64 << 10;

/// A byte of a new context costs about this many times as much to fault in as to check.
const FAULT_COST: usize = 32;

/// What a new context costs beyond its bytes, in the same unit.
const SETUP_COST: usize = 16 << 20;

/// Clean pages that are probably in use count this many times less as waste. They do count, since the first call may
/// have been unusual.
const IN_USE_DISCOUNT: usize = 128;

impl Context {
    /// Makes the context equal to its image again.
    #[inline]
    pub fn reset(&mut self, pager: &mut impl Pager) -> Reuse {
        let (mut used, mut all_last) = (0, true);
        for run in self.runs.all() {
            all_last &= run.is_lasting();
            if run.is_lasting() {
                // SAFETY: the run is accessible, and `&mut self` rules out any other borrow of it.
                used += unsafe { self.restore(run) };
                // Also if it is clean, since a function can run code and then put the old bytes back.
                if usize::from(run.state.rights) & EXECUTE != 0 {
                    pager.synchronise_code(run.range());
                }
            }
        }
        if !all_last {
            self.close_temporary(pager);
        }
        let (unchanged, Layout { memory, room, .. }) =
            (self.resident_bytes() - used, self.layout());
        let new_context = SETUP_COST + FAULT_COST * (used + memory.saturating_sub(*room) / 4);
        let is_too_large = self.open_zeros() > *room
            || self.runs.all().len() > MAX_RUNS * 3 / 4
            || self.page_tables > MAX_RUNS / 2;
        if self.first_opened == 0 {
            self.first_opened = self.open[IMAGE];
        }
        // A page that is written and put back looks unused, and a reference count does that to most of an
        // interpreter's pages.
        let stale = unchanged.saturating_sub(self.open[IMAGE].min(2 * self.first_opened));
        self.waste = match used + FREE_WASTE {
            free if stale > free => self.waste + unchanged,
            free if unchanged > free => self.waste + unchanged / IN_USE_DISCOUNT,
            _ => 0,
        };
        if is_too_large || self.waste > new_context { Reuse::Discard } else { Reuse::Keep }
    }

    #[inline(never)]
    fn close_temporary(&mut self, pager: &mut impl Pager) {
        let mut open = self.open;
        for run in self.runs.all().iter().filter(|run| !run.is_lasting()) {
            let segment = self.segment_of(run);
            if segment.source == ZEROS {
                pager.release(run.range());
            } else {
                if !run.is_accessible() {
                    pager.protect(run.range(), READ | WRITE);
                }
                // SAFETY: the run is accessible now, and `&mut self` rules out any other borrow of it.
                unsafe { self.restore(run) };
                if segment.closed_rights & EXECUTE != 0 {
                    pager.synchronise_code(run.range());
                }
                pager.protect(run.range(), segment.closed_rights);
            }
            open[segment.source] -=
                if run.state.kind == Kind::Overlay { 0 } else { run.range().len() };
        }
        self.runs.keep_lasting();
        (self.open, self.recent) = (open, Default::default());
    }

    /// Returns about how many of its bytes were dirty.
    ///
    /// # Safety
    ///
    /// The run must be accessible, and not borrowed.
    #[inline]
    unsafe fn restore(&self, run: &Run) -> usize {
        let (segment, len) = (self.segment_of(run), run.range().len());
        // SAFETY: the caller's contract.
        let memory = unsafe { self.memory(run.start, len) };
        if segment.source == ZEROS {
            return clear(memory);
        }
        // SAFETY: a writable segment is of zeros or of the image, which then has all of its pages.
        let contents = unsafe { self.image(segment.offset + (run.start - segment.start), len) };
        #[cfg(all(feature = "std", target_arch = "x86_64"))]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { restore_with_avx2(memory, contents) };
        }
        restore(memory, contents)
    }
}

/// With half as many loads, more cache misses overlap.
#[cfg(all(feature = "std", target_arch = "x86_64"))]
#[target_feature(enable = "avx2")]
fn restore_with_avx2(memory: &mut [u8], contents: &[u8]) -> usize {
    restore(memory, contents)
}
