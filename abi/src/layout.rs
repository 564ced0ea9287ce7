//! The first page of a loaded image: the memory layout of its contexts.
//!
//! ```text
//! image segments | heap: tables, inputs, free | guard | stack | guard | archives
//! ```

use core::ops::Range;

use crate::program::MAX_ARCHIVES;

/// The most input sets, and the most output sets, that a function may have.
pub const MAX_SETS: usize = 64;

/// The most segments in a context.
pub const MAX_SEGMENTS: usize = 32;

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

/// A range of whole pages that have the same rights, and all come from the image or all start as zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// Its first address.
    pub start: usize,
    /// The address after it.
    pub end: usize,
    /// [`READ`], with [`WRITE`] and [`EXECUTE`] as they apply.
    pub rights: usize,
    /// Where its bytes begin in the image, or 0 if it starts out as zeros.
    pub contents: usize,
    /// The number of its first chunk, if it is writable. Writes are tracked by the chunk.
    pub first_chunk: usize,
    /// How many chunks it has.
    pub chunk_count: usize,
}

/// The bounds of a context's capabilities on Morello. It is all zeros on x86.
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

/// All that an engine knows of a function. Written by the worker, read-only to everyone else.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Layout {
    /// Where a call starts.
    pub entry: usize,
    /// The address of the function's [`SystemData`](crate::tables::SystemData).
    pub system_data: usize,
    /// The address of its standard error, or 0.
    pub stderr: usize,
    /// The library OS's entry point for system calls, or 0 for a bare function.
    pub system_call: usize,
    /// 1 for a *starter*: an image that runs a program only up to its snapshot. Its one output is its memory.
    pub is_starter: usize,
    /// The address and length of each archive of read-only files; a length of 0 for none.
    pub archive_table: [[usize; 2]; MAX_ARCHIVES],
    /// The bounds of its capabilities.
    pub compartment: Compartment,
    /// Its memory limit, which also bounds its outputs.
    pub memory: usize,
    /// A bit for each exit code below 256 that counts as success.
    pub ok_exit: [usize; 4],
    /// The number of its input sets.
    pub input_count: usize,
    /// The number of its output sets.
    pub output_count: usize,
    /// The length of the sets' names. They follow this structure, each after a byte with its
    /// length, inputs first.
    pub names_len: usize,
    /// The index of the heap among the segments. Those after it are the stack.
    pub heap: usize,
    /// How many entries of `segment_table` are in use.
    pub segment_count: usize,
    /// The segments, by ascending address.
    pub segment_table: [Segment; MAX_SEGMENTS],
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
}

impl Layout {
    /// The segments, by ascending address.
    #[inline]
    pub fn segments(&self) -> &[Segment] {
        &self.segment_table[..self.segment_count]
    }

    /// The segment that holds the tables, the inputs and the free memory.
    #[inline]
    pub fn heap(&self) -> &Segment {
        &self.segment_table[self.heap]
    }

    /// All addresses of the context, gaps included.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.segment_table[0].start..self.stack().end
    }

    /// The addresses of its archives.
    #[inline]
    pub fn archives(&self) -> impl Iterator<Item = Range<usize>> {
        self.archive_table
            .iter()
            .filter(|[_, len]| *len > 0)
            .map(|&[start, len]| start..start + len)
    }

    /// The span, and the archives after it.
    #[inline]
    pub fn span_with_archives(&self) -> Range<usize> {
        self.span().start..self.archives().last().unwrap_or(self.span()).end
    }

    /// Sets the exit codes that count as success.
    pub fn accept(&mut self, codes: &[u8]) {
        self.ok_exit = [0; 4];
        codes.iter().for_each(|code| self.ok_exit[usize::from(code / 64)] |= 1 << (code % 64));
    }

    /// The addresses of the stack.
    #[inline]
    pub fn stack(&self) -> Range<usize> {
        self.segment_table[self.heap + 1].start..self.segment_table[self.segment_count - 1].end
    }

    /// Whether a call that ends with `code` has succeeded.
    #[inline]
    pub fn accepts(&self, code: i32) -> bool {
        u8::try_from(code)
            .is_ok_and(|code| self.ok_exit[usize::from(code / 64)] >> (code % 64) & 1 == 1)
    }

    /// Its fields as words, in their order in memory.
    pub fn words(&self) -> impl Iterator<Item = usize> {
        let Self { entry, system_data, stderr, system_call, is_starter, memory, ok_exit, .. } =
            *self;
        let Self { input_count, output_count, names_len, heap, segment_count, .. } = *self;
        let Compartment { base, gate, return_slot, code, data } = self.compartment;
        let segments = self.segment_table.iter();
        [entry, system_data, stderr, system_call, is_starter]
            .into_iter()
            .chain(self.archive_table.into_iter().flatten())
            .chain([base, gate, return_slot, code[0], code[1], data[0], data[1], memory])
            .chain(ok_exit)
            .chain([input_count, output_count, names_len, heap, segment_count])
            .chain(
                segments.flat_map(|s| {
                    [s.start, s.end, s.rights, s.contents, s.first_chunk, s.chunk_count]
                }),
            )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_cover_the_whole_structure() {
        assert_eq!(Layout::default().words().count() * crate::WORD, size_of::<Layout>());
    }
}
