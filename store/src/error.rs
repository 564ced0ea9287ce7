//! The errors of a data folder.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use dandelion_data::{Code, Error};

use crate::layout::FORMAT;
use crate::state::StateError;

/// Why the data folder could not be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum StoreError {
    #[error("another worker is using {}; stop it, or choose another --data-dir", .0.display())]
    Busy(PathBuf),
    #[error(
        "{} has format {found}, and this release reads format {}; use a newer release",
        .path.display(), FORMAT
    )]
    Format { path: PathBuf, found: u64 },
    #[error(
        "{} is damaged ({how}); restore the data folder from a backup, or run `dandelion salvage` to go \
         on without what it held", .path.display()
    )]
    Damaged { path: PathBuf, how: String },
    #[error("a restore into {} was broken off; empty that folder, and restore again", .0.display())]
    HalfRestored(PathBuf),
    #[error(
        "the worker's disk is full ({source}) at {}; free some space there, for instance with \
         `dandelion objects gc`", .path.display()
    )]
    DiskFull { path: PathBuf, source: io::Error },
    #[error("cannot use {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot use {}: {source}", .path.display())]
    Database { path: PathBuf, source: Box<redb::Error> },
    #[error(transparent)]
    State(#[from] StateError),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let is_full = matches!(error, StoreError::DiskFull { .. });
        Self::new(if is_full { Code::Overloaded } else { Code::Internal }, error.to_string())
    }
}

/// Attaches a path to an I/O error, and tells a full disk apart from other failures.
pub fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    |source| match source.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            StoreError::DiskFull { path: path.into(), source }
        }
        _ => StoreError::Io { path: path.into(), source },
    }
}
