//! The start of a loaded image: the memory layout of its contexts.
//!
//! An image is a [`Layout`], its [`Segment`]s, the names of its sets, and then pages. A context is:
//!
//! ```text
//! binary | library OS | heap: tables, inputs, free | guard | stack | guard | archives | space for `mmap`
//! ```
//!
//! A bare function has only its binary, its heap and its stack.

use core::ops::Range;

use crate::{MAX_PAGE, PAGE};

/// The most input sets, and the most output sets, that a function may have.
pub const MAX_SETS: usize = 64;

/// The most segments in a context. A shared library takes about five.
pub const MAX_SEGMENTS: usize = 4096;

/// The most runs of open pages in a context. Each may cost the kernel two mappings.
pub const MAX_RUNS: usize = 12_288;

/// The addresses after an image that are set aside for an engine's table of those runs.
pub const RUN_TABLE: usize = (24 * MAX_RUNS).next_multiple_of(MAX_PAGE);

/// The most memory that a call may be given.
pub const MAX_MEMORY: usize = 4 << 30;

/// The address range of all images and position-independent contexts, which is the same in every
/// engine. An image's offset in the image pool is its distance from the start.
pub const ARENA: Range<usize> = 0x1000_0000_0000..0x5000_0000_0000;

/// The segment may be read. These three equal the flags of `mprotect`.
pub const READ: usize = 1;
/// The segment may be written.
pub const WRITE: usize = 2;
/// The segment may be executed.
pub const EXECUTE: usize = 4;

/// The [source](Segment::source) of a segment that starts out as zeros.
pub const ZEROS: usize = 0;
/// The source of a segment whose pages are in the image.
pub const IMAGE: usize = 1;
/// The source of a segment that is a part of the first archive. The others follow.
pub const FIRST_ARCHIVE: usize = 2;

/// A range of whole pages that have the same rights and the same source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// Its first address.
    pub start: usize,
    /// The address after it.
    pub end: usize,
    /// The most rights that a page can have: [`READ`], with [`WRITE`] and [`EXECUTE`] as they apply.
    pub rights: usize,
    /// The rights of a page that is not open. They never include [`WRITE`], and zeros have none.
    pub closed_rights: usize,
    /// [`ZEROS`], [`IMAGE`] or an archive. A segment of an archive is never writable.
    pub source: usize,
    /// Where its bytes begin in that source.
    pub offset: usize,
}

/// The bounds of a context's capabilities on Morello. It is all zeros on x86, and `mmu` ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Compartment {
    /// What the processor adds to the function's addresses; 0 unless it is linked at a fixed one.
    pub base: usize,
    /// The function's address of the [`GATE`](crate::morello::GATE).
    pub gate: usize,
    /// Its address of the [`RETURN_SYMBOL`](crate::morello::RETURN_SYMBOL), or 0.
    pub return_slot: usize,
    /// The start and end of what it may run, as the engine sees them. Exactly representable.
    pub code: [usize; 2],
    /// The same of what it may read and write.
    pub data: [usize; 2],
}

/// Where a program's library OS is. It is all zeros for a bare function.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Libos {
    /// Its entry point for system calls.
    pub system_call: usize,
    /// Its entry point for an [`Exception`](crate::paging::Exception).
    pub exception: usize,
    /// The instruction with which it makes a [`Request`](crate::paging::Request).
    pub request: usize,
    /// The address of its [`Paging`](crate::paging::Paging).
    pub paging: usize,
    /// The start and end of its own addresses, from its code to the archives. The program's mappings are outside.
    pub own: [usize; 2],
}

/// All that an engine knows of a function, but for its segments. Written by the worker, read-only to everyone else.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Layout {
    /// Where a call starts.
    pub entry: usize,
    /// The address of the function's [`SystemData`](crate::tables::SystemData).
    pub system_data: usize,
    /// The address of its standard error, or 0.
    pub stderr: usize,
    /// Its library OS.
    pub libos: Libos,
    /// 1 for a *starter*: an image that runs a program only up to its snapshot. Its one output is its memory.
    pub is_starter: usize,
    /// 1 if a call may end by waiting. Its outputs are then empty sets, its wait and its continuation.
    pub may_wait: usize,
    /// The bounds of its capabilities.
    pub compartment: Compartment,
    /// Its memory limit, which also bounds its outputs.
    pub memory: usize,
    /// How much of that is left for pages that start out as zeros.
    pub room: usize,
    /// A bit for each exit code below 256 that counts as success.
    pub ok_exit: [usize; 4],
    /// The number of its input sets.
    pub input_count: usize,
    /// The number of its output sets.
    pub output_count: usize,
    /// The length of the sets' names. They follow the segments, each after a byte with its length, inputs first.
    pub names_len: usize,
    /// The start and end of all its segments.
    pub span: [usize; 2],
    /// The same of the segment that holds the tables, the inputs and the free memory.
    pub heap: [usize; 2],
    /// The same of the stack.
    pub stack: [usize; 2],
    /// See [`Self::page_size`].
    pub page_size: usize,
    /// How many segments follow this structure, by ascending address.
    pub segment_count: usize,
}

