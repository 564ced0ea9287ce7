//! The image pool: one sparse file in memory that holds each of a tenant's loaded images once, for
//! all of that tenant's engines.
//!
//! An image's place in the file is also its place in each engine's address space, so a function's
//! pointers are the same wherever it runs.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use dandelion_abi::layout::ARENA;
use dandelion_abi::{HUGE, PAGE};
use dandelion_buffers::MemoryFile;
use parking_lot::Mutex;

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

/// A range of addresses in the arena. The pool's file holds the bytes at its start.
#[derive(Debug)]
pub(super) struct Lease {
    pub pool: Arc<Pool>,
    start: usize,
    filled: usize,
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
        let preferred = ARENA.start + seed % (ARENA.len() / PAGE) * PAGE;
        let mut leases = pool.leases.lock();
        let start = [preferred, ARENA.start]
            .into_iter()
            .find_map(|from| first_fit(&leases, from, len + GAP))
            .ok_or_else(|| io::Error::other("too many functions are loaded at once"))?;
        leases.insert(start, start + len + GAP);
        Ok(Self { pool: pool.clone(), start, filled: 0 })
    }

    pub fn fill(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.filled = bytes.len();
        self.pool.file()?.write_all_at(bytes, self.file_range().start as u64)
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<()> {
        self.pool.file()?.read_exact_at(buffer, self.file_range().start as u64)
    }

    /// The addresses that have been filled.
    pub fn addresses(&self) -> Range<usize> {
        self.start..self.start + self.filled
    }

    pub fn file_range(&self) -> Range<usize> {
        self.start - ARENA.start..self.start - ARENA.start + self.filled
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
        if let Ok(file) = self.pool.file() {
            file.discard(self.file_range());
        }
        self.pool.leases.lock().remove(&self.start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_never_overlap_and_come_back_to_the_same_place() {
        let (pool, len, last_page) = (&Arc::default(), 64 << 20, ARENA.len() / PAGE - 1);
        for seed in [12_345_678, last_page] {
            let (first, second) =
                (Lease::new(pool, len, seed).unwrap(), Lease::new(pool, len, seed).unwrap());
            assert!(first.start.abs_diff(second.start) > len);
            assert!(first.start.max(second.start) + len <= ARENA.end);
            let place = first.start;
            drop(first);
            assert_eq!(Lease::new(pool, len, seed).unwrap().start, place);
        }
    }
}
