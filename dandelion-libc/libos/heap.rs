//! The library OS's allocator, and the count of the memory that it and the program have been promised.
//!
//! It takes the heap after the call's inputs, so a short call writes to few pages. Small blocks come in powers of
//! two, each with a free list. Larger ones are cut to size from a sorted list of holes.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr;

use crate::global::Global;
use crate::platform::{self, manifest, page_size};

const SMALLEST: usize = 32;
const CLASSES: usize = 7;
const LARGEST: usize = SMALLEST << (CLASSES - 1);
const ALIGNMENT: usize = 16;
const MAX_HOLES: usize = 4096;

/// A free block of this size is cleared, so that it no longer counts as touched.
const CLEARED_FROM: usize = 1 << 20;

struct Heap {
    /// Nothing from here to `end` is in use.
    next: usize,
    end: usize,
    free_lists: [usize; CLASSES],
    hole_count: usize,
    committed: usize,
    /// The least that the engine has had no room for since memory was last given back, or 0. Asking costs a scan
    /// of the call's memory, and an allocator that has a fallback asks again for each object.
    refused: usize,
}

#[unsafe(link_section = ".bss.hot")]
static HEAP: Global<Heap> = Global::new(Heap {
    next: 0,
    end: 0,
    free_lists: [0; _],
    hole_count: 0,
    committed: 0,
    refused: 0,
});

/// The start and end of each. They ascend, and none touches the next.
static HOLES: Global<[[usize; 2]; MAX_HOLES]> = Global::new([[0; 2]; _]);

/// Takes over the heap of this call, which begins with its inputs.
#[inline]
pub fn open() {
    let free = platform::free_heap();
    HEAP.with(|heap| {
        let inputs = free.start - platform::inputs_start() + (manifest().heap_end - free.end);
        let (next, committed) = (free.start.next_multiple_of(ALIGNMENT), heap.committed + inputs);
        *heap =
            Heap { next, end: free.end, free_lists: [0; _], hole_count: 0, committed, refused: 0 };
    });
}

/// The end of what is in use.
pub fn used() -> usize {
    HEAP.with(|heap| heap.next)
}

/// Takes the bytes that the engine has put at the end of what is in use.
pub fn adopt(range: Range<usize>) -> Vec<u8> {
    // As a large block, so that freeing it gives the addresses back.
    let size = range.len().max(LARGEST + 1).next_multiple_of(ALIGNMENT);
    let block = HEAP.with(|heap| heap.bump(size).inspect(|_| heap.committed += size));
    if block != Some(range.start) {
        platform::note_out_of_memory();
        platform::fail(1);
    }
    // SAFETY: it is a block of this heap of that size, and the engine has filled the range.
    unsafe { Vec::from_raw_parts(ptr::with_exposed_provenance_mut(range.start), range.len(), size) }
}

/// Promises `bytes` of memory, if the call has them.
#[inline]
pub fn commit(bytes: usize) -> bool {
    HEAP.with(|heap| heap.commit(bytes, manifest().room / 16))
}

/// Counts `bytes` that a mapping has already been promised.
pub fn recommit(bytes: usize) {
    HEAP.with(|heap| heap.committed += bytes);
}

pub fn uncommit(bytes: usize) {
    HEAP.with(|heap| heap.committed -= bytes);
}

/// Says that pages have become zeros, so that what was refused may fit now.
pub fn note_cleared() {
    HEAP.with(|heap| heap.refused = 0);
}

/// About how much could still be promised.
pub fn spare() -> usize {
    HEAP.with(|heap| manifest().room.saturating_sub(heap.committed))
}

/// It is less than the program's, so that one that has been refused memory can still print.
fn file_margin() -> usize {
    manifest().room / 24
}

fn class_of(size: usize) -> usize {
    (size.max(SMALLEST).next_power_of_two() / SMALLEST).ilog2() as usize
}

impl Heap {
    /// Memory is bounded by the pages that are touched, but a program that is told of a shortage in time can
    /// recover. Runtimes map far more than they touch, so past the limit the engine is asked what is really in use.
    /// A `margin` stays free, for the stack and for recovering.
    #[inline]
    fn commit(&mut self, bytes: usize, margin: usize) -> bool {
        let (room, total) = (manifest().room, self.committed.saturating_add(bytes));
        let fits = total <= room - margin || {
            let windows = manifest().heap_end - self.end;
            total <= 4 * room + (128 << 20) && self.has_room(bytes + windows + margin)
        };
        self.committed = if fits { total } else { self.committed };
        fits
    }

    #[cold]
    fn has_room(&mut self, bytes: usize) -> bool {
        if (1..=bytes).contains(&self.refused) {
            return false;
        }
        let fits = platform::has_room(bytes);
        self.refused = if fits { self.refused } else { bytes };
        fits
    }

    #[inline]
    fn bump(&mut self, size: usize) -> Option<usize> {
        (size <= self.end - self.next).then(|| {
            self.next += size;
            self.next - size
        })
    }

