//! The engine's own reads and writes in a context, at addresses that the function may have chosen.
//!
//! On `mpk` and `cheri` the engine has only the function's rights to a page, and a fault would end it. So each
//! range is checked against the segments and the runs first.

use core::ops::Range;
use core::slice;

use dandelion_abi::layout::{IMAGE, READ, WRITE, ZEROS, segment_at};
use dandelion_abi::tables::low_half;
use dandelion_abi::{Data, ItemRef, PAGE, Sink};

use super::{Context, Pager};
use crate::restore::is_zero;
use crate::runs::{Kind, Run};

/// Addresses that [`Context::admit`] has found readable. They are valid only for the context that
/// returned them, and until a page is next closed, so they never leave the method that asked.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    start: usize,
    len: usize,
}

impl Admitted {
    /// The pages of a run, which the engine must have the right to read.
    #[inline]
    pub(super) fn of(run: &Run) -> Self {
        Self { start: run.start, len: run.range().len() }
    }
}

impl Context {
    /// Copies the `N` bytes at `start`, if they can be read as they are. It opens no page, since one that is opened
    /// during a call would be the function's to use, beyond its memory.
    pub(crate) fn peek<const N: usize>(&self, start: usize) -> Option<[u8; N]> {
        let (mut copy, mut next, end) = ([0; N], start, start.checked_add(N)?);
        while next < end {
            let segment = &self.segments()[segment_at(self.segments(), next)?];
            let len = (PAGE - next % PAGE).min(end - next);
            let bytes = match self.runs.at(next) {
                Some(run)
                    if run.state.kind == Kind::Overlay
                        || usize::from(run.state.rights) & READ == 0 =>
                {
                    return None;
                }
                Some(_) => self.bytes(Admitted { start: next, len }),
                None if segment.source == ZEROS => &[0; N][..len],
                // SAFETY: the image has all pages of the segment.
                None if segment.source == IMAGE => unsafe {
                    self.image(segment.offset + (next - segment.start), len)
                },
                None => return None,
            };
            copy[next - start..][..len].copy_from_slice(bytes);
            next += len;
        }
        Some(copy)
    }

    /// Passes `sink` the open pages as one set, each item keyed by the number of its first page. Pages of nothing
    /// but the zeros that they began with are left out.
    pub(crate) fn capture(&self, sink: &mut impl Sink, pager: &mut impl Pager) {
        let own = || self.runs.all().iter().filter(|run| run.state.kind != Kind::Overlay);
        // A starter's context is used once, so the rights need not be put back. If it were, it would be reset
        // first, which closes these runs.
        own().filter(|run| !run.is_accessible()).for_each(|run| pager.protect(run.range(), READ));
        let each = |visit: &mut dyn FnMut(usize, &[u8])| {
            for run in own() {
                let is_blank =
                    |page: &[u8; PAGE]| self.segment_of(run).source == ZEROS && is_zero(page);
                let pages = self.bytes(Admitted::of(run)).as_chunks().0;
                let mut address = run.start;
                for pages in pages.chunk_by(|a, b| !is_blank(a) && !is_blank(b)) {
                    if !is_blank(&pages[0]) {
                        visit(address, pages.as_flattened());
                    }
                    address += pages.len() * PAGE;
                }
            }
        };
        let mut count = 0;
        each(&mut |_, _| count += 1);
        sink.begin_set(count);
        each(&mut |address, bytes| {
            let page = low_half((address - self.layout().span().start) / PAGE);
            sink.item(ItemRef { name: &[], key: Some(page), data: Data::Here(bytes) });
        });
        sink.end_set();
    }

    /// Checks that `len` bytes at `start`, both chosen by the function, lie in the context, and opens them if
    /// need be. Until a call has ended, use [`Self::peek`] instead.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        start: usize,
        len: usize,
        pager: &mut impl Pager,
    ) -> Option<Admitted> {
        self.expose(start..start.checked_add(len)?, false, pager)?;
        Some(Admitted { start, len })
    }

    #[inline]
    pub(crate) fn bytes(&self, Admitted { start, len }: Admitted) -> &[u8] {
        if len == 0 {
            return &[];
        }
        // SAFETY: `admit` found each byte readable, and no page has been closed since.
        unsafe { slice::from_raw_parts(self.origin.wrapping_add(start), len) }
    }

    /// The `len` bytes at `start`, if they are in writable segments, and the names of its sets.
    #[inline]
    pub(crate) fn bytes_mut(
        &mut self,
        start: usize,
        len: usize,
        pager: &mut impl Pager,
    ) -> Option<(&mut [u8], &[u8])> {
        self.expose(start..start.checked_add(len).filter(|_| len > 0)?, true, pager)?;
        // SAFETY: each byte has just been made accessible, and `&mut self` rules out any other borrow.
        let memory = unsafe { self.memory(start, len) };
        // SAFETY: the image has the names there.
        Some((memory, unsafe { self.image(self.layout().names_offset(), self.layout().names_len) }))
    }

    /// Opens what must be open before the engine can read `range`, or write it. This closes no page.
    #[inline]
    fn expose(&mut self, range: Range<usize>, write: bool, pager: &mut impl Pager) -> Option<()> {
        let holds = |run: &Range<usize>| run.start <= range.start && range.end <= run.end;
        if range.is_empty() || self.recent.iter().any(holds) {
            Some(())
        } else {
            self.look_up(range, write, pager)
        }
    }

    #[inline(never)]
    fn look_up<P: Pager>(&mut self, range: Range<usize>, write: bool, pager: &mut P) -> Option<()> {
        // All of it is checked before any is opened, so that a forged range costs nothing.
        let mut next = range.start;
        while next < range.end {
            let segment = &self.segments()[segment_at(self.segments(), next)?];
            let is_allowed = segment.is_writable() || !write && segment.source == IMAGE;
            next = is_allowed.then_some(segment.end)?;
        }
        let has_overlay =
            self.runs.within(&range).iter().any(|run| run.state.kind == Kind::Overlay);
        // The function's own faults keep it within its room, and its outputs within as much again.
        if has_overlay || self.open_zeros() + self.closed_in(&range) > 2 * self.layout().memory {
            return None;
        }
        let Range { start: mut next, end: last } = self.layout().pages(range.clone());
        while next < last {
            let index = segment_at(self.segments(), next)?;
            let segment = self.segments()[index];
            let rest = next..last.min(segment.end);
            next = match self.runs.within(&rest).first().copied() {
                Some(run) if run.start <= next => {
                    if !run.is_accessible() {
                        self.open(
                            run.within(&rest),
                            index,
                            (READ | WRITE, Kind::Temporary),
                            pager,
                        )?;
                    }
                    run.end
                }
                following => {
                    let closed = next..following.map_or(rest.end, |run| run.start);
                    if write || segment.closed_rights & READ == 0 {
                        self.open(closed.clone(), index, (READ | WRITE, Kind::Lasting), pager)?;
                    } else {
                        self.copy_closed::<P>(
                            &(closed.start.max(range.start)..closed.end.min(range.end)),
                            &segment,
                        );
                    }
                    closed.end
                }
            };
        }
        if let Some(run) = self.runs.at(range.start).filter(Run::is_accessible) {
            let [a, b, c, _] = self.recent.clone();
            self.recent = [run.range(), a, b, c];
        }
        Some(())
    }

    /// Opens the page at `address` for the engine to write to, if the function may write there.
    #[inline]
    pub fn open_for_writing(&mut self, address: usize, pager: &mut impl Pager) -> bool {
        self.bytes_mut(address, 1, pager).is_some()
    }
}
