//! One instance of an image, and the set of its chunks that may be dirty.
//!
//! Invariant: outside its open chunks a context equals its image. The engine upholds it by letting
//! a function write only what has been passed to a [`Grant`], and read only that and the segments
//! that have contents. [`Context::reset`] can then make it pristine without asking the function.

use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use dandelion_abi::layout::{Layout, Segment};
use dandelion_abi::tables::low_half;
use dandelion_abi::{Data, ItemRef, PAGE, Sink};

use crate::chunks::{Chunks, MAX_CHUNKS};
use crate::restore::{is_zero, restore};

/// The engine's callback that makes whole pages of a context accessible, with the rights of their segment.
pub trait Grant: FnMut(Range<usize>, usize) {}

impl<F: FnMut(Range<usize>, usize)> Grant for F {}

/// Whether a context is still worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Reuse {
    /// Its open chunks are mostly in use.
    Keep,
    /// Checking chunks that calls no longer use has cost more than a new context would.
    Discard,
}

/// Comparing up to this many more clean bytes than dirty ones in a reset never counts as waste.
const FREE_WASTE: usize = 64 << 10;

/// A byte of a new context costs about this many times as much to fault in as to check.
const FAULT_COST: usize = 32;

/// What a new context costs beyond its bytes, in the same unit.
const SETUP_COST: usize = 16 << 20;

/// The mappings of a usual context in which nothing is open.
const SEGMENT_MAPPINGS: usize = 8;

/// One instance of an image.
#[derive(Debug)]
pub struct Context {
    image: NonNull<Layout>,
    /// Where address 0 of the function would be seen by this process.
    origin: *mut u8,
    open: [u64; MAX_CHUNKS / 64],
    open_bytes: usize,
    open_chunks: usize,
    /// A cache of open chunks, most recent first. It usually covers the tables, the system data and the stack.
    recent: [Range<usize>; 4],
    /// The clean bytes that resets have compared since a call last dirtied most of the open chunks.
    waste: usize,
}

// SAFETY: a context has sole use of the memory that it points to, from whichever thread.
unsafe impl Send for Context {}

/// Addresses that [`Context::admit`] has found readable. They are valid only for the context that
/// returned them, so they never leave the method that asked.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    start: usize,
    len: usize,
}

impl Context {
    /// A context whose first byte this process sees at `view`.
    ///
    /// # Safety
    ///
    /// 1. Whenever a method is called, `image` must point to the same whole image, as the worker builds them.
    /// 2. Each segment must be mapped at its distance from `view` and start out equal to the image.
    ///    During a method call, segments with contents must be readable, and what was passed to a
    ///    [`Grant`] readable and writable.
    /// 3. Nothing else, the function included, may use that memory while the context is borrowed.
    pub unsafe fn new(image: NonNull<Layout>, view: *mut u8) -> Self {
        // SAFETY: contract 1.
        let start = unsafe { image.as_ref() }.span().start;
        Self {
            image,
            origin: view.wrapping_sub(start),
            open: [0; _],
            open_bytes: 0,
            open_chunks: 0,
            recent: Default::default(),
            waste: 0,
        }
    }

    /// Its memory layout.
    #[inline]
    pub fn layout(&self) -> &Layout {
        // SAFETY: contract 1 of `new`.
        unsafe { self.image.as_ref() }
    }

    /// The memory that this context holds beyond its image.
    #[inline]
    pub fn resident_bytes(&self) -> usize {
        self.open_bytes
    }

    /// About the most mappings that the kernel needs for it: an open chunk may split one in three.
    #[inline]
    pub fn mappings(&self) -> usize {
        SEGMENT_MAPPINGS + 2 * self.open_chunks
    }

    /// Opens the chunk at `address` after the function has faulted on it. Returns `false` if the
    /// function may not write there.
    pub fn touch(&mut self, address: usize, grant: &mut impl Grant) -> bool {
        let Some(segment) = self.segment_at(address).filter(Segment::is_writable) else {
            return false;
        };
        let chunks = Chunks::of(self.layout(), &segment);
        self.mark(&segment, &chunks, chunks.index(address));
        // Even if it was marked before: an engine may defer a grant until it is needed.
        grant(chunks.range(chunks.index(address)), segment.rights);
        true
    }

