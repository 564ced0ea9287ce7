//! Keeps memory files for reuse, because faulting in new pages costs several times as much as
//! overwriting old ones.

use std::fs::File;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::mapping::Mapping;

/// The list holds at most this many bytes, and at most the data budget divided by [`BUDGET_DIVISOR`].
const MAX_BYTES: usize = 256 << 20;
const BUDGET_DIVISOR: usize = 8;

const MAX_FILES: usize = 32;

/// How long a file waits to be reused.
const MAX_IDLE: Duration = Duration::from_secs(1);

/// A memory file that no item uses, with all of it mapped.
#[derive(Debug)]
pub struct FreeFile {
    pub file: File,
    pub mapping: Mapping,
}

#[derive(Debug)]
pub struct FreeList {
    max_bytes: usize,
    /// Each file with the time when it became free, oldest first.
    files: Mutex<Vec<(Instant, FreeFile)>>,
}

impl FreeList {
    pub fn new(data_budget: usize) -> Self {
        Self { max_bytes: MAX_BYTES.min(data_budget / BUDGET_DIVISOR), files: Mutex::default() }
    }

    /// Takes the newest file that holds `len` bytes without much waste.
    pub fn take(&self, len: usize) -> Option<FreeFile> {
        let (mut files, sizes) = (self.files.lock(), len..=len.saturating_add(len / 2));
        let index = files.iter().rposition(|(_, free)| sizes.contains(&free.mapping.len()))?;
        Some(files.remove(index).1)
    }

    /// Adds a file, and evicts the oldest ones until the list is within its limits.
    pub fn put(&self, new: FreeFile) {
        let (mut files, mut evicted) = (self.files.lock(), Vec::new());
        // A file that is too large by itself goes first, so that it evicts no other.
        let position = if new.mapping.len() > self.max_bytes { 0 } else { files.len() };
        files.insert(position, (Instant::now(), new));
        while files.len() > MAX_FILES
            || files.iter().map(|(_, free)| free.mapping.len()).sum::<usize>() > self.max_bytes
        {
            evicted.push(files.remove(0));
        }
        // Unmapping is slow, so the lock is released before `evicted` is dropped.
        drop(files);
    }

    pub fn release_idle(&self) {
        // They are collected so that they are unmapped after the lock is released.
        let _idle: Vec<_> =
            self.files.lock().extract_if(.., |(since, _)| since.elapsed() > MAX_IDLE).collect();
    }
}
