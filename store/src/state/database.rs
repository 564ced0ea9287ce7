//! The files of the state: a [fjall](https://docs.rs/fjall) database with one keyspace.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fjall::{Keyspace, KeyspaceCreateOptions, PersistMode, Slice};

use super::keys::Table;
use super::view::{Changes, View};
use super::{Result, StateError};
use crate::sync_folder;

/// Any change to keys or values that an older release would misread raises it, and comes with a migration.
const FORMAT: u64 = 1;

/// With less free than this, nothing is added, so that what is there can still be merged and removed.
pub(super) const RESERVE: u64 = 64 << 20;

const CACHE: u64 = 32 << 20;
const MEMTABLE: u64 = 32 << 20;

pub(super) struct Database {
    database: fjall::Database,
    keyspace: Keyspace,
}

impl Database {
    /// Opens the one at `path`, or makes it.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.try_exists().map_err(StateError::broken)? {
            Self::create(path, [].into_iter())?;
            Self::put_in_place(path)?;
        }
        let this = match Self::recover(path) {
            Err(fjall::Error::JournalRecovery(_)) => Self::without_last_write(path)?,
            this => this?,
        };
        match this.view().get::<u64>(&Table::Meta.name("format"))? {
            Some(FORMAT) => Ok(this),
            found => Err(StateError::broken(format_args!(
                "it has format {}, and this release reads format {FORMAT}; use a newer release",
                found.unwrap_or(0)
            ))),
        }
    }

    /// Looks at a copy of the one at `path`, since fjall changes what it opens.
    pub fn inspect<T>(path: &Path, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        fn copy(from: &Path, to: &Path) -> io::Result<()> {
            if !from.is_dir() {
                return fs::copy(from, to).map(drop);
            }
            fs::create_dir_all(to)?;
            fs::read_dir(from)?.try_for_each(|entry| {
                entry.and_then(|it| copy(&it.path(), &to.join(it.file_name())))
            })
        }
        if !path.try_exists().map_err(StateError::broken)? {
            return look(&View::default());
        }
        let scratch = tempfile::tempdir().map_err(StateError::broken)?;
        copy(path, scratch.path()).map_err(StateError::broken)?;
        let database = Self::open(scratch.path())?;
        look(&database.view())
    }

    pub fn view(&self) -> View {
        View::of(self.database.snapshot(), self.keyspace.clone())
    }

    /// Makes all the changes or none. Views show them only once they are on disk, if they must `last`.
    pub fn commit(&self, changes: Changes, last: bool) -> Result {
        let mode = if last { PersistMode::SyncData } else { PersistMode::Buffer };
        let mut batch = self.database.batch().durability(Some(mode));
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&self.keyspace, key, value),
                None => batch.remove(&self.keyspace, key),
            }
        }
        Ok(batch.commit()?)
    }

    /// Makes one with `entries`, beside `path`: fjall cannot open one that a crash has left half made.
    pub fn create(path: &Path, entries: impl Iterator<Item = Result<(Slice, Slice)>>) -> Result {
        let partial = path.with_extension("new");
        let _ = fs::remove_dir_all(&partial);
        let (this, mut view) = (Self::recover(&partial)?, View::default());
        for entry in entries {
            let (key, value) = entry?;
            this.commit([(key, Some(value))].into(), false)?;
        }
        view.put(&Table::Meta.name("format"), &FORMAT)?;
        this.commit(view.into_changes(), true)
    }

    /// Lets the one that was made beside `path` take the place of any there, which must be closed.
    pub fn put_in_place(path: &Path) -> Result {
        let old = path.with_extension("old");
        let _ = (fs::remove_dir_all(&old), fs::rename(path, &old));
        fs::rename(path.with_extension("new"), path).map_err(StateError::broken)?;
        let _ = fs::remove_dir_all(old);
        sync_folder(path.parent().unwrap_or(path)).map_err(StateError::broken)
    }

    fn recover(path: &Path) -> fjall::Result<Self> {
        let builder = fjall::Database::builder(path).cache_size(CACHE).max_cached_files(Some(128));
        // fjall's first thread never compacts, and spins for as long as a compaction waits for another.
        let database = builder.worker_threads(3).open()?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE);
        Ok(Self { keyspace: database.keyspace("state", options)?, database })
    }

    /// fjall drops a last write that lacks its end, but refuses one that lacks its middle, as a power
    /// cut can leave it. So its end is taken away too, and put back if that was not the trouble.
    fn without_last_write(path: &Path) -> Result<Self> {
        let set_byte = |journal: &Path, at: usize, byte: u8| {
            OpenOptions::new().write(true).open(journal)?.write_all_at(&[byte], at as u64)
        };
        let cut = || {
            let journal = newest_journal(path)?;
            let bytes = fs::read(&journal)?;
            let at = bytes.iter().rposition(|&byte| byte != 0).ok_or(io::ErrorKind::InvalidData)?;
            set_byte(&journal, at, 0).map(|()| (journal, at, bytes[at]))
        };
        let (journal, at, byte) = cut().map_err(StateError::broken)?;
        Self::recover(path).map_err(|error| {
            let _ = set_byte(&journal, at, byte);
            StateError::broken(format_args!("it is damaged ({error}); restore it from a backup"))
        })
    }
}

/// The one that is being written. They are named `0.jnl`, `1.jnl` and so on.
pub(super) fn newest_journal(path: &Path) -> io::Result<PathBuf> {
    let number =
        |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".jnl")?.parse::<u64>().ok();
    let paths = fs::read_dir(path)?.flatten().map(|entry| entry.path());
    paths
        .filter(|path| number(path).is_some())
        .max_by_key(number)
        .ok_or(io::ErrorKind::NotFound.into())
}

/// Whether the disk that `folder` is on has less than [`RESERVE`] free.
pub(super) fn is_full(folder: &Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| {
        // Some file systems do not say how large they are.
        disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < RESERVE
    })
}