    /// Opens the chunk at `address` for the engine to write to, if the function may write there.
    #[inline]
    pub fn open_for_writing(&mut self, address: usize, grant: &mut impl Grant) -> bool {
        self.bytes_mut(address, 1, grant).is_some()
    }

    /// Passes every open chunk to `grant` again, with adjacent ones merged.
    pub fn regrant(&self, grant: &mut impl Grant) {
        for segment in self.layout().segments().iter().filter(|segment| segment.is_writable()) {
            let mut run = 0..0;
            self.each_open(segment, |chunk| join(&mut run, chunk, segment.rights, grant));
            join(&mut run, 0..0, segment.rights, grant);
        }
    }

    /// Makes the context equal to its image again.
    #[inline]
    pub fn reset(&mut self) -> Reuse {
        let mut unchanged = 0;
        for segment in self.layout().segments().iter().filter(|segment| segment.is_writable()) {
            self.each_open(segment, |chunk| {
                // SAFETY: the chunk is open, and `&mut self` rules out any other borrow of it.
                let memory = unsafe { self.memory(chunk.start, chunk.len()) };
                let contents = (segment.contents != 0).then(|| {
                    let offset = segment.contents + (chunk.start - segment.start);
                    // SAFETY: the chunk lies in the segment, all of whose contents the image has.
                    unsafe { self.image(offset, chunk.len()) }
                });
                if !restore(memory, contents) {
                    unchanged += chunk.len();
                }
            });
        }
        let used = self.open_bytes - unchanged;
        self.waste = if unchanged > used + FREE_WASTE { self.waste + unchanged } else { 0 };
        if self.waste > SETUP_COST + FAULT_COST * used { Reuse::Discard } else { Reuse::Keep }
    }

    /// Passes `sink` one set with every open chunk, keyed by the number of its first page. A chunk
    /// of nothing but the zeros that it began with is empty.
    pub(crate) fn capture(&self, sink: &mut impl Sink) {
        let layout = self.layout();
        sink.begin_set(self.open_chunks);
        for segment in layout.segments().iter().filter(|segment| segment.is_writable()) {
            self.each_open(segment, |chunk| {
                let data = self.bytes(Admitted { start: chunk.start, len: chunk.len() });
                let data = if segment.contents == 0 && is_zero(data) { &[] } else { data };
                let page = low_half((chunk.start - layout.span().start) / PAGE);
                sink.item(ItemRef { name: &[], key: Some(page), data: Data::Here(data) });
            });
        }
        sink.end_set();
    }

