//! A durable map from names to records, changed in transactions.

use std::path::PathBuf;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::StoreError;

/// The version of everything in the data folder. Any change that an older release would misread
/// raises it, and comes with a migration.
pub(crate) const FORMAT: u64 = 1;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const REGISTRY: TableDefinition<&str, &[u8]> = TableDefinition::new("registry");

/// Records are read once, at start-up, so there is little to cache.
const CACHE: usize = 1 << 20;

/// A durable map from names to records.
#[derive(Debug)]
pub struct Records {
    path: PathBuf,
    /// `None` after an error, such as a full disk, from which redb recovers only by reopening.
    database: Option<Database>,
}

impl Records {
    pub(crate) fn open(path: PathBuf) -> Result<Self, StoreError> {
        let mut records = Self { path, database: None };
        let found = records.with(|database| {
            let transaction = database.begin_write()?;
            let found = transaction.open_table(META)?.get("format")?.map(|format| format.value());
            if found.is_none() {
                transaction.open_table(META)?.insert("format", FORMAT)?;
                transaction.open_table(REGISTRY)?;
                transaction.commit()?;
            }
            Ok(found.unwrap_or(FORMAT))
        })?;
        if found == FORMAT {
            Ok(records)
        } else {
            Err(StoreError::Format { path: records.path, found })
        }
    }

    /// Every name and its record.
    pub fn all(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(REGISTRY)?;
            table
                .iter()?
                .map(|entry| {
                    Ok(entry.map(|(name, record)| (name.value().into(), record.value().into()))?)
                })
                .collect()
        })
    }

    /// Sets each name to its record, or removes it, all or nothing. Returns once that is on disk.
    pub fn commit(&mut self, changes: &[(&str, Option<Vec<u8>>)]) -> Result<(), StoreError> {
        self.with(|database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(REGISTRY)?;
            for (name, record) in changes {
                match record {
                    Some(record) => table.insert(name, record.as_slice())?,
                    None => table.remove(name)?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let attempt = || {
            let database = match self.database.take() {
                Some(database) => database,
                None => Database::builder().set_cache_size(CACHE).create(&self.path)?,
            };
            let result = work(&database)?;
            self.database = Some(database);
            Ok(result)
        };
        attempt().map_err(|source| StoreError::Database {
            path: self.path.clone(),
            source: Box::new(source),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_last_and_a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Records::open(folder.path().join("registry.redb"));
        let mut records = open().unwrap();
        records.commit(&[("a", Some(vec![1])), ("b", Some(vec![2]))]).unwrap();
        records.commit(&[("a", None)]).unwrap();
        drop(records);

        let mut records = open().unwrap();
        assert_eq!(records.all().unwrap(), [("b".into(), vec![2])]);
        let upgrade = |database: &Database| {
            let transaction = database.begin_write()?;
            transaction.open_table(META)?.insert("format", FORMAT + 1)?;
            Ok(transaction.commit()?)
        };
        records.with(upgrade).unwrap();
        drop(records);
        assert!(matches!(open(), Err(StoreError::Format { found, .. }) if found == FORMAT + 1));
    }
}
