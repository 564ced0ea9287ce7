//! The table of the program's mappings, which the engine enforces as [`dandelion_abi::paging`] describes.
//!
//! Invariant: addresses that are not mapped hold zeros.

use alloc::vec::Vec;
use core::ops::Range;

use dandelion_abi::HUGE;
use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::paging::{Mapping, RIGHTS, SEALED, TEMPORARY};
use dandelion_abi::program::{
    ASKED_WRITABLE_CODE, CAN_GET_ADDRESSES, CAN_GET_WRITABLE_CODE, EXIT_NEEDS_ADDRESSES,
    EXIT_NEEDS_WRITABLE_CODE, HAS_WRITABLE_CODE, IS_RUNTIME, MAY_WAIT, PAUSES,
};

use crate::errno::{EACCES, ENOMEM, Result, require};
use crate::kernel::endings::out_of_memory;
use crate::platform::{self, has_flag, manifest, page_size};
use crate::{heap, user};

/// It counts as memory that the program has been promised.
pub const COMMITTED: usize = 1 << 5;
/// It may hold something other than zeros.
pub const USED: usize = 1 << 6;
/// It shows the pages of an archive, and not a copy.
pub const OVERLAY: usize = 1 << 7;
/// It keeps its contents under `MADV_DONTNEED`, as a file or shared memory does.
pub const BACKED: usize = 1 << 8;
/// `MADV_WIPEONFORK`.
pub const WIPED: usize = 1 << 9;
/// It lacks a right to read or write that the engine has been told of in this call, and must be told of after a wait.
const NARROWED: usize = 1 << 10;

/// As `vm.max_map_count`.
const MAX_MAPPINGS: usize = 65_530;

/// No address space is ever larger.
const MAX_LEN: usize = 2 << 40;

/// Clearing up to this much is quicker than asking the engine to.
const CLEARED_HERE: usize = 64 << 10;

pub const DATA: usize = READ | WRITE;

pub struct Space {
    /// Sorted, and merged where they are alike.
    mappings: Vec<Mapping>,
    /// Those that lacked a right to read or write at the snapshot.
    restricted: Vec<Mapping>,
    is_sealed: bool,
    /// Whether any mapping has been [`NARROWED`].
    has_narrowed: bool,
    /// Whether the program has a runtime, which reserves and maps far more than it touches.
    has_arenas: bool,
    /// Whether that runtime cannot recover from a refused mapping, so that nothing is gained by refusing one.
    overcommits: bool,
    /// The program break grows from the start, up to where `mmap` begins.
    pub program_break: Range<usize>,
    free: Range<usize>,
}

pub fn range_of(mapping: &Mapping) -> Range<usize> {
    mapping.start..mapping.end
}

/// The part of `mapping` that lies in `range`.
fn part(mapping: &Mapping, range: &Range<usize>) -> Mapping {
    let (start, end) = (mapping.start.max(range.start), mapping.end.min(range.end));
    let source = if mapping.source == 0 { 0 } else { mapping.source + (start - mapping.start) };
    Mapping { start, end, source, ..*mapping }
}

fn indices(mappings: &[Mapping], range: &Range<usize>) -> Range<usize> {
    mappings.partition_point(|it| it.end <= range.start)
        ..mappings.partition_point(|it| it.start < range.end)
}

impl Space {
    pub fn new() -> Self {
        let loaded = |it: &Mapping| Mapping {
            flags: it.flags | BACKED | if it.flags & WRITE == 0 { SEALED } else { USED },
            ..*it
        };
        let mappings = Vec::from_iter(platform::parts().iter().map(loaded));
        platform::publish_mappings(&mappings);
        let start = manifest().space_start.next_multiple_of(HUGE);
        let free = (start + 2 * manifest().room).next_multiple_of(HUGE)..manifest().space_end;
        Self {
            mappings,
            restricted: Vec::new(),
            is_sealed: false,
            has_narrowed: false,
            has_arenas: has_flag(IS_RUNTIME),
            overcommits: false,
            program_break: start..start,
            free,
        }
    }

    /// Says that the program has a runtime like Go's, which maps tens of megabytes of sparse tables.
    pub fn expect_arenas(&mut self) {
        (self.has_arenas, self.overcommits) = (true, true);
    }

