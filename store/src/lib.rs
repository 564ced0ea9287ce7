//! What lasts on disk. A change that has been acknowledged survives a crash, whole.
//!
//! ```text
//! lock             held by the one worker that uses the folder
//! registry.redb    the format's version, and a record for each registered name
//! code/<hash>      each binary once, named by its BLAKE3 hash; the folder is made after the registry
//! compiled/<hash>  the machine code of a Wasm module, which can be made again
//! objects/<id>     each object, named by its BLAKE3 hash
//! objects.redb     the size of each, its last use and whether it is pinned
//! pins/<id>        a second record of each pin
//! incoming/        objects while they are written; emptied at start
//! results/<key>    cached results, which can be worked out again
//! state/           log books, JSON objects, queues and durable runs
//! ```

#![forbid(unsafe_code)]

pub mod backup;
mod code;
#[cfg(test)]
mod damage;
mod database;
mod files;
pub mod objects;
mod records;
mod results;
mod space;
pub mod state;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub use code::{CodeFile, CodeFiles};
use files::{Lock, make_folder, name_for_damaged};
pub use records::Records;
pub use results::ResultFiles;
pub use space::Space;

const LOCK: &str = "lock";
const REGISTRY: &str = "registry.redb";
const CODE: &str = "code";

/// The folder in a data folder that has one for each further tenant.
pub const TENANTS: &str = "tenants";

/// An open data folder.
#[derive(Debug)]
pub struct Store {
    /// The registered names.
    pub records: Records,
    /// The binaries that they refer to.
    pub code: CodeFiles,
    _locks: [Option<Lock>; 2],
}

/// The data folder of a stopped worker, open only to be read.
#[derive(Debug)]
pub struct OfflineStore {
    folder: PathBuf,
    /// The binaries.
    pub code: CodeFiles,
    _lock: Option<Lock>,
}

impl From<StoreError> for dandelion_data::Error {
    fn from(error: StoreError) -> Self {
        use dandelion_data::Code::{Internal, Overloaded};
        let is_full = matches!(error, StoreError::DiskFull { .. });
        Self::new(if is_full { Overloaded } else { Internal }, error.to_string())
    }
}

/// Why the data folder could not be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum StoreError {
    #[error("another worker is using {}; stop it, or choose another --data-dir", .0.display())]
    Busy(PathBuf),
    #[error(
        "{} has format {found}, and this release reads format {}; use a newer release",
        .path.display(), database::FORMAT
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
    State(#[from] state::StateError),
}

impl Store {
    /// Opens `folder`, creating it if need be.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        make_folder(folder)?;
        let lock = Lock::take(File::create(folder.join(LOCK)), folder)?;
        check_not_restoring(folder)?;
        let (registry, code) = (folder.join(REGISTRY), folder.join(CODE));
        if !Self::is_in(folder)? {
            Records::create(&registry)?;
        }
        // In case somebody has removed `lock` from under a worker.
        let second = File::options().write(true).open(&registry).ok();
        let second = second.map(|file| Lock::take(Ok(file), folder)).transpose()?;
        let records = Records::open(registry)?;
        make_folder(&code)?;
        Ok(Self { records, code: CodeFiles::open(code)?, _locks: [Some(lock), second] })
    }

    /// Whether a worker has used `folder`. A registry that is missing beside `code/` has been lost, and
    /// must not be taken for a new one.
    pub fn is_in(folder: &Path) -> Result<bool, StoreError> {
        let has = |name| folder.join(name).try_exists().map_err(at(folder));
        Ok(has(REGISTRY)? || has(CODE)?)
    }

    /// Removes the files of code without a handle. Call it only while every record's handle is held.
    pub fn sweep(&mut self) {
        // Until then the disk may have records whose handles are gone.
        if self.records.settle().is_ok() {
            self.code.sweep();
        }
    }

    /// Puts an empty registry in the place of a damaged one, and gives the folder in which that is kept
    /// with its code. A sound one is left as it is. The caller must have `folder` to itself.
    pub fn salvage(folder: &Path) -> Result<Option<PathBuf>, StoreError> {
        let registry = folder.join(REGISTRY);
        match Records::inspect(registry.clone()) {
            Err(StoreError::Damaged { .. }) if Self::is_in(folder)? => {}
            Ok(_) | Err(StoreError::Damaged { .. }) => return Ok(None),
            Err(error) => return Err(error),
        }
        let kept = name_for_damaged(folder, "registry");
        make_folder(&kept.join(CODE))?;
        let code = fs::read_dir(folder.join(CODE)).into_iter().flatten().flatten();
        let code = code.map(|file| Path::new(CODE).join(file.file_name()));
        for name in code.chain(registry.exists().then(|| REGISTRY.into())) {
            fs::hard_link(folder.join(&name), kept.join(&name)).map_err(at(&kept))?;
        }
        sync_folder(&kept.join(CODE))?;
        sync_folder(&kept)?;
        Records::create(&registry).map(|()| Some(kept))
    }
}

impl OfflineStore {
    /// This writes nothing, and keeps workers out while it lives.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let lock = File::open(folder.join(LOCK)).ok();
        let lock = lock.map(|file| Lock::share(file, folder)).transpose()?;
        check_not_restoring(folder)?;
        Ok(Self { folder: folder.into(), code: CodeFiles::open(folder.join(CODE))?, _lock: lock })
    }

    /// Every name and its record, once their file has been checked.
    pub fn records(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Records::inspect(self.folder.join(REGISTRY))?.all()
    }
}

fn check_not_restoring(folder: &Path) -> Result<(), StoreError> {
    match folder.join(backup::RESTORING).exists() {
        true => Err(StoreError::HalfRestored(folder.into())),
        false => Ok(()),
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    |source| match source.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            StoreError::DiskFull { path: path.into(), source }
        }
        _ => StoreError::Io { path: path.into(), source },
    }
}

/// A new file is not safe until its folder's entry for it is.
fn sync_folder(folder: &Path) -> Result<(), StoreError> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_has_one_user_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let first = Store::open(folder.path()).unwrap();
        assert!(matches!(Store::open(folder.path()), Err(StoreError::Busy(_))));
        let _inherited = first._locks[0].as_ref().unwrap().0.try_clone().unwrap();
        drop(first);
        let _second = Store::open(folder.path()).unwrap();
        assert!(matches!(OfflineStore::open(folder.path()), Err(StoreError::Busy(_))));
        fs::remove_file(folder.path().join(LOCK)).unwrap();
        assert!(matches!(Store::open(folder.path()), Err(StoreError::Busy(_))));
    }
}
