//! File system helpers: locks, durable folders and hashing.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{StoreError, at};

/// How much of a file is read at a time.
const PIECE: usize = 256 << 10;

/// The metadata that changes whenever a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub size: u64,
    inode: u64,
    times: [i64; 4],
}

impl From<Metadata> for Stamp {
    fn from(it: Metadata) -> Self {
        let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
        Self { size: it.len(), inode: it.ino(), times }
    }
}

/// Keeps other workers out of a data folder.
#[derive(Debug)]
pub(crate) struct Lock(pub File);

impl Lock {
    /// Takes an exclusive lock on `file`, which is in `folder`.
    pub fn take(file: io::Result<File>, folder: &Path) -> Result<Self, StoreError> {
        let file = file.map_err(at(folder))?;
        Self::of(file.try_lock(), file, folder)
    }

    /// Takes a shared lock, for a reader.
    pub fn share(file: File, folder: &Path) -> Result<Self, StoreError> {
        Self::of(file.try_lock_shared(), file, folder)
    }

    fn of(
        attempt: Result<(), TryLockError>,
        file: File,
        folder: &Path,
    ) -> Result<Self, StoreError> {
        match attempt {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(StoreError::Busy(folder.into())),
            Err(TryLockError::Error(error)) => Err(at(folder)(error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing does not release the lock while a forked child still has a copy of the
        // descriptor.
        let _ = self.0.unlock();
    }
}

/// Syncs a folder. A new file is not durable until its directory entry is.
pub(crate) fn sync_folder(folder: &Path) -> Result<(), StoreError> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))
}

/// Creates a folder and its missing parents with mode 0700, and syncs their directory entries.
pub(crate) fn make_folder(folder: &Path) -> Result<(), StoreError> {
    let missing: Vec<_> = folder.ancestors().take_while(|it| *it != "" && !it.exists()).collect();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
    let mut parents = missing.into_iter().filter_map(Path::parent);
    parents.try_for_each(|parent| sync_folder(if parent == "" { ".".as_ref() } else { parent }))
}

/// An unused path in `folder` under which to preserve something that is damaged.
pub(crate) fn name_for_damaged(folder: &Path, name: &str) -> PathBuf {
    let mut names = (1_u64..).map(|number| folder.join(format!("{name}.damaged-{number}")));
    names.find(|path| !path.exists()).unwrap_or_default()
}

/// Evicts the file from the page cache where the system allows it, so that reads come from the
/// disk.
pub(crate) fn drop_cached_pages(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Passes the first `size` bytes of a file to `take` in chunks, and returns their hash.
pub(crate) fn hash_file<E>(
    file: &File,
    size: usize,
    unreadable: impl Fn(io::Error) -> E,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<blake3::Hash, E> {
    let mut hasher = blake3::Hasher::new();
    read_in_pieces(file, size, unreadable, |piece| {
        hasher.update(piece);
        take(piece)
    })?;
    Ok(hasher.finalize())
}

/// Passes the first `size` bytes of a file to `take` in chunks.
pub(crate) fn read_in_pieces<E>(
    file: &File,
    size: usize,
    unreadable: impl Fn(io::Error) -> E,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut buffer = vec![0; size.min(PIECE)];
    for start in (0..size).step_by(PIECE) {
        let piece = &mut buffer[..PIECE.min(size - start)];
        file.read_exact_at(piece, start as u64).map_err(&unreadable)?;
        take(piece)?;
    }
    Ok(())
}
