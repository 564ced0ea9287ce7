//! The index of a single worker's objects, in `objects.redb`. Everything in it except access times
//! can be derived from `objects/` and `pins/`, so a lost or damaged index is rebuilt from those.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use dandelion_data::ObjectId;
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::folder::{INDEX, OBJECTS, PINS};
use super::index::Row;
use super::{now, pins};
use crate::database::{Database, Growth, META};
use crate::error::{StoreError, at};
use crate::files::name_for_damaged;
use crate::space::charge;

const ROWS: TableDefinition<&[u8; 32], (u64, u64, bool)> = TableDefinition::new("objects");

/// The key in `META` of the bytes that the objects are charged.
const BYTES: &str = "bytes";

/// Enough for the inner nodes above a million rows.
const CACHE: usize = 4 << 20;

pub(super) type Rows = Vec<(ObjectId, Row)>;

#[derive(Debug)]
pub(super) struct Table {
    root: PathBuf,
    database: Database,
}

impl Table {
    pub fn open(root: &Path) -> Result<Self, StoreError> {
        let database = match Database::open(root.join(INDEX), CACHE) {
            Err(StoreError::Damaged { how, .. }) => rebuild(root, &how)?,
            database => database?,
        };
        let mut this = Self { root: root.into(), database };
        let pinned = this.with_repair(|database, _| database.read(pinned))?;
        // A failure is ignored, so that objects can be read and removed on a full disk.
        let _ = pins::mirror(&root.join(PINS), &pinned);
        Ok(this)
    }

    /// Creates the index of a folder that has none.
    pub fn create(root: &Path, rows: &Rows) -> Result<(), StoreError> {
        let changes = rows.iter().map(|&(id, row)| (id, Some(row)));
        Database::create(&root.join(INDEX), |new| write(new, changes).map(drop))
    }

    /// Reads every row, and writes nothing.
    pub fn inspect(root: &Path) -> Result<Rows, StoreError> {
        Database::inspect(root.join(INDEX), CACHE)?.read(|it| page(it, None, usize::MAX))
    }

    /// Verifies the file. A damaged index is rebuilt, and the damage is described in the result.
    pub fn check(&mut self) -> Result<Option<String>, StoreError> {
        match self.database.check() {
            Err(StoreError::Damaged { how, .. }) => {
                self.database = rebuild(&self.root, &how)?;
                Ok(Some(how))
            }
            result => result.map(|()| None),
        }
    }

    pub fn get(&mut self, id: ObjectId) -> Result<Option<Row>, StoreError> {
        self.with_repair(|database, _| {
            database
                .read(|it| Ok(it.open_table(ROWS)?.get(id.as_bytes())?.map(|it| it.value().into())))
        })
    }

    pub fn page(&mut self, after: Option<ObjectId>, limit: usize) -> Result<Rows, StoreError> {
        self.with_repair(|database, _| database.read(|it| page(it, after, limit)))
    }

    pub fn bytes(&mut self) -> Result<usize, StoreError> {
        self.with_repair(|database, _| database.read(|it| bytes(&it.open_table(META)?)))
    }

    /// Atomically and durably sets or removes rows, and returns [`Self::bytes`].
    pub fn commit(
        &mut self,
        changes: &[(ObjectId, Option<Row>)],
        growth: Growth,
    ) -> Result<usize, StoreError> {
        self.with_repair(|database, root| {
            let written = database.commit(growth, |transaction| {
                let written = write(transaction, changes.iter().copied())?;
                pins::add(&root.join(PINS), &written.pinned)?;
                Ok(written)
            })?;
            pins::remove(&root.join(PINS), &written.unpinned);
            Ok(written.bytes)
        })
    }

    /// Runs `work`. If the index turns out to be damaged, rebuilds it and runs `work` again.
    fn with_repair<T>(
        &mut self,
        work: impl Fn(&mut Database, &Path) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match work(&mut self.database, &self.root) {
            Err(StoreError::Damaged { how, .. }) => {
                self.database = rebuild(&self.root, &how)?;
                work(&mut self.database, &self.root)
            }
            result => result,
        }
    }
}

