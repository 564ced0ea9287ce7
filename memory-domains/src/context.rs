//! One instance of an image, and the set of its pages that may be dirty.
//!
//! Invariant: outside its open pages a context equals its image, and has the closed rights of its segments.
//! An open page has at most the rights of its run, which are at most those of its segment. The engine upholds
//! that by changing rights only when its [`Pager`] is told to. [`Context::reset`] can then make the context
//! pristine without asking the function.

use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use dandelion_abi::layout::{IMAGE, Layout, MAX_RUNS, READ, Segment, WRITE, ZEROS, segment_at};
use dandelion_abi::tables::low_half;
use dandelion_abi::{Data, ItemRef, PAGE, Sink};

use crate::restore::{clear, is_zero, restore};
use crate::runs::{Kind, Run, Runs, State};

/// An engine's control over the pages of one context. Every range is whole pages of a writable segment.
pub trait Pager {
    /// Gives the pages `rights`.
    fn protect(&mut self, range: Range<usize>, rights: usize);

    /// Replaces pages of a segment of zeros by new zeros, with no rights.
    fn release(&mut self, range: Range<usize>);

    /// Shows the pages of `archive` at `offset` in place of such zeros, if this engine can.
    fn overlay(
        &mut self,
        _range: Range<usize>,
        _rights: usize,
        _archive: usize,
        _offset: usize,
    ) -> bool {
        false
    }
}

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

/// One instance of an image.
#[derive(Debug)]
pub struct Context {
    image: NonNull<Layout>,
    /// Where address 0 of the function would be seen by this process.
    origin: *mut u8,
    runs: Runs<'static>,
    /// The open bytes in segments of zeros, and in those of the image. Overlays do not count.
    open: [usize; 2],
    /// A cache of accessible runs, most recent first. It usually covers the tables, the system data and the stack.
    recent: [Range<usize>; 4],
    /// The clean bytes that resets have compared since a call last dirtied most of the open pages.
    waste: usize,
}

// SAFETY: a context has sole use of the memory that it points to, from whichever thread.
unsafe impl Send for Context {}

/// Addresses that [`Context::admit`] has found readable. They are valid only for the context that
/// returned them, and until a page is next closed, so they never leave the method that asked.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    start: usize,
    len: usize,
}

/// The segments of the image that begins with `layout`.
///
/// # Safety
///
/// `layout` must be the start of a whole image, as the worker builds them, which outlives `'a`.
#[inline]
pub unsafe fn segments_of<'a>(layout: NonNull<Layout>) -> &'a [Segment] {
    // SAFETY: in an image, that many segments follow the layout.
    unsafe { slice::from_raw_parts(layout.add(1).cast().as_ptr(), layout.as_ref().segment_count) }
}

impl Context {
    /// A context whose first byte this process sees at `view`.
    ///
    /// # Safety
    ///
    /// 1. Whenever a method is called, `image` must point to the same whole image, as the worker builds them.
    /// 2. Each segment that is not of an archive must be mapped at its distance from `view`, and start out equal
    ///    to the image. During a method call, this process must have at least a page's closed rights, or those
    ///    that its [`Pager`] was last given.
    /// 3. Nothing else, the function included, may use that memory while the context is borrowed.
    /// 4. `runs` must point to zeros that are this context's alone, for as long as it is used.
    pub unsafe fn new(image: NonNull<Layout>, view: *mut u8, runs: *mut [Run; MAX_RUNS]) -> Self {
        // SAFETY: contracts 1 and 4. Zeros are a valid run.
        let (start, runs) = unsafe { (image.as_ref().span().start, Runs::new(&mut *runs)) };
        let origin = view.wrapping_sub(start);
        Self { image, origin, runs, open: [0; 2], recent: Default::default(), waste: 0 }
    }

    /// Its memory layout.
    #[inline]
    pub fn layout(&self) -> &Layout {
        // SAFETY: contract 1 of `new`.
        unsafe { self.image.as_ref() }
    }

    /// Its segments, by ascending address.
    #[inline]
    pub fn segments(&self) -> &[Segment] {
        // SAFETY: contract 1 of `new`.
        unsafe { segments_of(self.image) }
    }

    /// The memory that this context holds beyond its image.
    #[inline]
    pub fn resident_bytes(&self) -> usize {
        self.open[ZEROS] + self.open[IMAGE]
    }

    /// The part of that which counts against [`Layout::room`].
    #[inline]
    pub(crate) fn open_zeros(&self) -> usize {
        self.open[ZEROS]
    }