impl Segment {
    /// Its addresses.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// Whether a function may write to it.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.rights & WRITE != 0
    }

    /// The number of the archive that it is a part of, if any.
    #[inline]
    pub fn archive(&self) -> Option<usize> {
        self.source.checked_sub(FIRST_ARCHIVE)
    }

    /// Its fields as words, in their order in memory.
    pub fn words(&self) -> [usize; 6] {
        [self.start, self.end, self.rights, self.closed_rights, self.source, self.offset]
    }

    /// The inverse of [`Self::words`].
    pub fn from_words(mut words: impl Iterator<Item = usize>) -> Self {
        let [start, end, rights, closed_rights, source, offset] = take(&mut words);
        Self { start, end, rights, closed_rights, source, offset }
    }
}

/// The index of the one of `segments`, which are sorted, that holds `address`.
#[inline]
pub fn segment_at(segments: &[Segment], address: usize) -> Option<usize> {
    let index = segments.partition_point(|segment| segment.end <= address);
    (segments.get(index)?.start <= address).then_some(index)
}

impl Libos {
    /// Its own addresses.
    #[inline]
    pub fn own(&self) -> Range<usize> {
        self.own[0]..self.own[1]
    }
}

impl Layout {
    /// Whether the function is a program, and so has a library OS.
    #[inline]
    pub fn is_program(&self) -> bool {
        self.libos.system_call != 0
    }

    /// The size of the kernel's pages, to which its segments are aligned.
    #[inline]
    pub fn page_size(&self) -> usize {
        // A constant is quicker, and an x86 machine emulates no larger pages either.
        if cfg!(target_arch = "x86_64") { PAGE } else { self.page_size }
    }

    /// The whole pages that hold `range`.
    #[inline]
    pub fn pages(&self, range: Range<usize>) -> Range<usize> {
        let mask = self.page_size() - 1;
        range.start & !mask..(range.end + mask) & !mask
    }

    /// The addresses of the heap.
    #[inline]
    pub fn heap(&self) -> Range<usize> {
        self.heap[0]..self.heap[1]
    }

    /// All addresses of the context, gaps included.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.span[0]..self.span[1]
    }

    /// The addresses of the stack.
    #[inline]
    pub fn stack(&self) -> Range<usize> {
        self.stack[0]..self.stack[1]
    }

    /// The offset of the sets' names in the image.
    #[inline]
    pub fn names_offset(&self) -> usize {
        size_of::<Self>() + self.segment_count * size_of::<Segment>()
    }

    /// Sets the exit codes that count as success.
    pub fn accept(&mut self, codes: &[u8]) {
        self.ok_exit = [0; 4];
        codes.iter().for_each(|code| self.ok_exit[usize::from(code / 64)] |= 1 << (code % 64));
    }

    /// Whether a call that ends with `code` has succeeded.
    #[inline]
    pub fn accepts(&self, code: i32) -> bool {
        u8::try_from(code)
            .is_ok_and(|code| self.ok_exit[usize::from(code / 64)] >> (code % 64) & 1 == 1)
    }

    /// Its fields as words, in their order in memory.
    pub fn words(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { entry, system_data, stderr, is_starter, memory, room, ok_exit, .. } = *self;
        let Self { input_count, output_count, names_len, span, heap, stack, .. } = *self;
        let Libos { system_call, exception, request, paging, own } = self.libos;
        let Compartment { base, gate, return_slot, code, data } = self.compartment;
        [entry, system_data, stderr, system_call, exception, request, paging, own[0], own[1]]
            .into_iter()
            .chain([
                is_starter,
                self.may_wait,
                base,
                gate,
                return_slot,
                code[0],
                code[1],
                data[0],
                data[1],
            ])
            .chain([memory, room])
            .chain(ok_exit)
            .chain([input_count, output_count, names_len])
            .chain([span, heap, stack].into_iter().flatten())
            .chain([self.page_size, self.segment_count])
    }

    /// The inverse of [`Self::words`].
    pub fn from_words(mut words: impl Iterator<Item = usize>) -> Self {
        let words = &mut words;
        let [entry, system_data, stderr, system_call, exception, request, paging] = take(words);
        let libos = Libos { system_call, exception, request, paging, own: take(words) };
        let [is_starter, may_wait, base, gate, return_slot] = take(words);
        let compartment =
            Compartment { base, gate, return_slot, code: take(words), data: take(words) };
        let ([memory, room], ok_exit) = (take(words), take(words));
        let [input_count, output_count, names_len] = take(words);
        let (span, heap, stack, [page_size, segment_count]) =
            (take(words), take(words), take(words), take(words));
        Self {
            entry,
            system_data,
            stderr,
            libos,
            is_starter,
            may_wait,
            compartment,
            memory,
            room,
            ok_exit,
            input_count,
            output_count,
            names_len,
            span,
            heap,
            stack,
            page_size,
            segment_count,
        }
    }
}

fn take<const N: usize>(words: &mut impl Iterator<Item = usize>) -> [usize; N] {
    core::array::from_fn(|_| words.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_cover_the_whole_structure() {
        assert_eq!(Layout::default().words().count() * crate::WORD, size_of::<Layout>());
        assert_eq!(Segment::default().words().len() * crate::WORD, size_of::<Segment>());
        assert!(Layout::from_words(1..).words().eq(1..=size_of::<Layout>() / crate::WORD));
        assert_eq!(Segment::from_words(1..).words(), [1, 2, 3, 4, 5, 6]);
    }
}
