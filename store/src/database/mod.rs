//! A versioned redb database that is verified in full when it opens, never rolls back an
//! acknowledged commit, and recovers from I/O errors.
//!
//! redb keeps its last two commits, and falls back to the earlier one if the later fails its
//! checksums. It cannot tell corruption from a torn write. Each change is therefore followed by an
//! empty commit before it is acknowledged. Both commits then hold the change, so corruption either
//! leaves it intact or fails both.

mod file;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::error::{StoreError, at};
use crate::files::{drop_cached_pages, sync_folder};
use crate::layout::FORMAT;
use file::GuardedFile;

pub(crate) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

#[derive(Debug)]
pub(crate) struct Database {
    path: PathBuf,
    cache: usize,
    is_writable: bool,
    /// `None` after an error, such as a full disk, from which redb recovers only by reopening.
    open: Option<(redb::Database, GuardedFile)>,
}

/// Whether a commit needs more space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Growth {
    Adds,
    /// The commit only removes data, so it may use the preallocated space.
    Frees,
}

impl Database {
    /// Atomically creates or replaces the database at `path`, with what `fill` writes.
    pub fn create(
        path: &Path,
        fill: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<(), StoreError> {
        let partial = path.with_extension("new");
        let _ = fs::remove_file(&partial);
        let write = || {
            // Only its owner can read it, whatever the folder allows.
            File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
            let database = redb::Database::builder().set_cache_size(16 << 20).create(&partial)?;
            let transaction = database.begin_write()?;
            transaction.open_table(META)?.insert("format", FORMAT)?;
            fill(&transaction)?;
            transaction.commit()?;
            database.begin_write()?.commit()?;
            database.close()?;
            Ok(fs::rename(&partial, path)?)
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&partial);
            failure(path, error)
        })?;
        sync_folder(path.parent().unwrap_or(path))
    }

    /// Opens the file with a cache of `cache` bytes. A damaged file is not written to.
    pub fn open(path: PathBuf, cache: usize) -> Result<Self, StoreError> {
        let mut this = Self { path, cache, is_writable: true, open: None };
        this.with(|_, _| Ok(()))?;
        // This duplicates the last commit, in case a crash prevented its empty commit. Errors are
        // ignored, so that a database on a full disk can still be read.
        let _ = this.with(|_, file| Ok(file.release()?));
        let _ = this.open.as_ref().map(|(_, file)| file.reserve());
        Ok(this)
    }

    /// Opens the file read-only, bypassing the page cache.
    pub fn inspect(path: PathBuf, cache: usize) -> Result<Self, StoreError> {
        File::open(&path).iter().for_each(drop_cached_pages);
        let mut this = Self { path, cache, is_writable: false, open: None };
        this.with(|_, _| Ok(())).map(|()| this)
    }

    /// Verifies the file as it is on disk now.
    pub fn check(&self) -> Result<(), StoreError> {
        Self::inspect(self.path.clone(), self.cache).map(drop)
    }

    pub fn read<T>(
        &mut self,
        look: impl FnOnce(&ReadTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        self.with(|database, _| look(&database.begin_read()?))
    }

    /// Commits `change` durably. After an error, the change may or may not be on disk.
    pub fn commit<T>(
        &mut self,
        growth: Growth,
        change: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        if growth == Growth::Adds {
            // This is a separate step because an error within a commit forces a reopen, which
            // verifies the whole file.
            self.with(|_, file| Ok(file.reserve()))?.map_err(at(&self.path))?;
        }
        self.with(|database, file| {
            file.release()?;
            let transaction = database.begin_write()?;
            let result = change(&transaction)?;
            transaction.commit()?;
            database.begin_write()?.commit()?;
            Ok(result)
        })
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&redb::Database, &GuardedFile) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let (database, file) = self.open.take().map_or_else(|| self.connect(), Ok)?;
        let result = work(&database, &file).map_err(|error| failure(&self.path, error))?;
        self.open = Some((database, file));
        Ok(result)
    }

    fn connect(&self) -> Result<(redb::Database, GuardedFile), StoreError> {
        let path = self.path.clone();
        let connect = || {
            let file = File::options().read(true).write(self.is_writable).open(&path)?;
            if file.metadata()?.len() == 0 {
                // redb would treat an empty file as a new database.
                return Err(redb::Error::Corrupted("it is empty".into()));
            }
            let file = GuardedFile::new(file)?;
            let mut builder = redb::Database::builder();
            builder.set_cache_size(self.cache).set_check_integrity_on_open(true);
            let database = builder.create_with_backend(file.clone())?;
            let format =
                database.begin_read()?.open_table(META)?.get("format")?.map(|it| it.value());
            Ok((database, file, format))
        };
        match connect().map_err(|error| failure(&path, error))? {
            (database, file, Some(FORMAT)) => Ok((database, file)),
            (.., Some(found)) => Err(StoreError::Format { path, found }),
            (.., None) => Err(StoreError::Damaged { path, how: "it names no format".into() }),
        }
    }
}

fn failure(path: &Path, error: redb::Error) -> StoreError {
    let how = match error {
        redb::Error::Io(error) => match error.kind() {
            ErrorKind::NotFound => "it is missing".into(),
            ErrorKind::UnexpectedEof => "it is cut short".into(),
            ErrorKind::InvalidData => error.to_string(),
            _ => return at(path)(error),
        },
        redb::Error::Corrupted(how) => how,
        redb::Error::UpgradeRequired(_) | redb::Error::TableDoesNotExist(_) => error.to_string(),
        error => return StoreError::Database { path: path.into(), source: Box::new(error) },
    };
    StoreError::Damaged { path: path.into(), how }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRICES: TableDefinition<&str, &str> = TableDefinition::new("prices");

    #[test]
    fn a_page_corrupted_while_the_database_is_open_fails_reads_and_commits() {
        let set = |name: &'static str| {
            move |it: &WriteTransaction| {
                Ok(it.open_table(PRICES)?.insert(name, "price=1000").map(drop)?)
            }
        };
        for is_read in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("prices.redb");
            Database::create(&path, set("pear")).unwrap();
            // With no cache, each use of a page reads it again.
            let mut database = Database::open(path.clone(), 0).unwrap();
            let mut bytes = fs::read(&path).unwrap();
            let at = bytes.windows(10).position(|it| it == b"price=1000").unwrap();
            bytes[at + 6] = b'9';
            fs::write(&path, bytes).unwrap();

            let result = match is_read {
                true => database.read(|it| Ok(it.open_table(PRICES)?.get("pear").map(drop)?)),
                false => database.commit(Growth::Adds, set("plum")),
            };
            assert!(matches!(result, Err(StoreError::Damaged { .. })), "{result:?}");
            assert!(matches!(Database::open(path, 0), Err(StoreError::Damaged { .. })));
        }
    }
}
