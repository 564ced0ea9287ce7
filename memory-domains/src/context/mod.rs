//! One instance of an image, and the set of its pages that may be dirty.
//!
//! Invariant: outside its open pages a context equals its image, and has the closed rights of its segments.
//! An open page has at most the rights of its run, which are at most those of its segment. The engine upholds
//! that by changing rights only when its [`Pager`] is told to. [`Context::reset`] can then make the context
//! pristine without asking the function.

mod access;
mod continuation;
mod reset;

use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use dandelion_abi::HUGE;
use dandelion_abi::layout::{EXECUTE, IMAGE, Layout, MAX_RUNS, Segment, WRITE, ZEROS};

use crate::runs::{Kind, Run, Runs, State};
pub(crate) use access::Admitted;
pub use reset::Reuse;

/// An engine's control over the pages of one context. Every range is whole pages of a writable segment.
pub trait Pager {
    /// Whether the engine's view starts out empty, and the function sees the image's own pages until they are
    /// opened. The context then copies them as they are needed. Otherwise the kernel does, on a write.
    const COPIES_ON_OPEN: bool = false;

    /// Gives pages of the image `rights`, now that the engine's view has their contents.
    fn adopt(&mut self, range: Range<usize>, rights: usize) {
        self.protect(range, rights);
    }

    /// Gives the pages `rights`.
    fn protect(&mut self, range: Range<usize>, rights: usize);

    /// Makes the instruction cache agree with pages that the function can run, where the processor does not see to that.
    #[inline]
    fn synchronise_code(&mut self, _range: Range<usize>) {}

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
    /// The bytes of the image that its first call opened, as that of a new context would again.
    first_opened: usize,
    /// About how many page tables the kernel has made for it, if its addresses leave room for too many.
    page_tables: usize,
    /// At least the bytes of the image that have been copied since [`Self::take_copied`].
    copied: usize,
}

