//! The pages that a context's first call opens, so that a later context can open them without a fault for each.
//! This is the prefetching of REAP (ASPLOS 2021).
//!
//! A working set is pairs of words, each the start and the end of a range. It is only a hint: a page is opened
//! only if a write to it would open it, and stay open, in a pristine context.

use dandelion_abi::WORD;
use dandelion_abi::engine::GROWTH_STEP;
use dandelion_abi::layout::{READ, WRITE, ZEROS, segment_at};
use dandelion_abi::paging::TEMPORARY;
use dandelion_abi::wire::Reader;

use crate::runs::Kind;
use crate::{Context, Pager};

const MAX_RANGES: usize = 2000;

/// The most bytes that a working set's encoding takes.
pub const MAX_WORKING_SET: usize = MAX_RANGES * 2 * WORD;

/// A longer stretch of zeros takes few faults, and most likely held that call's data.
const MAX_ZEROS: usize = 128 << 10;

impl Context {
    /// The ranges of its working set.
    pub fn working_set(&self) -> impl Iterator<Item = [usize; 2]> {
        let lasting = self.runs().all().iter().filter(|run| run.is_lasting());
        lasting
            .filter(|run| self.segment_of(run).source != ZEROS || run.range().len() <= MAX_ZEROS)
            .map(|run| [run.start, run.end])
            .take(MAX_RANGES)
    }

    /// Opens the pages of `working_set` in a pristine context.
    #[cold]
    pub fn prefetch(&mut self, working_set: &[u8], pager: &mut impl Pager) {
        let mut ranges = Reader(working_set);
        // No more than a context may grow by before the host's memory is checked.
        let limit = GROWTH_STEP.min(self.layout().room / 2);
        for [start, end] in core::iter::from_fn(|| ranges.words()).take(MAX_RANGES) {
            let room = limit.saturating_sub(self.resident_bytes());
            self.open_ahead(start, end.min(start.saturating_add(room)), pager);
        }
    }

    fn open_ahead(&mut self, start: usize, end: usize, pager: &mut impl Pager) -> Option<()> {
        let (index, mapping) = (segment_at(self.segments(), start)?, self.mapping_at(start)?);
        let (segment, page) = (self.segments()[index], self.layout().page_size());
        let end = end.min(segment.end).min(mapping.end) / page * page;
        let is_valid = segment.is_writable()
            && mapping.flags & (WRITE | TEMPORARY) == WRITE
            && start.is_multiple_of(page)
            && start < end;
        is_valid.then_some(())?;
        self.open(start..end, index, (mapping.flags | READ, Kind::Lasting), pager)
    }
}
