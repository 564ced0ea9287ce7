//! A snapshot of a store's objects, for verification and backup, and the bulk import that restores
//! one.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_data::ObjectId;

use super::folder::{Folder, INDEX};
use super::index::{Index, Row};
use super::inventory::pending_intents;
use super::read::Entry;
use super::table::{Rows, Table, rows_of_files};
use super::{ObjectError, ObjectInfo, Objects, millis};
use crate::error::{StoreError, at};
use crate::state::{StateError, View};

/// How many restored files are synced together.
const BATCH: usize = 4096;

/// A snapshot of the index, through which the objects can be read.
#[derive(Debug, Default)]
pub struct Listing {
    /// The objects, sorted by id.
    pub objects: Vec<ObjectInfo>,
    folder: Option<Arc<Folder>>,
    /// The store removes nothing while this clone exists.
    _backup: Option<Arc<()>>,
}

impl Listing {
    /// Lists the objects of a stopped worker, and describes any damage to their index. This writes
    /// nothing.
    pub fn inspect(root: &Path) -> Result<(Self, Option<String>), StoreError> {
        if !Folder::has_been_made(root) {
            return Ok(Default::default());
        }
        let (rows, damage) = match Table::inspect(root) {
            Err(StoreError::Damaged { how, .. }) => (rows_of_files(root)?, Some(how)),
            rows => (rows?, None),
        };
        let folder = Folder::at(root);
        // Omit the objects whose interrupted removal the next start would finish.
        let lists = pending_intents(&folder.incoming).unwrap_or_default().into_iter();
        let changed: HashSet<_> = lists.flat_map(|(_, ids)| ids).collect();
        let rows =
            rows.into_iter().filter(|&(id, _)| !changed.contains(&id) || folder.path(id).exists());
        let objects = rows.map(describe).collect();
        let damage = damage.map(|how| index_damage(root, &how, "the next start makes it again"));
        Ok((Self { objects, folder: Some(folder.into()), _backup: None }, damage))
    }

    /// Replaces the list with the cluster's objects as `view` has them.
    pub fn list_replicated(&mut self, view: &View) -> Result<(), StateError> {
        let objects = view.objects(None, usize::MAX)?;
        self.objects = objects.iter().map(|(id, it)| describe((*id, it.into()))).collect();
        Ok(())
    }

    /// Passes an object to `take` in chunks. The bytes are valid only if this succeeds.
    pub fn read<E: From<ObjectError>>(
        &self,
        (id, size): (ObjectId, usize),
        take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let entry = self.entry(id, size)?;
        if self.folder.as_ref().is_some_and(|folder| folder.replicated.is_some()) {
            // This fetches the object again if the local copy is damaged.
            entry.check()?;
        }
        entry.scan(take)
    }

    /// Verifies an object, bypassing the page cache.
    pub fn verify(&self, object: &ObjectInfo) -> Result<(), ObjectError> {
        self.entry(object.id, object.size)?.verify()
    }

    fn entry(&self, id: ObjectId, size: usize) -> Result<Entry, ObjectError> {
        Ok(Entry::new(id, size, self.folder.clone().ok_or(ObjectError::Unknown(id))?))
    }
}

impl Objects {
    /// Lists all objects. None is removed while the listing lives, and no object or pin changes
    /// until the returned guard is dropped.
    pub fn freeze(&self) -> Result<(Listing, impl Sized), ObjectError> {
        let mut inventory = self.0.inventory.lock();
        let Some(open) = inventory.as_mut() else { return Ok((Listing::default(), inventory)) };
        let rows = open.index.page(None, usize::MAX)?;
        let listing = Listing {
            objects: rows.into_iter().map(|(id, row)| self.describe(id, row)).collect(),
            folder: Some(open.folder.clone()),
            _backup: Some(open.backups.clone()),
        };
        Ok((listing, inventory))
    }

    /// Verifies the index. A damaged index is rebuilt, and the damage is described in the result.
    pub fn check_index(&self) -> Result<Option<String>, ObjectError> {
        let Some(mut inventory) = self.inventory() else { return Ok(None) };
        let Index::Local(table) = &mut inventory.index else { return Ok(None) };
        let damage = table.check()?;
        Ok(damage.map(|how| index_damage(&inventory.folder.root, &how, "it has been made again")))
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

/// Fills a folder that has no objects. The objects exist only once [`Self::finish`] has written the
/// index.
#[derive(Debug)]
pub(crate) struct Import {
    folder: Folder,
    rows: Rows,
}

impl Import {
    pub fn new(root: &Path) -> Result<Self, StoreError> {
        Ok(Self { folder: Folder::make(Some(root))?, rows: Rows::new() })
    }

    /// Adds an object. The caller verifies the bytes against the `id`.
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

    /// Syncs the files and writes the index.
    pub fn finish(self) -> Result<(), StoreError> {
        let Self { folder, rows } = self;
        for batch in rows.chunks(BATCH) {
            let paths: Vec<_> = batch.iter().map(|&(id, _)| folder.path(id)).collect();
            folder.sync_files(&paths.iter().map(|path| &**path).collect::<Vec<_>>())?;
        }
        folder.sync_names(&folder.objects)?;
        Table::create(&folder.root, &rows)?;
        // Opening the index writes the `pins` folder.
        Table::open(&folder.root).map(drop)
    }
}
