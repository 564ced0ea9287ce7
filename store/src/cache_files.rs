//! A cache on disk, for results or snapshots: one file for each key, with LRU eviction.
//!
//! Nothing is synced, since any file can be made again. Readers must therefore verify what
//! they read.

use std::fs::{self, File, FileTimes};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use blake3::Hash;
use lru::LruCache;
use parking_lot::Mutex;

/// File sizes are rounded up to whole blocks.
const BLOCK: u64 = 4096;

/// Files are also evicted while the disk has less than this free, because data that cannot be
/// recomputed comes first. It is twice the free space that the shared state needs.
const SPARE: u64 = 128 << 20;

/// The folder of one cache.
#[derive(Debug)]
pub struct CacheFiles {
    folder: PathBuf,
    limit: AtomicU64,
    /// Loaded on first use, so that a full cache does not slow down the start.
    index: OnceLock<Mutex<Index>>,
}

#[derive(Debug)]
struct Index {
    sizes: LruCache<Hash, u64>,
    total: u64,
}

impl CacheFiles {
    /// A cache in `folder` of at most `limit` bytes. This does no I/O.
    pub fn new(folder: PathBuf, limit: usize) -> Self {
        Self { folder, limit: (limit as u64).into(), index: OnceLock::new() }
    }

    /// The files beyond `limit` go when the next one is stored.
    pub(crate) fn set_limit(&self, limit: usize) {
        self.limit.store(limit as u64, Relaxed);
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// Whether a file may exist for `key`, which counts as a use. This does no I/O.
    pub fn may_have(&self, key: &Hash) -> bool {
        self.index.get().is_none_or(|index| index.lock().sizes.get(key).is_some())
    }

    /// Opens the file for `key`.
    pub fn open(&self, key: &Hash) -> Option<File> {
        self.index().lock().sizes.get(key)?;
        let file = File::open(self.path(key)).inspect_err(|_| self.remove(key)).ok()?;
        // Access times preserve the LRU order across restarts.
        let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        Some(file)
    }

    /// Stores what `write` writes as the file for `key`, and opens that for reading.
    pub fn put(
        &self,
        key: &Hash,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let result = self.write(key, write);
        self.evict(SPARE);
        result
    }

    /// Evicts what is beyond the limit, and as much as the disk lacks of `spare` free bytes.
    pub(crate) fn evict(&self, spare: u64) {
        let shortfall = spare.saturating_sub(self.free_bytes());
        let mut index = self.index().lock();
        let limit = self.limit().min(index.total.saturating_sub(shortfall));
        let evicted = index.shrink_to(limit);
        drop(index);
        evicted.iter().for_each(|key| _ = fs::remove_file(self.path(key)));
    }

    pub(crate) fn keys(&self) -> Vec<Hash> {
        self.index().lock().sizes.iter().map(|(&key, _)| key).collect()
    }

    /// Opens every file in turn, without counting that as a use.
    pub fn all(&self) -> impl Iterator<Item = File> {
        self.keys().into_iter().filter_map(|key| File::open(self.path(&key)).ok())
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        // The folder may not exist yet, and some file systems report no size.
        let disk = self.folder.ancestors().take(2).find_map(|it| rustix::fs::statvfs(it).ok());
        let disk = disk.filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn write(
        &self,
        key: &Hash,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let index = self.index();
        let temporary = tempfile::NamedTempFile::new_in(&self.folder).or_else(|_| {
            fs::create_dir(&self.folder)?;
            tempfile::NamedTempFile::new_in(&self.folder)
        })?;
        let mut out = BufWriter::new(temporary.as_file());
        write(&mut out)?;
        let size = out.into_inner()?.metadata()?.len();
        let read_only = File::open(temporary.path())?;
        temporary.persist(self.path(key))?;
        index.lock().insert(*key, size);
        Ok(read_only)
    }

    /// Removes the file for `key`.
    pub fn remove(&self, key: &Hash) {
        self.index().lock().remove(key);
        let _ = fs::remove_file(self.path(key));
    }

    fn path(&self, key: &Hash) -> PathBuf {
        self.folder.join(key.to_hex().as_str())
    }

    fn index(&self) -> &Mutex<Index> {
        self.index.get_or_init(|| {
            let mut found = Vec::new();
            for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
                match (Hash::from_hex(entry.file_name().as_encoded_bytes()), entry.metadata()) {
                    (Ok(key), Ok(file)) => found.push((file.accessed().ok(), key, file.len())),
                    // This is a temporary file that a crash left behind.
                    _ => _ = fs::remove_file(entry.path()),
                }
            }
            found.sort_unstable_by_key(|&(used, ..)| used);
            let mut index = Index { sizes: LruCache::unbounded(), total: 0 };
            found.into_iter().for_each(|(_, key, size)| index.insert(key, size));
            let evicted = index.shrink_to(self.limit());
            evicted.iter().for_each(|key| _ = fs::remove_file(self.path(key)));
            Mutex::new(index)
        })
    }
}

impl Index {
    fn insert(&mut self, key: Hash, size: u64) {
        self.remove(&key);
        let size = size.next_multiple_of(BLOCK);
        self.sizes.put(key, size);
        self.total += size;
    }

    /// Evicts down to `limit` bytes, and returns the evicted keys.
    fn shrink_to(&mut self, limit: u64) -> Vec<Hash> {
        let evict = || {
            let (key, size) = (self.total > limit).then(|| self.sizes.pop_lru())??;
            self.total -= size;
            Some(key)
        };
        std::iter::from_fn(evict).collect()
    }

    fn remove(&mut self, key: &Hash) {
        self.total -= self.sizes.pop(key).unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eviction_follows_lru_order_across_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results");
        let keys = [b"a", b"b", b"c"].map(|name| blake3::hash(name));
        let files = CacheFiles::new(path.clone(), 2 * 4096);
        for key in &keys {
            files.put(key, |out| out.write_all(b"x")).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(20));
            files.open(&keys[0]).unwrap();
        }
        assert_eq!(keys.map(|key| files.may_have(&key)), [true, false, true]);

        fs::write(path.join(".left-by-a-crash"), "x").unwrap();
        let files = CacheFiles::new(path.clone(), 4096);
        assert_eq!(keys.map(|key| files.open(&key).is_some()), [true, false, false]);
        assert_eq!(fs::read_dir(path).unwrap().count(), 1);
    }
}