    /// Checks that `len` bytes at `start`, both chosen by the function, lie in the context.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        start: usize,
        len: usize,
        grant: &mut impl Grant,
    ) -> Option<Admitted> {
        self.open(start..start.checked_add(len)?, false, grant)?;
        Some(Admitted { start, len })
    }

    #[inline]
    pub(crate) fn bytes(&self, Admitted { start, len }: Admitted) -> &[u8] {
        if len == 0 {
            return &[];
        }
        // SAFETY: `admit` found each byte in a segment with contents or in an open chunk, and
        // chunks never close.
        unsafe { slice::from_raw_parts(self.origin.wrapping_add(start), len) }
    }

    /// The `len` bytes at `start`, if the function may write them, and the names of its sets.
    #[inline]
    pub(crate) fn bytes_mut(
        &mut self,
        start: usize,
        len: usize,
        grant: &mut impl Grant,
    ) -> Option<(&mut [u8], &[u8])> {
        self.open(start..start.checked_add(len).filter(|_| len > 0)?, true, grant)?;
        // SAFETY: each byte has just been opened, and `&mut self` rules out any other borrow.
        let memory = unsafe { self.memory(start, len) };
        // SAFETY: in an image, the names follow the layout.
        Some((memory, unsafe { self.image(size_of::<Layout>(), self.layout().names_len) }))
    }

    /// Opens what must be open before `range` can be read, or written.
    #[inline]
    fn open(&mut self, range: Range<usize>, write: bool, grant: &mut impl Grant) -> Option<()> {
        let holds = |chunk: &Range<usize>| chunk.start <= range.start && range.end <= chunk.end;
        if range.is_empty() || self.recent.iter().any(holds) {
            Some(())
        } else {
            self.look_up(range, write, grant)
        }
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        mut range: Range<usize>,
        write: bool,
        grant: &mut impl Grant,
    ) -> Option<()> {
        // All of it is checked before any is opened, so that a forged range costs nothing.
        let mut next = range.start;
        while next < range.end {
            next = self.segment_at(next).filter(|segment| segment.is_writable() || !write)?.end;
        }
        while !range.is_empty() {
            let segment = self.segment_at(range.start)?;
            let end = range.end.min(segment.end);
            if write || segment.contents == 0 {
                let chunks = Chunks::of(self.layout(), &segment);
                let (first, last) = (chunks.index(range.start), chunks.index(end - 1));
                let mut run = 0..0;
                for index in first.min(last)..=first.max(last) {
                    if self.mark(&segment, &chunks, index) {
                        join(&mut run, chunks.range(index), segment.rights, grant);
                    }
                }
                join(&mut run, 0..0, segment.rights, grant);
                let [a, b, c, _] = self.recent.clone();
                self.recent = [chunks.range(first), a, b, c];
            }
            range.start = end;
        }
        Some(())
    }

    /// Records a chunk as open. Returns `false` if it was already.
    fn mark(&mut self, segment: &Segment, chunks: &Chunks, index: usize) -> bool {
        let number = segment.first_chunk + index;
        let is_new = !self.is_open(number);
        if is_new {
            self.open[number / 64] |= 1 << (number % 64);
            self.open_bytes += chunks.range(index).len();
            self.open_chunks += 1;
        }
        is_new
    }

    #[inline]
    fn is_open(&self, number: usize) -> bool {
        self.open[number / 64] >> (number % 64) & 1 == 1
    }

    #[inline]
    fn each_open(&self, segment: &Segment, mut visit: impl FnMut(Range<usize>)) {
        let chunks = Chunks::of(self.layout(), segment);
        let (mut number, end) = (segment.first_chunk, segment.first_chunk + segment.chunk_count);
        while number < end {
            match self.open[number / 64] >> (number % 64) {
                0 => number = (number / 64 + 1) * 64,
                bits => {
                    number += bits.trailing_zeros() as usize;
                    if number < end {
                        visit(chunks.range(number - segment.first_chunk));
                    }
                    number += 1;
                }
            }
        }
    }

    #[inline]
    fn segment_at(&self, address: usize) -> Option<Segment> {
        // The search starts at the end, where the heap and the stack are.
        let segment = self.layout().segments().iter().rfind(|segment| segment.start <= address)?;
        (address < segment.end).then_some(*segment)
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
    /// The bytes must lie in open chunks, and not be borrowed otherwise.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the memory is not part of `self`")]
    unsafe fn memory(&self, start: usize, len: usize) -> &mut [u8] {
        // SAFETY: contracts 2 and 3 of `new`, and the caller's.
        unsafe { slice::from_raw_parts_mut(self.origin.wrapping_add(start), len) }
    }
}

/// Adds `next` to `run` if they are adjacent; otherwise grants `run` and starts over with `next`.
fn join(run: &mut Range<usize>, next: Range<usize>, rights: usize, grant: &mut impl Grant) {
    if run.end == next.start {
        run.end = next.end;
    } else if run.start == next.end && !next.is_empty() {
        run.start = next.start;
    } else {
        let complete = core::mem::replace(run, next);
        if !complete.is_empty() {
            grant(complete, rights);
        }
    }
}
