//! A durable map from names to records, changed in transactions.

use std::path::{Path, PathBuf};

use dandelion_data::is_name;
use redb::{ReadableTable, TableDefinition};

use crate::database::{Database, Growth};
use crate::error::StoreError;

const REGISTRY: TableDefinition<&str, &[u8]> = TableDefinition::new("registry");

/// Records are read once, at start-up, so there is little to cache.
const CACHE: usize = 1 << 20;

/// A durable map from names to records.
#[derive(Debug)]
pub struct Records {
    database: Database,
    /// The values from before a failed commit, which may have reached the disk despite the error.
    undo: Vec<(String, Option<Vec<u8>>)>,
}

/// How many of `records` are those of functions and compositions. The keys of the others are no names.
pub fn count_names<T>(records: &[(String, T)]) -> usize {
    records.iter().filter(|(key, _)| is_name(key)).count()
}

impl Records {
    pub(crate) fn create(path: &Path) -> Result<(), StoreError> {
        Database::create(path, |new| Ok(new.open_table(REGISTRY).map(drop)?))
    }

    pub(crate) fn open(path: PathBuf) -> Result<Self, StoreError> {
        Ok(Self { database: Database::open(path, CACHE)?, undo: Vec::new() })
    }

    pub(crate) fn inspect(path: PathBuf) -> Result<Self, StoreError> {
        Ok(Self { database: Database::inspect(path, CACHE)?, undo: Vec::new() })
    }

    /// Verifies the database file.
    pub fn check(&self) -> Result<(), StoreError> {
        self.database.check()
    }

    /// Every name and its record.
    pub fn all(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.roll_back_failed_commit()?;
        self.database.read(|transaction| {
            let table = transaction.open_table(REGISTRY)?;
            table
                .iter()?
                .map(|entry| {
                    Ok(entry.map(|(name, record)| (name.value().into(), record.value().into()))?)
                })
                .collect()
        })
    }

    /// Atomically sets each name to its record, or removes it. Returns once the change is durable.
    pub fn commit(&mut self, changes: &[(&str, Option<Vec<u8>>)]) -> Result<(), StoreError> {
        self.roll_back_failed_commit()?;
        let before = self.current(changes)?;
        self.write(changes).inspect_err(|_| {
            self.undo = before;
            let _ = self.roll_back_failed_commit();
        })
    }

    /// Undoes the last commit if it failed and reached the disk anyway.
    pub(crate) fn roll_back_failed_commit(&mut self) -> Result<(), StoreError> {
        let undo = self.undo.clone();
        if !undo.is_empty() && self.current(&undo)? != undo {
            self.write(&undo)?;
        }
        self.undo.clear();
        Ok(())
    }

    /// The current records of the names in `changes`.
    #[expect(clippy::type_complexity, reason = "it is the type of `undo`")]
    fn current(
        &mut self,
        changes: &[(impl AsRef<str>, Option<Vec<u8>>)],
    ) -> Result<Vec<(String, Option<Vec<u8>>)>, StoreError> {
        self.database.read(|transaction| {
            let table = transaction.open_table(REGISTRY)?;
            let get = |name: &str| Ok((name.into(), table.get(name)?.map(|it| it.value().into())));
            changes.iter().map(|(name, _)| get(name.as_ref())).collect()
        })
    }

    fn write(&mut self, changes: &[(impl AsRef<str>, Option<Vec<u8>>)]) -> Result<(), StoreError> {
        let adds = changes.iter().any(|(_, record)| record.is_some());
        self.database.commit(if adds { Growth::Adds } else { Growth::Frees }, |transaction| {
            let mut table = transaction.open_table(REGISTRY)?;
            for (name, record) in changes {
                match record {
                    Some(record) => table.insert(name.as_ref(), record.as_slice())?,
                    None => table.remove(name.as_ref())?,
                };
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::META;
    use crate::layout::FORMAT;

    #[test]
    fn records_persist_and_a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("registry.redb");
        Records::create(&path).unwrap();
        let open = || Records::open(path.clone());
        let mut records = open().unwrap();
        records.commit(&[("a", Some(vec![1])), ("b", Some(vec![2]))]).unwrap();
        records.commit(&[("a", None)]).unwrap();
        drop(records);

        let mut records = open().unwrap();
        assert_eq!(records.all().unwrap(), [("b".into(), vec![2])]);
        let upgrade = |transaction: &redb::WriteTransaction| {
            transaction.open_table(META)?.insert("format", FORMAT + 1)?;
            Ok(())
        };
        records.database.commit(Growth::Adds, upgrade).unwrap();
        drop(records);
        assert!(matches!(open(), Err(StoreError::Format { found, .. }) if found == FORMAT + 1));
    }

    #[test]
    fn a_failed_commit_that_reached_the_disk_is_rolled_back_before_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("registry.redb");
        Records::create(&path).unwrap();
        let mut records = Records::open(path).unwrap();
        records.commit(&[("a", Some(vec![1]))]).unwrap();
        let failed = [("a", None), ("b", Some(vec![2]))];
        records.undo = records.current(&failed).unwrap();
        records.write(&failed).unwrap();

        records.commit(&[("c", Some(vec![3]))]).unwrap();
        assert_eq!(records.all().unwrap(), [("a".into(), vec![1]), ("c".into(), vec![3])]);
    }
}