    #[inline]
    fn allocate(&mut self, size: usize) -> Option<usize> {
        if size > LARGEST {
            return self.allocate_large(size.next_multiple_of(ALIGNMENT));
        }
        let class = class_of(size);
        match self.free_lists[class] {
            // These are never refused, since few callers could do without them.
            0 => self.bump(SMALLEST << class).inspect(|_| self.committed += SMALLEST << class),
            block => {
                // SAFETY: a free block holds the address of the next.
                self.free_lists[class] =
                    unsafe { ptr::with_exposed_provenance::<usize>(block).read() };
                Some(block)
            }
        }
    }

    fn allocate_large(&mut self, size: usize) -> Option<usize> {
        self.commit(size, file_margin()).then_some(())?;
        let hole = HOLES.with(|holes| {
            holes[..self.hole_count].iter().copied().find(|[start, end]| size <= end - start)
        });
        let block = hole.map_or_else(|| self.bump(size), |[start, _]| Some(start));
        match (block, hole) {
            (None, _) => self.committed -= size,
            (Some(start), Some(_)) => _ = self.take_from_hole(start, size),
            _ => {}
        }
        block
    }

    /// Takes `size` bytes from the hole that begins at `start`, if there is one and it has them.
    fn take_from_hole(&mut self, start: usize, size: usize) -> bool {
        HOLES.with(|holes| {
            let found = holes[..self.hole_count].binary_search_by_key(&start, |hole| hole[0]).ok();
            let Some(index) = found.filter(|&index| size <= holes[index][1] - start) else {
                return false;
            };
            holes[index][0] += size;
            if holes[index][0] == holes[index][1] {
                holes.copy_within(index + 1..self.hole_count, index);
                self.hole_count -= 1;
            }
            true
        })
    }

    #[inline]
    fn free(&mut self, block: usize, size: usize) {
        if size > LARGEST {
            return self.free_large(block, size.next_multiple_of(ALIGNMENT));
        }
        let next = core::mem::replace(&mut self.free_lists[class_of(size)], block);
        // SAFETY: the block is aligned, large enough, and no longer in use.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(block).write(next) };
    }

    fn free_large(&mut self, block: usize, size: usize) {
        self.committed -= size;
        if size >= CLEARED_FROM {
            self.refused = 0;
            platform::clear(
                block.next_multiple_of(page_size())..(block + size) / page_size() * page_size(),
            );
        }
        HOLES.with(|holes| {
            let (mut start, mut end) = (block, block + size);
            let first = holes[..self.hole_count].partition_point(|hole| hole[1] < start);
            let last = holes[..self.hole_count].partition_point(|hole| hole[0] <= end);
            if first < last {
                (start, end) = (start.min(holes[first][0]), end.max(holes[last - 1][1]));
            }
            if end == self.next {
                (self.next, self.hole_count) = (start, first);
            } else if first < last || self.hole_count < MAX_HOLES {
                // With the list full, a hole is forgotten. That wastes only addresses.
                holes.copy_within(last..self.hole_count, first + 1);
                holes[first] = [start, end];
                self.hole_count = self.hole_count + 1 - (last - first);
            }
        });
    }

    /// Lengthens a large block where it is, if what follows it is free.
    fn extend(&mut self, block: usize, size: usize, new_size: usize) -> bool {
        let end = block + size.next_multiple_of(ALIGNMENT);
        let more = block + new_size.next_multiple_of(ALIGNMENT) - end;
        if !self.commit(more, file_margin()) {
            return false;
        }
        let has_grown = if end == self.next {
            self.bump(more).is_some()
        } else {
            self.take_from_hole(end, more)
        };
        self.committed -= if has_grown { 0 } else { more };
        has_grown
    }
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: blocks never overlap, and each is aligned to `ALIGNMENT`. A stricter alignment is refused.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block =
            HEAP.with(|heap| heap.allocate(layout.size())).filter(|_| layout.align() <= ALIGNMENT);
        ptr::with_exposed_provenance_mut(block.unwrap_or_else(|| {
            platform::note_out_of_memory();
            0
        }))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.with(|heap| heap.free(block.expose_provenance(), layout.size()));
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let size = layout.size();
        if size > LARGEST
            && new_size > size
            && HEAP.with(|heap| heap.extend(block.expose_provenance(), size, new_size))
        {
            return block;
        }
        // A file asks for less if this fails, so that does not count as running out yet.
        let Some(moved) = HEAP.with(|heap| heap.allocate(new_size)) else { return ptr::null_mut() };
        // SAFETY: both blocks have at least that many bytes, and the old one is the caller's to give up.
        unsafe {
            ptr::copy_nonoverlapping(
                block,
                ptr::with_exposed_provenance_mut(moved),
                size.min(new_size),
            );
            self.dealloc(block, layout);
        }
        ptr::with_exposed_provenance_mut(moved)
    }
}
