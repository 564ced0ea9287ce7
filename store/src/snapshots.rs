//! The snapshots of programs, kept on disk so that no start-up runs twice. Any of them can be made again.
//!
//! A file has the snapshot's pages, so that engines can map it, then a note for its reader, the note's length
//! as 8 bytes, and a checksum of all that. The checksum is keyed by the file's name and by [`FORMAT`].

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};

use blake3::{Hash, Hasher, OUT_LEN};
use dandelion_data::{Budget, Reservation};
use parking_lot::Mutex;

use crate::cache_files::CacheFiles;
use crate::check_mark::CheckMark;
use crate::files::read_in_pieces;

const FORMAT: &str = "Dandelion snapshot 1";

/// The most bytes that one tenant's snapshots take.
const MAX_BYTES: usize = 16 << 30;

/// No snapshot is written that would leave the disk with less than this.
const SPARE: u64 = 2 << 30;

/// Linux caches a file in pieces as large as its writes, and a fault maps a whole piece. A call uses a few pages
/// from all over its snapshot, and with large pieces would keep all of it in memory.
const FOLIO: usize = 64 << 10;

const MAX_NOTE: usize = 64 << 10;
const FOOTER: usize = size_of::<u64>() + OUT_LEN;

/// The folder of snapshots.
#[derive(Debug)]
pub struct SnapshotFiles {
    files: CacheFiles,
    handles: Mutex<HashMap<Hash, Weak<SnapshotFile>>>,
    /// The bytes of the files that are mapped. Evicting one of those frees nothing, so they have the limit again.
    mapped: Budget,
}

/// A snapshot's file, open for reading.
#[derive(Debug)]
pub struct OpenSnapshot {
    /// The file.
    pub file: File,
    /// To be held while it stays open. Without it, the file must be read and closed.
    pub permit: Option<Reservation>,
}

/// The place of one function's snapshot. A file there is deleted by the first sweep after this is dropped.
#[derive(Debug)]
pub struct SnapshotFile {
    folder: Arc<SnapshotFiles>,
    key: Hash,
}

impl SnapshotFiles {
    /// This does no I/O.
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self {
            files: CacheFiles::new(folder, MAX_BYTES),
            handles: Mutex::default(),
            mapped: Budget::new(usize::MAX),
        }
    }

    /// Keeps them within a tenant's `quota` too.
    pub fn limit_to(&self, quota: usize) {
        self.files.set_limit(quota.min(MAX_BYTES));
    }

    /// The handle for `key`, whether or not its file exists.
    pub fn get(self: &Arc<Self>, key: Hash) -> Arc<SnapshotFile> {
        let mut handles = self.handles.lock();
        let handle = handles.entry(key).or_default();
        handle.upgrade().unwrap_or_else(|| {
            let file = Arc::new(SnapshotFile { folder: self.clone(), key });
            *handle = Arc::downgrade(&file);
            file
        })
    }

    /// Deletes the files that have no handle.
    pub(crate) fn sweep(&self) {
        let mut handles = self.handles.lock();
        handles.retain(|_, handle| handle.strong_count() > 0);
        let unused = self.files.keys().into_iter().filter(|key| !handles.contains_key(key));
        unused.for_each(|key| self.files.remove(&key));
        self.files.evict(SPARE);
    }

    fn permit(&self, size: usize) -> Option<Reservation> {
        let mut permit = self.mapped.reservation();
        permit.grow(size).ok()?;
        (self.mapped.used() as u64 <= self.files.limit()).then_some(permit)
    }

    /// Makes each file be hashed again when it is next opened.
    pub fn distrust(&self) {
        self.files.all().for_each(|file| CheckMark::take_off(&file));
    }
}