    #[inline]
    pub(crate) fn runs(&self) -> &Runs<'static> {
        &self.runs
    }

    /// About the most mappings that the kernel needs for it: a run may split one in three.
    #[inline]
    pub fn mappings(&self) -> usize {
        4 + self.layout().segment_count + 2 * self.runs.all().len()
    }

    /// Opens the page at `address` for the engine to write to, if the function may write there.
    #[inline]
    pub fn open_for_writing(&mut self, address: usize, pager: &mut impl Pager) -> bool {
        self.bytes_mut(address, 1, pager).is_some()
    }

    /// Tells `pager` the rights of every open page again.
    pub fn regrant(&self, pager: &mut impl Pager) {
        self.runs.all().iter().for_each(|run| pager.protect(run.range(), run.state.rights.into()));
    }

    /// Makes the context equal to its image again.
    #[inline]
    pub fn reset(&mut self, pager: &mut impl Pager) -> Reuse {
        let (mut used, mut all_last) = (0, true);
        for run in self.runs.all() {
            all_last &= run.is_lasting();
            if run.is_lasting() {
                // SAFETY: the run is accessible, and `&mut self` rules out any other borrow of it.
                used += unsafe { self.restore(run) };
            }
        }
        if !all_last {
            self.close_temporary(pager);
        }
        let (unchanged, Layout { memory, room, .. }) =
            (self.resident_bytes() - used, self.layout());
        let new_context = SETUP_COST + FAULT_COST * (used + memory.saturating_sub(*room) / 4);
        let is_too_large = self.open_zeros() > *room || self.runs.all().len() > MAX_RUNS * 3 / 4;
        self.waste = if unchanged > used + FREE_WASTE { self.waste + unchanged } else { 0 };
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
        restore(memory, unsafe { self.image(segment.offset + (run.start - segment.start), len) })
    }

    #[inline]
    pub(crate) fn segment_of(&self, run: &Run) -> &Segment {
        &self.segments()[usize::from(run.state.segment)]
    }

    /// Opens whole pages of the writable segment `index`, with as many of `rights` as that allows.
    /// Returns `None` if there are too many runs.
    pub(crate) fn open(
        &mut self,
        range: Range<usize>,
        index: usize,
        (rights, kind): (usize, Kind),
        pager: &mut impl Pager,
    ) -> Option<()> {
        let segment = self.segments()[index];
        let rights = rights & segment.rights & if kind == Kind::Overlay { !WRITE } else { !0 };
        let state =
            State { segment: index.try_into().ok()?, rights: rights.try_into().ok()?, kind };
        if kind != Kind::Overlay {
            // Its own pages must be back before they can be made writable.
            let overlays =
                self.runs.within(&range).iter().filter(|run| run.state.kind == Kind::Overlay);
            self.runs
                .has_space()
                .then(|| overlays.for_each(|run| pager.release(run.within(&range))))?;
        }
        self.record(range.clone(), &segment, Some(state))?;
        pager.protect(range, rights);
        Some(())
    }

    /// Closes whole pages of the segment of zeros `index`, and frees their memory.
    pub(crate) fn close(
        &mut self,
        range: Range<usize>,
        index: usize,
        pager: &mut impl Pager,
    ) -> Option<()> {
        let segment = self.segments()[index];
        assert!(segment.source == ZEROS);
        self.record(range.clone(), &segment, None).map(|()| pager.release(range))
    }

    /// Changes the table of runs. The caller must then make the pages agree with it.
    pub(crate) fn record(
        &mut self,
        range: Range<usize>,
        segment: &Segment,
        state: Option<State>,
    ) -> Option<()> {
        assert!(segment.is_writable() && segment.start <= range.start && range.end <= segment.end);
        assert!(range.start < range.end && (range.start | range.end).is_multiple_of(PAGE));
        self.runs.has_space().then_some(())?;
        let own = self.runs.within(&range).iter().filter(|run| run.state.kind != Kind::Overlay);
        self.open[segment.source] -= own.map(|run| run.within(&range).len()).sum::<usize>();
        if state.is_some_and(|state| state.kind != Kind::Overlay) {
            self.open[segment.source] += range.len();
        }
        self.runs.set(range, state);
        self.recent = Default::default();
        Some(())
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
                let pages =
                    self.bytes(Admitted { start: run.start, len: run.range().len() }).as_chunks().0;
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

    /// Checks that `len` bytes at `start`, both chosen by the function, lie in the context.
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
    fn look_up(&mut self, range: Range<usize>, write: bool, pager: &mut impl Pager) -> Option<()> {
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
        if has_overlay || self.open_zeros() + range.len() > 3 * self.layout().memory {
            return None;
        }
        let (mut next, last) = (range.start / PAGE * PAGE, range.end.next_multiple_of(PAGE));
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

    /// # Safety
    ///
    /// The bytes must lie in the image.
    #[inline]
    unsafe fn image(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: contract 1 of `new`, and the caller's.
        unsafe { slice::from_raw_parts(self.image.as_ptr().cast::<u8>().add(offset), len) }
    }

    /// # Safety
    ///
    /// The bytes must lie in accessible runs, and not be borrowed otherwise.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the memory is not part of `self`")]
    unsafe fn memory(&self, start: usize, len: usize) -> &mut [u8] {
        // SAFETY: contracts 2 and 3 of `new`, and the caller's.
        unsafe { slice::from_raw_parts_mut(self.origin.wrapping_add(start), len) }
    }
}
