//! Keeps the objects' files and their index consistent.
//!
//! An object exists while it has a row in the index. Its file is created before the row. It is also
//! deleted before the row, since the index may have no room to change on a full disk until then.
//!
//! Each change first writes an intent file with its ids, so that recovery finds what a crash
//! interrupted without scanning every file.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_data::ObjectId;

use super::cache::ObjectCache;
use super::folder::Folder;
use super::index::{Index, Row};
use super::{Handle, ObjectError};
use crate::error::{StoreError, at};
use crate::space::Space;
use crate::state::ObjectChange;

/// The prefix of intent files in `incoming/`.
const INTENT_PREFIX: &str = "change-";

#[derive(Debug)]
pub(super) struct Inventory {
    pub index: Index,
    pub folder: Arc<Folder>,
    /// During a garbage collection, the objects that have been stored, pinned or looked up.
    pub accessed: Option<Vec<ObjectId>>,
    /// Each running backup holds a clone, which blocks removals.
    pub backups: Arc<()>,
    cache: Arc<ObjectCache>,
    space: Arc<Space>,
}

impl Inventory {
    pub fn open(
        folder: Folder,
        cache: Arc<ObjectCache>,
        space: Arc<Space>,
    ) -> Result<Self, StoreError> {
        // Abandoned uploads are deleted first, since one of them may be what fills the disk.
        let incoming = fs::read_dir(&folder.incoming).map_err(at(&folder.incoming))?.flatten();
        incoming.filter(|file| !is_intent(file)).for_each(|file| _ = fs::remove_file(file.path()));
        let changes = pending_intents(&folder.incoming).map_err(at(&folder.incoming))?;
        let mut index = Index::open(&folder)?;
        space.objects.store(index.bytes()?, Relaxed);
        let (folder, backups) = (Arc::new(folder), Arc::default());
        let mut inventory = Self { index, folder, accessed: None, backups, cache, space };
        for (path, ids) in changes {
            if inventory.reconcile(&ids).is_ok() {
                let _ = fs::remove_file(path);
            }
        }
        Ok(inventory)
    }

    pub fn row(&mut self, id: ObjectId) -> Result<Row, ObjectError> {
        self.index.get(id)?.ok_or(ObjectError::Unknown(id))
    }

    pub fn commit(
        &mut self,
        changes: &[(ObjectId, Option<Row>)],
        what: impl Fn(ObjectId, Row) -> ObjectChange,
    ) -> Result<(), StoreError> {
        if !changes.is_empty() {
            self.space.objects.store(self.index.commit(changes, what)?, Relaxed);
        }
        Ok(())
    }

    pub fn record_access(&mut self, id: ObjectId) {
        self.accessed.iter_mut().for_each(|accessed| accessed.push(id));
    }

    /// Opens a handle to the object with this row. If `used` is given, it becomes the object's
    /// access time.
    pub fn handle(&mut self, id: ObjectId, row: Row, used: Option<u64>) -> Handle {
        self.record_access(id);
        if self.cache.is_full() {
            self.record_uses();
            self.cache.trim();
        }
        Handle::new(self.cache.insert(id, row, used, &self.folder), self.cache.clone())
    }

    /// Runs `work`, which changes the files and rows of `ids`, under an intent file. If it fails,
    /// each object is left with both its file and its row, or with neither.
    pub fn change(
        &mut self,
        ids: &[ObjectId],
        work: impl FnOnce(&mut Self) -> Result<(), StoreError>,
    ) -> Result<(), ObjectError> {
        // The intent file is optional, because objects must be removable from a full disk.
        let list = self.folder.new_file(INTENT_PREFIX).ok().inspect(|list| {
            let hashes: Vec<u8> = ids.iter().flat_map(|id| *id.as_bytes()).collect();
            let _ = list.as_file().write_all(&hashes);
        });
        let result = work(self);
        if result.is_err() && self.reconcile(ids).is_err() {
            let _ = list.map(|list| list.keep());
        }
        Ok(result?)
    }

    /// Removes objects that have been dropped from the cache, unless another worker has used them
    /// after `cutoff`.
    pub fn remove(&mut self, ids: &[ObjectId], cutoff: u64) -> Result<(), ObjectError> {
        if Arc::strong_count(&self.backups) > 1 {
            return Err(ObjectError::BackingUp);
        }
        self.change(ids, |inventory| {
            ids.iter().try_for_each(|&id| inventory.remove_file(id))?;
            inventory.commit(&ids.iter().map(|&id| (id, None)).collect::<Vec<_>>(), |_, _| {
                ObjectChange::Remove(cutoff)
            })
        })
    }

    /// Flushes access times to the index. They are batched, because a commit for each access would
    /// be too slow.
    pub fn record_uses(&mut self) {
        let uses = self.cache.unrecorded_uses().into_iter().filter_map(|(id, used)| {
            let row = self.index.get(id).ok()??;
            Some((id, Some(Row { used: used.max(row.used), ..row })))
        });
        let rows: Vec<_> = uses.collect();
        // A failure is ignored, so that reads continue on a full disk.
        if self.commit(&rows, |_, row| ObjectChange::Use(row.used)).is_ok() {
            self.cache.recorded(rows.iter().filter_map(|&(id, row)| Some((id, row?.used))));
        }
    }

    /// Deletes each file that has no row, and each row that has no file, among `ids`.
    fn reconcile(&mut self, ids: &[ObjectId]) -> Result<(), StoreError> {
        let mut gone = Vec::new();
        for &id in ids {
            let path = self.folder.path(id);
            match self.index.get(id)? {
                None => self.remove_file(id)?,
                Some(_)
                    if self.folder.replicated.is_some()
                        || path.try_exists().map_err(at(&path))? => {}
                Some(_) if self.cache.forget(id, u64::MAX) => gone.push((id, None)),
                Some(_) => {}
            }
        }
        self.commit(&gone, |_, _| ObjectChange::Remove(0))
    }

    pub fn remove_file(&self, id: ObjectId) -> Result<(), StoreError> {
        self.folder.replicated.iter().for_each(|replicated| replicated.evict(&self.folder, id));
        let path = self.folder.path(id);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        }
    }
}

/// The intent files of interrupted changes, each with its ids.
pub(super) fn pending_intents(incoming: &Path) -> io::Result<Vec<(PathBuf, Vec<ObjectId>)>> {
    let read = |file: fs::DirEntry| {
        let list = fs::read(file.path())?;
        Ok((file.path(), list.as_chunks().0.iter().map(|&it| ObjectId::from_bytes(it)).collect()))
    };
    fs::read_dir(incoming)?.flatten().filter(is_intent).map(read).collect()
}

fn is_intent(file: &fs::DirEntry) -> bool {
    file.file_name().to_string_lossy().starts_with(INTENT_PREFIX)
}

impl Drop for Inventory {
    fn drop(&mut self) {
        self.record_uses();
    }
}
