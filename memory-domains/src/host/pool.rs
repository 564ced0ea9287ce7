//! The image pool: one sparse file in memory that holds each of a tenant's loaded images once, for
//! all of that tenant's engines.
//!
//! An image's place in the file is also its place in each engine's address space, so a function's
//! pointers are the same wherever it runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use dandelion_abi::HUGE;
use dandelion_abi::layout::ARENA;
use dandelion_buffers::MemoryFile;
use dandelion_data::Reservation;
use parking_lot::Mutex;
use rustix::param::page_size;

/// Unmapped addresses between two leases, so that running off a context faults.
const GAP: usize = HUGE;

/// The images that one set of engines can read, and the addresses that they have been given.
#[derive(Debug, Default)]
pub struct Pool {
    /// It is created on first use.
    file: OnceLock<MemoryFile>,
    /// The start and end of each lease.
    leases: Mutex<BTreeMap<usize, usize>>,
}

/// A range of addresses in the arena. The pool's file holds the bytes at its start, unless it has a file of its own.
#[derive(Debug)]
pub(super) struct Lease {
    pub pool: Arc<Pool>,
    range: Range<usize>,
    filled: usize,
    own_file: Option<(File, Reservation)>,
}

impl Pool {
    /// Its file.
    pub fn file(&self) -> io::Result<&MemoryFile> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => MemoryFile::new(c"dandelion-images", ARENA.len())
                .map(|new| self.file.get_or_init(|| new)),
        }
    }
}

impl Lease {
    /// Leases `len` addresses. The same `seed` gives the same ones whenever they are free, so that
    /// a function which prints a pointer gives the same result after a restart.
    pub fn new(pool: &Arc<Pool>, len: usize, seed: usize) -> io::Result<Self> {
        let (page, len) = (page_size(), len.next_multiple_of(page_size()));
        let preferred = ARENA.start + seed % (ARENA.len() / page) * page;
        let mut leases = pool.leases.lock();
        let start = [preferred, ARENA.start]
            .into_iter()
            .find_map(|from| first_fit(&leases, from, len + GAP))
            .ok_or_else(|| io::Error::other("too many functions are loaded at once"))?;
        leases.insert(start, start + len + GAP);
        Ok(Self { pool: pool.clone(), range: start..start + len, filled: 0, own_file: None })
    }

    /// Leases `range`, if it is free.
    pub fn exactly(pool: &Arc<Pool>, range: Range<usize>) -> Option<Self> {
        let mut leases = pool.leases.lock();
        let start = first_fit(&leases, range.start.max(ARENA.start), range.len() + GAP);
        (start == Some(range.start)).then(|| leases.insert(range.start, range.end + GAP))?;
        Some(Self { pool: pool.clone(), range, filled: 0, own_file: None })
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn fill(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.filled = bytes.len();
        self.pool.file()?.write_all_at(bytes, self.file_range().start as u64)
    }

    /// Fills it with the first `len` bytes of `file`, without copying them.
    pub fn back_by(&mut self, file: File, permit: Reservation, len: usize) {
        (self.own_file, self.filled) = (Some((file, permit)), len);
    }

    pub fn own_file(&self) -> Option<&File> {
        self.own_file.as_ref().map(|(file, _)| file)
    }

    /// The file that holds its bytes.
    pub fn file(&self) -> io::Result<&File> {
        self.own_file().map_or_else(|| self.pool.file().map(|it| &**it), Ok)
    }

    /// The addresses that have been filled.
    pub fn addresses(&self) -> Range<usize> {
        self.range.start..self.range.start + self.filled
    }

    pub fn file_range(&self) -> Range<usize> {
        let start = if self.own_file.is_some() { 0 } else { self.range.start - ARENA.start };
        start..start + self.filled
    }
}

fn first_fit(leases: &BTreeMap<usize, usize>, from: usize, len: usize) -> Option<usize> {
    let mut start = leases.range(..from).next_back().map_or(from, |(_, &end)| end.max(from));
    for (&next, &end) in leases.range(from..) {
        if start + len <= next {
            break;
        }
        start = end;
    }
    (start + len <= ARENA.end).then_some(start)
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Ok(file), None) = (self.pool.file(), &self.own_file) {
            file.discard(self.file_range());
        }
        self.pool.leases.lock().remove(&self.range.start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_never_overlap_and_come_back_to_the_same_place() {
        let (pool, len, page) = (&Arc::default(), 64 << 20, page_size());
        for seed in [12_345_678, ARENA.len() / page - 1] {
            let (first, second) =
                (Lease::new(pool, len, seed).unwrap(), Lease::new(pool, len, seed).unwrap());
            assert!(first.range.start.abs_diff(second.range.start) > len);
            assert!(first.range.start.max(second.range.start) + len <= ARENA.end);
            let place = first.range.start;
            assert!(Lease::exactly(pool, place + page..place + 2 * page).is_none());
            drop(first);
            assert!(Lease::exactly(pool, place..place + len).is_some());
            assert_eq!(Lease::new(pool, len, seed).unwrap().range.start, place);
        }
    }
}
