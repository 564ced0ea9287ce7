//! Reads objects. No byte is returned from a file that has not been verified against its id.
//!
//! A file is hashed before its first use, and again whenever its metadata has changed.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use blake3::Hasher;
use dandelion_buffers::map_file;
use dandelion_data::{Bytes, Item, LARGE, Object, ObjectId, Unloadable};
use parking_lot::Mutex;

use super::ObjectError;
use super::cache::{ObjectCache, SMALL};
use super::folder::Folder;
use crate::error::at;
use crate::files::{Stamp, drop_cached_pages, hash_file};

/// The state that all handles of an object share.
#[derive(Debug)]
pub(super) struct Entry {
    pub id: ObjectId,
    pub size: usize,
    folder: Arc<Folder>,
    /// The file's stamp when it was last verified. The lock is held while hashing, so that
    /// concurrent callers hash it only once.
    checked: Mutex<Option<Stamp>>,
}

/// A handle to an object. The object is not removed while it has one.
#[derive(Debug)]
pub struct Handle {
    entry: Arc<Entry>,
    cache: Arc<ObjectCache>,
    /// One mapping serves all the slices of a reference.
    mapped: Mutex<Option<(Stamp, Item)>>,
}

/// Streams a range of an object from its file.
#[derive(Debug)]
pub struct Reader {
    entry: Arc<Entry>,
    file: File,
    stamp: Stamp,
    rest: Range<usize>,
    /// Hashes the bytes read, if the range is the whole object.
    hasher: Option<Box<Hasher>>,
}

impl Entry {
    pub fn new(id: ObjectId, size: usize, folder: Arc<Folder>) -> Self {
        Self { id, size, folder, checked: Mutex::default() }
    }

    /// Whether some worker has deleted the object from the cluster.
    pub fn is_deleted_from_cluster(&self) -> bool {
        self.folder.replicated.as_ref().is_some_and(|replicated| !replicated.has(self.id))
    }

    /// Passes the file to `take` in chunks while hashing it. The bytes are valid only if this
    /// succeeds.
    pub fn scan<E: From<ObjectError>>(
        &self,
        take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.hash(&self.open()?.0, take)
    }

    /// Verifies the file, unless it is unchanged since it was last verified.
    pub fn check(&self) -> Result<(), ObjectError> {
        self.open_checked().map(drop)
    }

    /// Verifies the file unconditionally, bypassing the page cache.
    pub fn verify(&self) -> Result<(), ObjectError> {
        File::open(self.folder.path(self.id)).iter().for_each(drop_cached_pages);
        *self.checked.lock() = None;
        self.check()
    }

    fn open(&self) -> Result<(File, Stamp), ObjectError> {
        let path = self.folder.path(self.id);
        let file = match (File::open(&path), &self.folder.replicated) {
            (Ok(file), replicated) => {
                replicated.iter().for_each(|replicated| replicated.touch(self.id));
                file
            }
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                return Err(at(&path)(error).into());
            }
            (Err(_), Some(replicated)) => replicated.fetch(&self.folder, self.id)?,
            (Err(_), None) => return Err(self.damaged("its file is gone".into())),
        };
        let stamp = self.stamp(&file)?;
        if stamp.size != self.size as u64 {
            let how = format!("its file has {} bytes, and should have {}", stamp.size, self.size);
            return Err(self.damaged(how));
        }
        Ok((file, stamp))
    }

    fn open_checked(&self) -> Result<(File, Stamp), ObjectError> {
        let mut checked = self.checked.lock();
        self.with_repair(|| {
            let (file, stamp) = self.open()?;
            if *checked != Some(stamp) {
                self.hash(&file, |_| Ok::<_, ObjectError>(()))?;
                *checked = Some(stamp);
            }
            Ok((file, stamp))
        })
    }

    /// Runs `read`. In a cluster a damaged file is only a cached copy, so it is fetched again and
    /// `read` is retried.
    fn with_repair<T>(
        &self,
        mut read: impl FnMut() -> Result<T, ObjectError>,
    ) -> Result<T, ObjectError> {
        match (read(), &self.folder.replicated) {
            (Err(ObjectError::Damaged { .. }), Some(replicated)) => {
                replicated.evict(&self.folder, self.id);
                read()
            }
            (result, _) => result,
        }
    }

    fn hash<E: From<ObjectError>>(
        &self,
        file: &File,
        take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let hash = hash_file(file, self.size, |error| self.unreadable(&error).into(), take)?;
        Ok(self.compare(hash)?)
    }

    fn compare(&self, hash: blake3::Hash) -> Result<(), ObjectError> {
        let matches = hash == *self.id.as_bytes();
        matches.then_some(()).ok_or_else(|| self.damaged("its file does not match its id".into()))
    }

    fn stamp(&self, file: &File) -> Result<Stamp, ObjectError> {
        file.metadata().map(Stamp::from).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &io::Error) -> ObjectError {
        self.damaged(format!("its file cannot be read ({error})"))
    }

    fn damaged(&self, how: String) -> ObjectError {
        ObjectError::Damaged { id: self.id, how }
    }
}

