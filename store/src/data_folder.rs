//! Opens and locks a data folder, for a worker or for offline inspection.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::code::CodeFiles;
use crate::error::{StoreError, at};
use crate::files::{Lock, make_folder, name_for_damaged, sync_folder};
use crate::layout::{CODE, LOCK, REGISTRY, RESTORING};
use crate::records::Records;
use crate::snapshots::SnapshotFiles;

/// An open data folder.
#[derive(Debug)]
pub struct Store {
    /// The registered names.
    pub records: Records,
    /// The binaries that the records refer to.
    pub code: CodeFiles,
    /// The snapshots of programs.
    pub snapshots: Arc<SnapshotFiles>,
    _locks: [Option<Lock>; 2],
}

/// The data folder of a stopped worker, opened read-only.
#[derive(Debug)]
pub struct OfflineStore {
    folder: PathBuf,
    /// The binaries.
    pub code: CodeFiles,
    _lock: Option<Lock>,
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
        // The registry is locked as well, in case somebody has deleted `lock` under a running
        // worker.
        let second = File::options().write(true).open(&registry).ok();
        let second = second.map(|file| Lock::take(Ok(file), folder)).transpose()?;
        let records = Records::open(registry)?;
        make_folder(&code)?;
        let snapshots = Arc::new(SnapshotFiles::new(folder.join("snapshots")));
        Ok(Self { records, code: CodeFiles::open(code)?, snapshots, _locks: [Some(lock), second] })
    }

    /// Whether a worker has used `folder`. If `code/` exists without a registry, the registry has
    /// been lost, and the folder must not be treated as new.
    pub fn is_in(folder: &Path) -> Result<bool, StoreError> {
        let has = |name| folder.join(name).try_exists().map_err(at(folder));
        Ok(has(REGISTRY)? || has(CODE)?)
    }

    /// Deletes the binaries and snapshots that have no handle. Call it only while every record's handle is held.
    pub fn sweep(&mut self) {
        // Until a failed commit is rolled back, the disk may have records whose handles are gone.
        if self.records.roll_back_failed_commit().is_ok() {
            self.code.sweep();
            self.snapshots.sweep();
        }
    }

    /// Replaces a damaged registry with an empty one, and returns the folder that preserves the
    /// damaged file and its binaries. An intact registry is left alone. The caller must have
    /// exclusive use of `folder`.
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
    /// Takes a shared lock, which keeps workers out until this is dropped. It writes nothing.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let lock = File::open(folder.join(LOCK)).ok();
        let lock = lock.map(|file| Lock::share(file, folder)).transpose()?;
        check_not_restoring(folder)?;
        Ok(Self { folder: folder.into(), code: CodeFiles::open(folder.join(CODE))?, _lock: lock })
    }

    /// Verifies the registry's file, and returns every name with its record.
    pub fn records(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Records::inspect(self.folder.join(REGISTRY))?.all()
    }
}

fn check_not_restoring(folder: &Path) -> Result<(), StoreError> {
    match folder.join(RESTORING).exists() {
        true => Err(StoreError::HalfRestored(folder.into())),
        false => Ok(()),
    }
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
