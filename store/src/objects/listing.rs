//! All of a store's objects at one moment, to be checked or copied; and a new store made of such copies.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_data::ObjectId;

use super::books::half_changed;
use super::folder::{Folder, INDEX};
use super::index::{Index, Row};
use super::read::Entry;
use super::table::{Rows, Table, rows_of_files};
use super::{ObjectError, ObjectInfo, Objects, millis};
use crate::state::{StateError, View};
use crate::{StoreError, at};

/// How many restored files are synced together.
const BATCH: usize = 4096;

/// Objects, and the way to their bytes.
#[derive(Debug, Default)]
pub struct Listing {
    /// In the order of their ids.
    pub objects: Vec<ObjectInfo>,
    folder: Option<Arc<Folder>>,
    /// While this is shared, the store removes nothing.
    _backup: Option<Arc<()>>,
}

impl Listing {
    /// The objects in the folder of a stopped worker, and how their index is damaged, if it is. This
    /// writes nothing.
    pub fn inspect(root: &Path) -> Result<(Self, Option<String>), StoreError> {
        if !Folder::has_been_made(root) {
            return Ok(Default::default());
        }
        let (rows, damage) = match Table::inspect(root) {
            Err(StoreError::Damaged { how, .. }) => (rows_of_files(root)?, Some(how)),
            rows => (rows?, None),
        };
        let folder = Folder::at(root);
        // The next start would finish the removals that a crash has broken off.
        let lists = half_changed(&folder.incoming).unwrap_or_default().into_iter();
        let changed: HashSet<_> = lists.flat_map(|(_, ids)| ids).collect();
        let rows =
            rows.into_iter().filter(|&(id, _)| !changed.contains(&id) || folder.path(id).exists());
        let objects = rows.map(describe).collect();
        let damage = damage.map(|how| index_damage(root, &how, "the next start makes it again"));
        Ok((Self { objects, folder: Some(folder.into()), _backup: None }, damage))
    }

    /// Lists the objects that a view of a cluster has.
    pub fn list_replicated(&mut self, view: &View) -> Result<(), StateError> {
        let objects = view.objects(None, usize::MAX)?;
        self.objects = objects.iter().map(|(id, it)| describe((*id, it.into()))).collect();
        Ok(())
    }

    /// Gives `take` the bytes of an object, which are right only if this succeeds.
    pub fn read<E: From<ObjectError>>(
        &self,
        (id, size): (ObjectId, usize),
        take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let entry = self.entry(id, size)?;
        if self.folder.as_ref().is_some_and(|folder| folder.commons.is_some()) {
            // This fetches it again if the copy here is damaged.
            entry.check()?;
        }
        entry.scan(take)
    }

    /// Checks an object as the disk has it.
    pub fn verify(&self, object: &ObjectInfo) -> Result<(), ObjectError> {
        self.entry(object.id, object.size)?.verify()
    }

    fn entry(&self, id: ObjectId, size: usize) -> Result<Entry, ObjectError> {
        Ok(Entry::new(id, size, self.folder.clone().ok_or(ObjectError::Unknown(id))?))
    }
}

impl Objects {
    /// Lists them all, and removes none while the listing lives. No object or pin changes until the
    /// guard that comes with it is dropped.
    pub fn freeze(&self) -> Result<(Listing, impl Sized), ObjectError> {
        let mut books = self.0.books.lock();
        let Some(open) = books.as_mut() else { return Ok((Listing::default(), books)) };
        let rows = open.index.page(None, usize::MAX)?;
        let listing = Listing {
            objects: rows.into_iter().map(|(id, row)| self.describe(id, row)).collect(),
            folder: Some(open.folder.clone()),
            _backup: Some(open.backups.clone()),
        };
        Ok((listing, books))
    }

    /// Checks the index. If it was damaged, it has been made again, and this says so.
    pub fn check_index(&self) -> Result<Option<String>, ObjectError> {
        let Some(mut books) = self.books() else { return Ok(None) };
        let Index::Own(table) = &mut books.index else { return Ok(None) };
        let damage = table.check()?;
        Ok(damage.map(|how| index_damage(&books.folder.root, &how, "it has been made again")))
    }
}

fn index_damage(root: &Path, how: &str, cure: &str) -> String {
    format!("{} is damaged ({how}); {cure} from the objects' files", root.join(INDEX).display())
}

fn describe((id, Row { size, used, is_pinned }): (ObjectId, Row)) -> ObjectInfo {
    ObjectInfo { id, size, is_pinned, used: UNIX_EPOCH + Duration::from_millis(used) }
}

impl ObjectInfo {
    /// When it was last used, in milliseconds since 1970.
    pub(crate) fn used_millis(&self) -> u64 {
        millis(self.used.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

/// Fills a folder that has no objects, and that counts for nothing until it is finished.
#[derive(Debug)]
pub(crate) struct Import {
    folder: Folder,
    rows: Rows,
}

impl Import {
    pub fn new(root: &Path) -> Result<Self, StoreError> {
        Ok(Self { folder: Folder::make(Some(root))?, rows: Rows::new() })
    }

    /// Adds all of `from`, which the caller checks against the `id`.
    pub fn add(
        &mut self,
        id: ObjectId,
        (used, is_pinned): (u64, bool),
        from: &mut impl Read,
    ) -> Result<(), StoreError> {
        let path = self.folder.path(id);
        let size = File::create(&path).and_then(|mut file| io::copy(from, &mut file));
        self.rows.push((id, Row::from((size.map_err(at(&path))?, used, is_pinned))));
        Ok(())
    }

    /// Returns once all are on disk.
    pub fn finish(self) -> Result<(), StoreError> {
        let Self { folder, rows } = self;
        for batch in rows.chunks(BATCH) {
            let paths: Vec<_> = batch.iter().map(|&(id, _)| folder.path(id)).collect();
            folder.sync_files(&paths.iter().map(|path| &**path).collect::<Vec<_>>())?;
        }
        folder.sync_names(&folder.objects)?;
        Table::create(&folder.root, &rows)?;
        // That writes the second record of the pins.
        Table::open(&folder.root).map(drop)
    }
}