impl SnapshotFile {
    /// Its file, read-only, and its note. A damaged file is deleted.
    pub fn open(&self) -> Option<(OpenSnapshot, Vec<u8>)> {
        let file = self.folder.files.open(&self.key)?;
        // Engines read it page by page, which would be slow from the disk.
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::WillNeed);
        let note = self.check(&file);
        if note.is_none() {
            self.remove();
        }
        let permit = self.folder.permit(file.metadata().ok()?.len().try_into().ok()?);
        Some((OpenSnapshot { file, permit }, note?))
    }

    /// Replaces its file if there is room, and opens the new one. It is not synced.
    pub fn put(&self, pages: &[u8], note: &[u8]) -> Option<OpenSnapshot> {
        /// What all tenants are writing just now.
        static WRITING: LazyLock<Budget> = LazyLock::new(|| Budget::new(usize::MAX));
        let (files, size) = (&self.folder.files, pages.len() + note.len() + FOOTER);
        let (permit, mut writing) = (self.folder.permit(size)?, WRITING.reservation());
        writing.grow(size).ok()?;
        if files.free_bytes() < SPARE + WRITING.used() as u64 {
            files.evict(SPARE);
            return None;
        }
        let file = files.put(&self.key, |out| {
            let mut hasher = self.hasher();
            for part in [pages, note, &(note.len() as u64).to_le_bytes()] {
                hasher.update(part);
                part.chunks(FOLIO).try_for_each(|piece| out.write_all(piece))?;
            }
            out.write_all(hasher.finalize().as_bytes())
        });
        let file = file.ok()?;
        CheckMark::new(&self.key, &file.metadata().ok()?).put_on(&file);
        Some(OpenSnapshot { file, permit: Some(permit) })
    }

    /// Deletes its file, if there is one.
    pub fn remove(&self) {
        self.folder.files.remove(&self.key);
    }

    /// Returns the note of an intact file.
    fn check(&self, file: &File) -> Option<Vec<u8>> {
        let metadata = file.metadata().ok()?;
        let (footer_at, mut footer) = (metadata.len().checked_sub(FOOTER as u64)?, [0; FOOTER]);
        file.read_exact_at(&mut footer, footer_at).ok()?;
        let (note_len, checksum) = footer.split_first_chunk()?;
        let mark = CheckMark::new(&self.key, &metadata);
        if !mark.is_on(file) {
            let (mut hasher, size) = (self.hasher(), usize::try_from(metadata.len()).ok()?);
            // Read-ahead would make large pieces too.
            let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::Random);
            let take = |piece: &[u8]| Ok(_ = hasher.update(piece));
            read_in_pieces(file, size - OUT_LEN, drop, take).ok()?;
            (hasher.finalize() == *checksum).then(|| mark.put_on(file))?;
        }
        let note_len = usize::try_from(u64::from_le_bytes(*note_len)).ok();
        let mut note = vec![0; note_len.filter(|&len| len <= MAX_NOTE)?];
        let note_at = footer_at.checked_sub(note.len() as u64)?;
        file.read_exact_at(&mut note, note_at).ok().map(|()| note)
    }

    fn hasher(&self) -> Hasher {
        Hasher::new_keyed(&blake3::derive_key(FORMAT, self.key.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_refused_if_it_is_damaged_or_anothers_and_goes_with_its_handle() {
        let folder = tempfile::tempdir().unwrap();
        let files = Arc::new(SnapshotFiles::new(folder.path().join("snapshots")));
        let [a, b] = [b"a", b"b"].map(|name| files.get(blake3::hash(name)));
        let path = |it: &SnapshotFile| folder.path().join("snapshots").join(it.key.to_string());
        let put = |it: &SnapshotFile| it.put(b"pages", b"note").expect("2 GiB of free disk");
        put(&a);
        assert_eq!(a.open().unwrap().1, b"note");
        let good = fs::read(path(&a)).unwrap();
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &good[..at]] {
                put(&a).file.set_modified(std::time::UNIX_EPOCH).unwrap();
                fs::write(path(&a), damaged).unwrap();
                assert!(a.open().is_none() && !path(&a).exists(), "{at}");
            }
        }

        _ = [put(&a), put(&b)];
        fs::rename(path(&a), path(&b)).unwrap();
        assert!(b.open().is_none());
        _ = [put(&a), put(&b)];
        drop(b);
        files.sweep();
        assert_eq!(fs::read_dir(folder.path().join("snapshots")).unwrap().count(), 1);
        files.limit_to(4096);
        let _mapped = a.put(&[0; 3000], b"note").unwrap();
        assert!(a.put(&[0; 3000], b"note").is_none() && a.open().unwrap().0.permit.is_none());
    }
}
