//! A redb file that is checked whole when it opens, never goes back to an earlier state, outlasts errors,
//! and knows the version of what it holds.
//!
//! redb keeps its last two commits, and uses the earlier if the later does not check out. It cannot tell
//! damage from a write that a crash has torn. So each change is followed by an empty commit before it is
//! answered: both commits then hold it, and damage either leaves it whole or fails them both.

mod file;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::files::drop_cached_pages;
use crate::{StoreError, at, sync_folder};
use file::GuardedFile;

/// The version of everything in the data folder. Any change that an older release would misread
/// raises it, and comes with a migration.
pub(crate) const FORMAT: u64 = 1;

pub(crate) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

#[derive(Debug)]
pub(crate) struct Database {
    path: PathBuf,
    cache: usize,
    is_writable: bool,
    /// `None` after an error, such as a full disk, from which redb recovers only by reopening.
    open: Option<(redb::Database, GuardedFile)>,
}

/// What a commit does to the space that is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Growth {
    Adds,
    /// It may use the space that is kept for that.
    Frees,
}

impl Database {
    /// Makes a file that holds what `fill` writes, in the place of any at `path`, whole or not at all.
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

    /// Opens the file, keeping up to `cache` bytes of it in memory. A damaged one is not written to.
    pub fn open(path: PathBuf, cache: usize) -> Result<Self, StoreError> {
        let mut this = Self { path, cache, is_writable: true, open: None };
        this.with(|_, _| Ok(()))?;
        // This repeats the last commit, which a crash may have left single. A full disk can still be read.
        let _ = this.with(|_, file| Ok(file.release()?));
        let _ = this.open.as_ref().map(|(_, file)| file.reserve());
        Ok(this)
    }

    /// Opens the file only to read it, from the disk and not from the kernel's cache.
    pub fn inspect(path: PathBuf, cache: usize) -> Result<Self, StoreError> {
        File::open(&path).iter().for_each(drop_cached_pages);
        let mut this = Self { path, cache, is_writable: false, open: None };
        this.with(|_, _| Ok(())).map(|()| this)
    }

    /// Checks the file as it is now.
    pub fn check(&self) -> Result<(), StoreError> {
        Self::inspect(self.path.clone(), self.cache).map(drop)
    }

    pub fn read<T>(
        &mut self,
        look: impl FnOnce(&ReadTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        self.with(|database, _| look(&database.begin_read()?))
    }

    /// Returns once what `change` has done is on disk. After an error it may be there or not.
    pub fn commit<T>(
        &mut self,
        growth: Growth,
        change: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        if growth == Growth::Adds {
            // Apart from the commit, since an error there means checking the whole file again.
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
                // redb would take it for a new one.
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
    fn a_page_that_changes_while_it_is_open_is_neither_read_nor_committed_on() {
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
