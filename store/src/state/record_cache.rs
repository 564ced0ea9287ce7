//! An LRU cache of data that readers attach to records, such as the result of folding a book up to
//! there.

use dandelion_data::Bytes;
use lru::LruCache;

const BUDGET: usize = 32 << 20;

/// An upper bound on an entry's memory, besides its data.
const OVERHEAD: usize = 400;

pub(super) struct RecordCache {
    entries: LruCache<(String, u64), Bytes>,
    size: usize,
}

impl Default for RecordCache {
    fn default() -> Self {
        Self { entries: LruCache::unbounded(), size: 0 }
    }
}

impl RecordCache {
    pub fn put(&mut self, book: &str, position: u64, data: &[u8]) {
        // The data is copied, since it may be a slice of a much larger buffer.
        let old = self.entries.put((book.into(), position), Bytes::copy_from_slice(data));
        self.size = self.size + OVERHEAD + data.len() - old.map_or(0, |old| OVERHEAD + old.len());
        while self.size > BUDGET
            && let Some((_, old)) = self.entries.pop_lru()
        {
            self.size -= OVERHEAD + old.len();
        }
    }

    pub fn get(&mut self, book: &str, position: u64) -> Option<Bytes> {
        self.entries.get(&(book.into(), position)).cloned()
    }
}