// SAFETY: a context has sole use of the memory that it points to, from whichever thread.
unsafe impl Send for Context {}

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
    ///    to the image, unless its pager [copies on open](Pager::COPIES_ON_OPEN), in which case it must be writable. During a method call, this process must have at least a page's closed rights, or those
    ///    that its [`Pager`] was last given.
    /// 3. Nothing else, the function included, may use that memory while the context is borrowed.
    /// 4. `runs` must point to zeros that are this context's alone, for as long as it is used.
    pub unsafe fn new(image: NonNull<Layout>, view: *mut u8, runs: *mut [Run; MAX_RUNS]) -> Self {
        // SAFETY: contracts 1 and 4. Zeros are a valid run.
        let (start, runs) = unsafe { (image.as_ref().span().start, Runs::new(&mut *runs)) };
        let origin = view.wrapping_sub(start);
        let recent = Default::default();
        Self {
            image,
            origin,
            runs,
            open: [0; 2],
            recent,
            waste: 0,
            first_opened: 0,
            page_tables: 0,
            copied: 0,
        }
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

    /// Whether more than `bytes` of the image may have been copied since this last said so. Copies of pages that are
    /// closed take memory, but are not [resident](Self::resident_bytes).
    #[inline]
    pub fn take_copied(&mut self, bytes: usize) -> bool {
        self.copied > bytes && core::mem::take(&mut self.copied) > 0
    }

    /// The part of the resident bytes that counts against [`Layout::room`].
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

    /// Tells `pager` the rights of every open page again.
    pub fn regrant(&self, pager: &mut impl Pager) {
        self.runs.all().iter().for_each(|run| pager.protect(run.range(), run.state.rights.into()));
    }

    #[inline]
    pub(crate) fn segment_of(&self, run: &Run) -> &Segment {
        &self.segments()[usize::from(run.state.segment)]
    }

    /// Opens whole pages of the writable segment `index`, with as many of `rights` as that allows.
    /// Returns `None` if there are too many runs.
    pub(crate) fn open<P: Pager>(
        &mut self,
        range: Range<usize>,
        index: usize,
        (rights, kind): (usize, Kind),
        pager: &mut P,
    ) -> Option<()> {
        let segment = self.segments()[index];
        let rights = rights & segment.rights & if kind == Kind::Overlay { !WRITE } else { !0 };
        let state =
            State { segment: index.try_into().ok()?, rights: rights.try_into().ok()?, kind };
        if kind != Kind::Overlay {
            // Its own pages must be back before they can be made writable.
            let overlays =
                self.runs.within(&range).iter().filter(|run| run.state.kind == Kind::Overlay);
            self.has_space().then(|| overlays.for_each(|run| pager.release(run.within(&range))))?;
        }
        let is_new = segment.source == IMAGE && self.closed_in(&range) > 0;
        if is_new {
            self.copy_closed::<P>(&range, &segment);
        }
        self.record(range.clone(), &segment, Some(state))?;
        if is_new {
            pager.adopt(range.clone(), rights)
        } else {
            pager.protect(range.clone(), rights)
        };
        if rights & EXECUTE != 0 && kind != Kind::Overlay {
            pager.synchronise_code(range);
        }
        Some(())
    }

    /// Makes the closed pages of `range`, which lies in `segment` of the image, equal to that in the engine's view.
    fn copy_closed<P: Pager>(&mut self, range: &Range<usize>, segment: &Segment) {
        if !P::COPIES_ON_OPEN {
            return;
        }
        assert!(
            segment.source == IMAGE && segment.start <= range.start && range.end <= segment.end
        );
        self.copied += range.len() + 2 * self.layout().page_size();
        let mut next = range.start;
        for open in self
            .runs
            .within(range)
            .iter()
            .map(|run| run.within(range))
            .chain(core::iter::once(range.end..range.end))
        {
            let (offset, len) = (segment.offset + (next - segment.start), open.start - next);
            // SAFETY: the image has all pages of the segment, such a view is writable, and `&mut self` rules out any
            // other borrow of it.
            unsafe { self.memory(next, len).copy_from_slice(self.image(offset, len)) };
            next = open.end;
        }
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

    /// How many bytes of `range` do not count as open.
    pub(crate) fn closed_in(&self, range: &Range<usize>) -> usize {
        let open = self.runs.within(range).iter().filter(|run| run.state.kind != Kind::Overlay);
        range.len() - open.map(|run| run.within(range).len()).sum::<usize>()
    }

    /// Whether the next [`Self::record`] will succeed.
    pub(crate) fn has_space(&self) -> bool {
        self.runs.has_space() && self.page_tables <= self.max_page_tables()
    }

    /// A page table outlasts the pages in it, so a call that moves through a vast address space could otherwise
    /// hold gigabytes of them. This allows one for each run, and as many again as would fill its memory.
    fn max_page_tables(&self) -> usize {
        MAX_RUNS + self.layout().memory / self.layout().page_size()
    }

    /// Changes the table of runs. The caller must then make the pages agree with it.
    pub(crate) fn record(
        &mut self,
        range: Range<usize>,
        segment: &Segment,
        state: Option<State>,
    ) -> Option<()> {
        assert!(segment.is_writable() && segment.start <= range.start && range.end <= segment.end);
        assert!(range.start < range.end && self.layout().pages(range.clone()) == range);
        self.has_space().then_some(())?;
        if state.is_some() && self.layout().span().len() / HUGE > self.max_page_tables() {
            let blocks = (range.start / HUGE * HUGE..range.end).step_by(HUGE);
            self.page_tables +=
                blocks.filter(|&start| self.runs.within(&(start..start + HUGE)).is_empty()).count();
        }
        self.open[segment.source] -= range.len() - self.closed_in(&range);
        if state.is_some_and(|state| state.kind != Kind::Overlay) {
            self.open[segment.source] += range.len();
        }
        self.runs.set(range, state);
        self.recent = Default::default();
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
    /// The bytes must be writable in this process, as those of accessible runs are, and not be borrowed otherwise.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the memory is not part of `self`")]
    unsafe fn memory(&self, start: usize, len: usize) -> &mut [u8] {
        // SAFETY: contracts 2 and 3 of `new`, and the caller's.
        unsafe { slice::from_raw_parts_mut(self.origin.wrapping_add(start), len) }
    }
}
