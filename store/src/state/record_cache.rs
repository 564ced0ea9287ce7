//! An LRU cache of data that readers attach to records, such as the result of folding a book up to
//! there.

use std::hash::{BuildHasher, RandomState};

use dandelion_data::Bytes;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};

/// Entries are spread over so many locks, each with a budget of its own.
const STRIPES: usize = 8;
const BUDGET: usize = 4 << 20;

/// An upper bound on an entry's memory, besides its data.
const OVERHEAD: usize = 400;

#[derive(Default)]
pub(super) struct RecordCache(RandomState, [Mutex<Stripe>; STRIPES]);

struct Stripe {
    entries: LruCache<(String, u64), Bytes>,
    size: usize,
}

impl Default for Stripe {
    fn default() -> Self {
        Self { entries: LruCache::unbounded(), size: 0 }
    }
}

impl RecordCache {
    pub fn put(&self, book: &str, position: u64, data: &[u8]) {
        // The data is copied, since it may be a slice of a much larger buffer.
        let (copy, Stripe { entries, size }) =
            (Bytes::copy_from_slice(data), &mut *self.of(book, position));
        let old = entries.put((book.into(), position), copy);
        *size = *size + OVERHEAD + data.len() - old.map_or(0, |old| OVERHEAD + old.len());
        while *size > BUDGET
            && let Some((_, old)) = entries.pop_lru()
        {
            *size -= OVERHEAD + old.len();
        }
    }

    pub fn get(&self, book: &str, position: u64) -> Option<Bytes> {
        self.of(book, position).entries.get(&(book.into(), position)).cloned()
    }

    fn of(&self, book: &str, position: u64) -> MutexGuard<'_, Stripe> {
        self.1[usize::from(self.0.hash_one((book, position)).to_le_bytes()[0]) % STRIPES].lock()
    }
}