    /// A runtime's allocator reserves such a range only to use it later. Closing it for each call would cost a fault for
    /// each part, and catch nothing. Guard pages are smaller, and the guard regions of Wasm are larger.
    fn is_arena(&self, len: usize) -> bool {
        self.has_arenas && (256 << 10..4 << 30).contains(&len)
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The parts of the mappings that lie in `range`.
    pub fn within(&self, range: &Range<usize>) -> Vec<Mapping> {
        self.mappings[indices(&self.mappings, range)].iter().map(|it| part(it, range)).collect()
    }

    /// The same, or `ENOMEM` if some of `range` is not mapped.
    pub fn covering(&self, range: &Range<usize>) -> Result<Vec<Mapping>> {
        let parts = self.within(range);
        require(parts.iter().map(|it| range_of(it).len()).sum::<usize>() == range.len(), ENOMEM)
            .map(|()| parts)
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn is_free(&self, range: &Range<usize>) -> bool {
        indices(&self.mappings, range).is_empty()
    }

    /// Whether `mmap` may choose `range`, if that is free.
    pub fn is_in_reach(&self, range: &Range<usize>) -> bool {
        self.free.start <= range.start && range.start < range.end && range.end <= self.free.end
    }

    pub fn break_limit(&self) -> usize {
        self.free.start
    }

    /// Whether `range` is memory of the call's own, and not of an archive.
    #[inline]
    pub fn is_data(&self, range: Range<usize>) -> bool {
        let found =
            &self.mappings[indices(&self.mappings, &(range.start..range.end.max(range.start)))];
        let is_on_heap =
            platform::inputs_start() <= range.start && range.end <= manifest().stack_end;
        is_on_heap || !found.is_empty() && found.iter().all(|it| it.flags & WRITE != 0)
    }

    /// The lowest free addresses for `len` bytes.
    pub fn find_free(&self, len: usize) -> Result<Range<usize>> {
        require(self.mappings.len() < MAX_MAPPINGS, ENOMEM)?;
        let (alignment, mut next) =
            (if len >= 2 * HUGE { HUGE } else { page_size() }, self.free.start);
        for mapping in &self.mappings[indices(&self.mappings, &self.free)] {
            if mapping.start.saturating_sub(next) >= len {
                break;
            }
            next = mapping.end.next_multiple_of(alignment);
        }
        if self.free.end.saturating_sub(next) >= len {
            Ok(next..next + len)
        } else if len <= MAX_LEN && has_flag(CAN_GET_ADDRESSES) {
            platform::end_call(EXIT_NEEDS_ADDRESSES)
        } else {
            Err(out_of_memory())
        }
    }

    /// Whether memory may be made executable. If that needs another kind of context, running it asks for one.
    pub fn allows_code(&self) -> bool {
        let is_allowed = has_flag(HAS_WRITABLE_CODE | CAN_GET_WRITABLE_CODE)
            || manifest().binary != 0 && !self.is_sealed;
        if !is_allowed {
            platform::note_asked(ASKED_WRITABLE_CODE);
        }
        is_allowed
    }

    /// Replaces the entries for `range` by `new`, or by nothing.
    fn record(&mut self, range: &Range<usize>, new: Option<Mapping>) {
        let old = indices(&self.mappings, &(range.start.saturating_sub(1)..range.end + 1));
        let (first, last) = (self.mappings[old.clone()].first(), self.mappings[old.clone()].last());
        let parts = [
            first.filter(|it| it.start < range.start).map(|it| part(it, &(0..range.start))),
            new,
            last.filter(|it| it.end > range.end).map(|it| part(it, &(range.end..usize::MAX))),
        ];
        let (mut merged, mut count) = ([Mapping::default(); 3], 0);
        for it in parts.into_iter().flatten() {
            let continues = |last: &Mapping| {
                let source = if last.source == 0 { 0 } else { last.source + range_of(last).len() };
                (last.end, last.flags, source) == (it.start, it.flags, it.source)
            };
            match merged[..count].last_mut() {
                Some(last) if continues(last) => last.end = it.end,
                _ => (merged[count], count) = (it, count + 1),
            }
        }
        self.mappings.splice(old, merged.into_iter().take(count));
        platform::publish_mappings(&self.mappings);
    }

    /// Enters `mapping`, which keeps what is there. It makes no request.
    pub fn set(&mut self, mut mapping: Mapping) {
        let range = range_of(&mapping);
        let is_temporary = self.restricted[indices(&self.restricted, &range)]
            .iter()
            .any(|it| mapping.flags & DATA & !it.flags != 0);
        mapping.flags |= if is_temporary { TEMPORARY } else { 0 }
            | if mapping.flags & WRITE != 0 { USED } else { 0 };
        mapping.flags &= !NARROWED;
        if mapping.flags & DATA != DATA
            && has_flag(MAY_WAIT)
            && (self.is_sealed || !has_flag(PAUSES))
        {
            (mapping.flags, self.has_narrowed) = (mapping.flags | NARROWED, true);
        }
        self.record(&range, Some(mapping));
    }

    /// A continuation holds only bytes. So after a wait, this repeats the requests that have taken rights away or
    /// mapped archives.
    pub fn restore_rights(&self) {
        let all = if self.has_narrowed { &self.mappings[..] } else { &[] };
        for it in all.iter().filter(|it| it.flags & NARROWED != 0) {
            let (range, rights) = (range_of(it), it.flags & RIGHTS);
            if it.flags & OVERLAY != 0 {
                assert!(platform::overlay(range, rights, it.source));
            } else if rights != 0 || !self.is_arena(range.len()) {
                platform::protect(range, rights);
            }
        }
    }

    /// Maps zeros at `range`, which is free.
    pub fn add(&mut self, range: Range<usize>, flags: usize) -> Result<()> {
        let flags = if self.overcommits { flags & !COMMITTED } else { flags };
        if flags & COMMITTED != 0 && !heap::commit(range.len()) {
            return Err(out_of_memory());
        }
        self.set(Mapping { start: range.start, end: range.end, flags, source: 0 });
        // An earlier mapping, of this call or another, may have left the pages open.
        if flags & DATA != DATA && !(flags & RIGHTS == 0 && self.is_arena(range.len())) {
            platform::protect(range, flags & RIGHTS);
        }
        Ok(())
    }

    /// Makes the pages of `mapping` zeros.
    pub fn clear(&mut self, mapping: &Mapping) {
        let range = range_of(mapping);
        heap::note_cleared();
        if mapping.flags & WRITE != 0 && range.len() <= CLEARED_HERE {
            user::bytes_mut(range.start, range.len()).unwrap_or_default().fill(0);
        } else if mapping.flags & (USED | OVERLAY) != 0 {
            platform::clear(range.clone());
            if mapping.flags & (WRITE | OVERLAY) == 0 && self.is_sealed {
                platform::protect(range, mapping.flags & RIGHTS);
            }
        }
    }

    /// Unmaps `range`. A sealed mapping stays, since its addresses cannot be used again.
    pub fn remove(&mut self, range: &Range<usize>) {
        for mapping in self.within(range).into_iter().filter(|it| it.flags & SEALED == 0) {
            self.clear(&mapping);
            heap::uncommit(if mapping.flags & COMMITTED != 0 {
                range_of(&mapping).len()
            } else {
                0
            });
            self.record(&range_of(&mapping), None);
        }
    }

    /// `mprotect`.
    pub fn protect(&mut self, range: &Range<usize>, rights: usize) -> Result<()> {
        let parts = self.covering(range)?;
        let gains = |it: &Mapping, right| rights & !it.flags & right != 0;
        require(!parts.iter().any(|it| gains(it, EXECUTE)) || self.allows_code(), EACCES)?;
        if let Some(sealed) =
            parts.iter().find(|it| it.flags & SEALED != 0 && it.flags & RIGHTS != rights)
        {
            if sealed.source == 0 && sealed.flags & USED != 0 && has_flag(CAN_GET_WRITABLE_CODE) {
                platform::end_call(EXIT_NEEDS_WRITABLE_CODE);
            }
            return Err(EACCES);
        }
        for old in parts.into_iter().filter(|it| it.flags & RIGHTS != rights) {
            let (pages, source) =
                (range_of(&old), if rights & WRITE == 0 { old.source } else { 0 });
            let mut new = Mapping { flags: old.flags & !RIGHTS | rights, source, ..old };
            if old.flags & OVERLAY != 0 && rights & WRITE != 0 {
                platform::clear(pages.clone());
                new.flags &= !OVERLAY;
                self.set(new);
                user::put(pages.start, user::bytes(old.source, pages.len())?)?;
            } else {
                self.set(new);
                if old.flags & RIGHTS & !rights != 0 || old.flags & OVERLAY != 0 {
                    platform::protect(pages, rights);
                }
            }
        }
        // What is left of a thread's reserved stack is its guard.
        let below = self.mappings
            [indices(&self.mappings, &(range.start.saturating_sub(1)..range.start))]
        .first();
        if let Some(guard) = below.filter(|it| {
            self.has_arenas && it.flags & !NARROWED == 0 && range_of(it).len() <= CLEARED_HERE
        }) {
            platform::protect(range_of(guard), 0);
        }
        Ok(())
    }

    /// Runs `work` on the bytes at `range`, whatever rights the program has there.
    pub fn with_access(&mut self, range: Range<usize>, work: impl FnOnce(&mut [u8])) -> Result<()> {
        let pages =
            range.start / page_size() * page_size()..range.end.next_multiple_of(page_size());
        let mut closed = self.covering(&pages)?;
        closed.retain(|it| it.flags & DATA != DATA);
        closed.iter().try_for_each(|it| self.protect(&range_of(it), DATA))?;
        work(user::bytes_mut(range.start, range.len())?);
        closed.iter().try_for_each(|it| self.protect(&range_of(it), it.flags & RIGHTS))
    }

    pub fn wipe_for_child(&mut self) {
        for index in 0..self.mappings.len() {
            let mapping = self.mappings[index];
            if mapping.flags & WIPED != 0 {
                self.clear(&mapping);
            }
        }
    }

    /// Marks what becomes read-only segments of the snapshot: the pages of archives, and code unless that may be written.
    pub fn seal(&mut self) {
        for index in 0..self.mappings.len() {
            let is_arena = self.is_arena(range_of(&self.mappings[index]).len());
            let it = &mut self.mappings[index];
            let is_code = it.flags & (WRITE | EXECUTE) == EXECUTE && !has_flag(HAS_WRITABLE_CODE);
            if it.source != 0 || is_code {
                it.flags |= SEALED;
            } else if it.flags & DATA != DATA
                && it.flags & SEALED == 0
                && !(it.flags & RIGHTS == 0 && is_arena)
            {
                self.restricted.push(*it);
            }
        }
        // A call that maps a little more need not move the table.
        self.mappings.reserve(16);
        platform::publish_mappings(&self.mappings);
        self.is_sealed = true;
    }
}