impl Handle {
    pub(super) fn new(entry: Arc<Entry>, cache: Arc<ObjectCache>) -> Self {
        Self { entry, cache, mapped: Mutex::default() }
    }

    /// Verifies the file, and starts to read `range` of it. The range is clamped to the object's
    /// size.
    pub fn reader(&self, range: Range<usize>) -> Result<Reader, ObjectError> {
        let ((file, stamp), rest) = (self.entry.open_checked()?, self.clamp(range));
        let hasher = (rest.len() == self.entry.size).then(Box::default);
        Ok(Reader { entry: self.entry.clone(), file, stamp, rest, hasher })
    }

    /// Verifies the file, unless it is unchanged since it was last verified.
    pub(super) fn check(&self) -> Result<(), ObjectError> {
        self.entry.check()
    }

    pub(super) fn verify(&self) -> Result<(), ObjectError> {
        self.entry.verify()
    }

    /// Marks a file that was just written as verified, and offers its `bytes` to the cache.
    pub(super) fn mark_verified(&self, file: Metadata, bytes: Option<Bytes>) {
        // If the lock is taken, another thread is hashing the replaced file, which is not worth
        // waiting for.
        self.entry.checked.try_lock().iter_mut().for_each(|it| **it = Some(file.clone().into()));
        bytes.into_iter().for_each(|bytes| self.cache.cache_bytes(self.entry.id, bytes));
    }

    fn clamp(&self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.entry.size);
        range.start.min(end)..end
    }

    fn load_small(&self) -> Result<Bytes, ObjectError> {
        let bytes = self.entry.with_repair(|| {
            let mut bytes = Vec::with_capacity(self.entry.size);
            let take = |piece: &[u8]| {
                bytes.extend_from_slice(piece);
                Ok(())
            };
            self.entry.scan(take).map(|()| Bytes::from(bytes))
        })?;
        self.cache.cache_bytes(self.entry.id, bytes.clone());
        Ok(bytes)
    }

    fn map(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let Entry { id, size, .. } = *self.entry;
        let (file, stamp) = self.entry.open_checked()?;
        // A mapping stays valid after its file is deleted, so it need not hold the object.
        if range.len() == size {
            return Ok(map_file(file, size, id, ())?);
        }
        let mut mapped = self.mapped.lock();
        let whole = match mapped.take().filter(|(then, _)| *then == stamp) {
            Some((_, whole)) => whole,
            None => map_file(file, size, id, ())?,
        };
        Ok(mapped.insert((stamp, whole)).1.slice(range))
    }
}

impl Object for Handle {
    fn id(&self) -> ObjectId {
        self.entry.id
    }

    fn size(&self) -> usize {
        self.entry.size
    }

    fn cached(&self, range: Range<usize>) -> Option<Item> {
        Some(Item::new(self.cache.bytes(self.entry.id)?.slice(self.clamp(range))))
    }

    fn load(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let range = self.clamp(range);
        match self.cached(range.clone()) {
            Some(item) => Ok(item),
            None if self.entry.size <= SMALL => Ok(Item::new(self.load_small()?.slice(range))),
            None if range.len() < LARGE => Ok(Item::new(self.reader(range)?.read(LARGE)?)),
            None => self.map(range),
        }
    }
}

impl Reader {
    /// How many bytes are still to come.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Reads up to `most` bytes. The last chunk of a whole object is returned only if the object
    /// matched its id.
    pub fn read(&mut self, most: usize) -> Result<Bytes, ObjectError> {
        let Self { entry, file, stamp, rest, hasher } = self;
        let mut piece = vec![0; rest.len().min(most)];
        let read = file.read_exact_at(&mut piece, rest.start as u64);
        read.map_err(|error| entry.unreadable(&error))?;
        if entry.stamp(file)? != *stamp {
            // Only the owner or the link count may have changed, as when a backup tool hard-links
            // the file.
            (*file, *stamp) = entry.open_checked()?;
            let read = file.read_exact_at(&mut piece, rest.start as u64);
            read.map_err(|error| entry.unreadable(&error))?;
        }
        if let Some(hasher) = hasher {
            hasher.update(&piece);
            if piece.len() == rest.len() {
                entry.compare(hasher.finalize()).inspect_err(|_| *entry.checked.lock() = None)?;
            }
        }
        rest.start += piece.len();
        Ok(piece.into())
    }
}
