//! How a function on `mpk` or `mmu` sees a large input: through a *window*, a read-only mapping of its file.
//!
//! Windows lie outside every context, and are open only for the one call that is running. They show
//! no byte of the file beyond the item. A function that does anything but read a window is run
//! again on copies of its inputs, which is sound because it is pure.

use core::ops::Range;

use crate::HUGE;
use crate::layout::{ARENA, MAX_MEMORY, READ, WRITE};

/// From this size on, mapping an item costs less than copying it.
pub const LARGE: usize = 512 << 10;

/// The addresses of windows. They are below the arena, because a function's runtime assumes that any
/// address above its heap is on its stack.
pub const WINDOWS: Range<usize> = ARENA.start - 2 * MAX_MEMORY..ARENA.start;

// `is_in_window`, in the bare runtime, recognises them by these bits.
const _: () = assert!(WINDOWS.start == 0x7FF << 33 && WINDOWS.end == 0x800 << 33);

/// The most windows of one call. Further inputs are copied.
pub const MAX_WINDOWS: usize = 32;

const MMAP: usize = if cfg!(target_arch = "aarch64") { 222 } else { 9 };
const PREAD: usize = if cfg!(target_arch = "aarch64") { 67 } else { 17 };
const MAP_PRIVATE_FIXED: usize = 0x12;
const MAP_ANONYMOUS: usize = 0x20;

/// A system call's number and arguments.
pub type Syscall = [usize; 7];

/// One large input of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The worker's number for the item, valid for this batch.
    pub number: usize,
    /// The address of its first byte.
    pub address: usize,
    /// Its length, which is at least [`LARGE`].
    pub len: usize,
    /// The offset of its bytes in their file.
    pub offset: usize,
    /// Whether only zeros follow them in their last page.
    pub is_last: bool,
}

impl Window {
    /// The address for a window at `offset` in its file, that comes after `previous` in a call. It is
    /// aligned as the offset is, for huge pages.
    pub fn address_after(previous: Option<&Self>, offset: usize) -> usize {
        let free = previous.map_or(WINDOWS.start, |window| window.address + window.len);
        free.next_multiple_of(HUGE) + HUGE + offset % HUGE
    }

    /// The pages of the size `page` that it lies in.
    pub fn pages(&self, page: usize) -> Range<usize> {
        self.address / page * page..(self.address + self.len).next_multiple_of(page)
    }

    /// The system calls that fill its pages from `descriptor`, after which they must be made read-only.
    /// A page that also holds other bytes of the file is not mapped: the item's part is copied to a zeroed page.
    pub fn syscalls(
        &self,
        descriptor: usize,
        page: usize,
    ) -> impl Iterator<Item = Syscall> + use<> {
        let (pages, end) = (self.pages(page), self.address + self.len);
        let whole = self.address.next_multiple_of(page)..if self.is_last {
            pages.end
        } else {
            end / page * page
        };
        let offset = |address: usize| self.offset + (address - self.address);
        let map = |range: Range<usize>, rights, flags, descriptor, offset| {
            [MMAP, range.start, range.len(), rights, flags | MAP_PRIVATE_FIXED, descriptor, offset]
        };
        let read = |range: Range<usize>| {
            (!range.is_empty())
                .then(|| [PREAD, descriptor, range.start, range.len(), offset(range.start), 0, 0])
        };
        let zeros = map(pages.clone(), READ | WRITE, MAP_ANONYMOUS, usize::MAX, 0);
        let steps = [
            (whole != pages).then_some(zeros),
            Some(map(whole.clone(), READ, 0, descriptor, offset(whole.start))),
            read(self.address..whole.start),
            read(whole.end..end),
        ];
        steps.into_iter().flatten()
    }

    /// Its encoding in the channel.
    pub fn words(self) -> [usize; 5] {
        [self.number, self.address, self.len, self.offset, self.is_last.into()]
    }

    /// The reverse of [`Self::words`].
    pub fn from_words([number, address, len, offset, is_last]: [usize; 5]) -> Self {
        Self { number, address, len, offset, is_last: is_last != 0 }
    }
}
