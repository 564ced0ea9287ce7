//! The errors of the storage engine.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} is damaged: {what}. Restore a backup, or stop the worker and run `dandelion salvage` to \
         keep what is intact", .path.display()
    )]
    Damaged { path: PathBuf, what: String },
    #[error("{} has format {found}, and this release reads up to {}; use a newer release",
        .path.display(), super::manifest::FORMAT)]
    Format { path: PathBuf, found: u64 },
    #[error("cannot use {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    /// What was written may or may not be on the disk.
    #[error("cannot sync {}: {source}", .path.display())]
    Sync { path: PathBuf, source: io::Error },
    #[error(
        "{} has format 1, and the disk has no room to convert it; free as much as it has in use, or trim \
         it with the release that wrote it", .0.display()
    )]
    NoRoomToConvert(PathBuf),
    #[error("the disk has no room for the checkpoint of a change")]
    NoRoom,
    #[error("a key has {0} bytes and its value {1}, which the state cannot hold")]
    Size(usize, usize),
}

impl Error {
    pub fn damaged(path: &Path, what: impl Display) -> Self {
        Self::Damaged { path: path.into(), what: what.to_string() }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::NoRoom)
            || matches!(self, Self::Io { source, .. } | Self::Sync { source, .. }
            if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    |source| Error::Io { path: path.into(), source }
}

pub fn syncing(path: &Path) -> impl Fn(io::Error) -> Error {
    |source| Error::Sync { path: path.into(), source }
}

/// Classifies an error from reading a file that must exist in full. Other failures, such as running
/// out of descriptors, are not damage.
pub fn reading(path: &Path) -> impl Fn(io::Error) -> Error {
    |source| match source.kind() {
        io::ErrorKind::NotFound => Error::damaged(path, "it is missing"),
        io::ErrorKind::UnexpectedEof => Error::damaged(path, "it is too short"),
        _ if source.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
            Error::damaged(path, source)
        }
        _ => at(path)(source),
    }
}
