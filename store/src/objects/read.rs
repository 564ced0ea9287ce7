//! Reads objects, and gives no byte of a file that is not known to match its id.
//!
//! A file is hashed before its first use, and again whenever it looks different from then.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use blake3::Hasher;
use dandelion_data::{Bytes, Item, LARGE, Object, ObjectId, Unloadable};
use dandelion_memory_domains::map_file;
use parking_lot::Mutex;

use super::ObjectError;
use super::folder::Folder;
use super::known::{Known, SMALL};
use crate::at;
use crate::files::{Stamp, drop_cached_pages, hash_file};

/// An object, as all its handles share it.
#[derive(Debug)]
pub(super) struct Entry {
    pub id: ObjectId,
    pub size: usize,
    folder: Arc<Folder>,
    /// How its file looked when it last matched. Locked while it is hashed, so that one asker does that.
    checked: Mutex<Option<Stamp>>,
}

/// An object, which is not removed while this lives.
#[derive(Debug)]
pub struct Handle {
    entry: Arc<Entry>,
    known: Arc<Known>,
    /// One mapping serves all the slices of a reference.
    mapped: Mutex<Option<(Stamp, Item)>>,
}

/// A range of an object, piece by piece, straight from its file.
#[derive(Debug)]
pub struct Reader {
    entry: Arc<Entry>,
    file: File,
    stamp: Stamp,
    rest: Range<usize>,
    /// Of what has been read, if that is to be all of the object.
    hasher: Option<Box<Hasher>>,
}

impl Entry {
    pub fn new(id: ObjectId, size: usize, folder: Arc<Folder>) -> Self {
        Self { id, size, folder, checked: Mutex::default() }
    }

    /// Whether it has been removed from the cluster, which another worker may have done.
    pub fn is_withdrawn(&self) -> bool {
        self.folder.commons.as_ref().is_some_and(|commons| !commons.has(self.id))
    }

    /// Hashes the file as it hands it to `take`, so what that made of it counts only if this succeeds.
    pub fn scan<E: From<ObjectError>>(
        &self,
        take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.hash(&self.open()?.0, take)
    }

    /// Hashes the file, unless it has been and still looks the same.
    pub fn check(&self) -> Result<(), ObjectError> {
        self.open_checked().map(drop)
    }

    /// Hashes the file as the disk has it, whatever is known of it.
    pub fn verify(&self) -> Result<(), ObjectError> {
        File::open(self.folder.path(self.id)).iter().for_each(drop_cached_pages);
        *self.checked.lock() = None;
        self.check()
    }

    fn open(&self) -> Result<(File, Stamp), ObjectError> {
        let path = self.folder.path(self.id);
        let file = match (File::open(&path), &self.folder.commons) {
            (Ok(file), commons) => {
                commons.iter().for_each(|commons| commons.touch(self.id));
                file
            }
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                return Err(at(&path)(error).into());
            }
            (Err(_), Some(commons)) => commons.fetch(&self.folder, self.id)?,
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
        self.mending(|| {
            let (file, stamp) = self.open()?;
            if *checked != Some(stamp) {
                self.hash(&file, |_| Ok::<_, ObjectError>(()))?;
                *checked = Some(stamp);
            }
            Ok((file, stamp))
        })
    }

    /// In a cluster a damaged file is only a copy, so it is fetched again.
    fn mending<T>(
        &self,
        mut read: impl FnMut() -> Result<T, ObjectError>,
    ) -> Result<T, ObjectError> {
        match (read(), &self.folder.commons) {
            (Err(ObjectError::Damaged { .. }), Some(commons)) => {
                commons.evict(&self.folder, self.id);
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
    pub(super) fn new(entry: Arc<Entry>, known: Arc<Known>) -> Self {
        Self { entry, known, mapped: Mutex::default() }
    }

    /// Checks the file, and starts to read `range` of it. What lies past the end is left off.
    pub fn reader(&self, range: Range<usize>) -> Result<Reader, ObjectError> {
        let ((file, stamp), rest) = (self.entry.open_checked()?, self.clamp(range));
        let hasher = (rest.len() == self.entry.size).then(Box::default);
        Ok(Reader { entry: self.entry.clone(), file, stamp, rest, hasher })
    }

    /// Hashes the file, unless it has been and still looks the same.
    pub(super) fn check(&self) -> Result<(), ObjectError> {
        self.entry.check()
    }

    pub(super) fn verify(&self) -> Result<(), ObjectError> {
        self.entry.verify()
    }

    /// Counts the file as checked, because it has just been written. Its `bytes` may be kept.
    pub(super) fn trust(&self, file: Metadata, bytes: Option<Bytes>) {
        // Not worth waiting for whoever is hashing the file that was replaced.
        self.entry.checked.try_lock().iter_mut().for_each(|it| **it = Some(file.clone().into()));
        bytes.into_iter().for_each(|bytes| self.known.keep(self.entry.id, bytes));
    }

    fn clamp(&self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.entry.size);
        range.start.min(end)..end
    }

    fn load_small(&self) -> Result<Bytes, ObjectError> {
        let bytes = self.entry.mending(|| {
            let mut bytes = Vec::with_capacity(self.entry.size);
            let take = |piece: &[u8]| {
                bytes.extend_from_slice(piece);
                Ok(())
            };
            self.entry.scan(take).map(|()| Bytes::from(bytes))
        })?;
        self.known.keep(self.entry.id, bytes.clone());
        Ok(bytes)
    }

    fn map(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let Entry { id, size, .. } = *self.entry;
        let (file, stamp) = self.entry.open_checked()?;
        // A mapping outlasts the removal of its file, so it need not hold the object.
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

    fn at_hand(&self, range: Range<usize>) -> Option<Item> {
        Some(Item::new(self.known.bytes(self.entry.id)?.slice(self.clamp(range))))
    }

    fn load(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let range = self.clamp(range);
        match self.at_hand(range.clone()) {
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

    /// Up to `most` more bytes. Those that end a whole object come only if all of it matched its id.
    pub fn read(&mut self, most: usize) -> Result<Bytes, ObjectError> {
        let Self { entry, file, stamp, rest, hasher } = self;
        let mut piece = vec![0; rest.len().min(most)];
        let read = file.read_exact_at(&mut piece, rest.start as u64);
        read.map_err(|error| entry.unreadable(&error))?;
        if entry.stamp(file)? != *stamp {
            // Perhaps only its owner or its links have changed, as they do in a backup.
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