/// Derives the sorted rows from the files in `root`. Each object counts as used now.
pub(super) fn rows_of_files(root: &Path) -> Result<Rows, StoreError> {
    let list = |name| match pins::ids_in(&root.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        ids => ids.map(Some).map_err(at(&root.join(name))),
    };
    let (pinned, used) = (list(PINS)?, now());
    let row = |id: ObjectId| {
        let path = root.join(OBJECTS).join(id.to_string());
        let size = fs::metadata(&path).map_err(at(&path))?.len();
        // Without the `pins` folder, any object may have been pinned, so all are.
        Ok((id, Row::from((size, used, pinned.as_ref().is_none_or(|it| it.contains(&id))))))
    };
    let mut rows =
        list(OBJECTS)?.into_iter().flatten().map(row).collect::<Result<Rows, StoreError>>()?;
    rows.sort_unstable_by_key(|&(id, _)| id);
    Ok(rows)
}

fn rebuild(root: &Path, how: &str) -> Result<Database, StoreError> {
    let (path, rows) = (root.join(INDEX), rows_of_files(root)?);
    let mut detail = String::new();
    if path.exists() {
        let kept = name_for_damaged(root, INDEX);
        fs::rename(&path, &kept).map_err(at(&path))?;
        detail = format!("; the damaged file is kept as {}", kept.display());
    }
    if !rows.is_empty() && !root.join(PINS).exists() {
        detail += "; the pins are unknown, so every object is pinned until you unpin it";
    }
    if !(rows.is_empty() && detail.is_empty()) {
        tracing::error!(
            "{} is damaged ({how}), and is made again from the objects' files{detail}",
            path.display()
        );
    }
    Table::create(root, &rows)?;
    Database::open(path, CACHE)
}

fn page(
    from: &ReadTransaction,
    after: Option<ObjectId>,
    limit: usize,
) -> Result<Rows, redb::Error> {
    let start = after.as_ref().map_or(Bound::Unbounded, |id| Bound::Excluded(id.as_bytes()));
    let table = from.open_table(ROWS)?;
    let rows = table.range((start, Bound::Unbounded))?.take(limit);
    rows.map(|found| {
        let (id, row) = found?;
        Ok((ObjectId::from_bytes(*id.value()), row.value().into()))
    })
    .collect()
}

fn pinned(from: &ReadTransaction) -> Result<HashSet<ObjectId>, redb::Error> {
    let mut pinned = HashSet::new();
    for found in from.open_table(ROWS)?.iter()? {
        let (id, row) = found?;
        pinned.extend(Row::from(row.value()).is_pinned.then(|| ObjectId::from_bytes(*id.value())));
    }
    Ok(pinned)
}

#[derive(Default)]
struct Written {
    /// The bytes that all objects are charged.
    bytes: usize,
    pinned: Vec<ObjectId>,
    unpinned: Vec<ObjectId>,
}

fn write(
    transaction: &WriteTransaction,
    changes: impl Iterator<Item = (ObjectId, Option<Row>)>,
) -> Result<Written, redb::Error> {
    let (mut rows, mut meta) = (transaction.open_table(ROWS)?, transaction.open_table(META)?);
    let mut written = Written { bytes: bytes(&meta)?, ..Written::default() };
    for (id, row) in changes {
        let old = match row {
            Some(row) => rows.insert(id.as_bytes(), (row.size as u64, row.used, row.is_pinned))?,
            None => rows.remove(id.as_bytes())?,
        };
        let both = [old.map(|old| Row::from(old.value())), row];
        match both.map(|row| row.is_some_and(|row| row.is_pinned)) {
            [false, true] => written.pinned.push(id),
            [true, false] => written.unpinned.push(id),
            _ => {}
        }
        let [old, new] = both.map(|row| row.map_or(0, |row| charge(row.size)));
        written.bytes = (written.bytes + new).saturating_sub(old);
    }
    meta.insert(BYTES, written.bytes as u64)?;
    Ok(written)
}

fn bytes(meta: &impl ReadableTable<&'static str, u64>) -> Result<usize, redb::Error> {
    Ok(meta.get(BYTES)?.map_or(0, |bytes| bytes.value().try_into().unwrap_or(usize::MAX)))
}

impl From<(u64, u64, bool)> for Row {
    fn from((size, used, is_pinned): (u64, u64, bool)) -> Self {
        Self { size: size.try_into().unwrap_or(usize::MAX), used, is_pinned }
    }
}
