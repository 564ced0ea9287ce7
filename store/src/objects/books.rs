//! Keeps the files and the index in step.
//!
//! An object exists while it has a row. Its file comes before the row, and goes before it too, since
//! a full disk may have no room for the index to change until then. The ids that a change is about
//! are written down first, so that what a crash left half done is found without a look at all files.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_data::ObjectId;

use super::folder::Folder;
use super::index::{Index, Row};
use super::known::Known;
use super::{Handle, ObjectError};
use crate::state::ObjectChange;
use crate::{Space, StoreError, at};

/// How the name of a list of ids in `incoming/` begins.
const CHANGE: &str = "change-";

#[derive(Debug)]
pub(super) struct Books {
    pub index: Index,
    pub folder: Arc<Folder>,
    /// While a collection is under way, the objects that have been stored, pinned or found.
    pub noted: Option<Vec<ObjectId>>,
    /// Each backup that is under way has a clone.
    pub backups: Arc<()>,
    known: Arc<Known>,
    space: Arc<Space>,
}

impl Books {
    pub fn open(folder: Folder, known: Arc<Known>, space: Arc<Space>) -> Result<Self, StoreError> {
        // First, since a broken upload may be what fills the disk.
        let incoming = fs::read_dir(&folder.incoming).map_err(at(&folder.incoming))?.flatten();
        incoming.filter(|file| !is_list(file)).for_each(|file| _ = fs::remove_file(file.path()));
        let changes = half_changed(&folder.incoming).map_err(at(&folder.incoming))?;
        let mut index = Index::open(&folder)?;
        space.objects.store(index.bytes()?, Relaxed);
        let (folder, backups) = (Arc::new(folder), Arc::default());
        let mut books = Self { index, folder, noted: None, backups, known, space };
        for (path, ids) in changes {
            if books.settle(&ids).is_ok() {
                let _ = fs::remove_file(path);
            }
        }
        Ok(books)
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

    pub fn note(&mut self, id: ObjectId) {
        self.noted.iter_mut().for_each(|noted| noted.push(id));
    }

    /// A handle to the object that has this row. It counts as `used` then, if that is given.
    pub fn handle(&mut self, id: ObjectId, row: Row, used: Option<u64>) -> Handle {
        self.note(id);
        if self.known.is_full() {
            self.record_uses();
            self.known.trim();
        }
        Handle::new(self.known.insert(id, row, used, &self.folder), self.known.clone())
    }

    /// Does `work` on the files and rows of `ids`. If it fails, each is left with both or neither.
    pub fn change(
        &mut self,
        ids: &[ObjectId],
        work: impl FnOnce(&mut Self) -> Result<(), StoreError>,
    ) -> Result<(), ObjectError> {
        // A disk with no room for the list must still let objects be removed.
        let list = self.folder.new_file(CHANGE).ok().inspect(|list| {
            let hashes: Vec<u8> = ids.iter().flat_map(|id| *id.as_bytes()).collect();
            let _ = list.as_file().write_all(&hashes);
        });
        let result = work(self);
        if result.is_err() && self.settle(ids).is_err() {
            let _ = list.map(|list| list.keep());
        }
        Ok(result?)
    }

    /// Removes objects that are no longer known, unless another worker has used them after `cutoff`.
    pub fn remove(&mut self, ids: &[ObjectId], cutoff: u64) -> Result<(), ObjectError> {
        if Arc::strong_count(&self.backups) > 1 {
            return Err(ObjectError::BackingUp);
        }
        self.change(ids, |books| {
            ids.iter().try_for_each(|&id| books.remove_file(id))?;
            books.commit(&ids.iter().map(|&id| (id, None)).collect::<Vec<_>>(), |_, _| {
                ObjectChange::Remove(cutoff)
            })
        })
    }

    /// Writes down when objects were last used, which is too frequent to write each time.
    pub fn record_uses(&mut self) {
        let uses = self.known.unrecorded_uses().into_iter().filter_map(|(id, used)| {
            let row = self.index.get(id).ok()??;
            Some((id, Some(Row { used: used.max(row.used), ..row })))
        });
        let rows: Vec<_> = uses.collect();
        // Reading goes on when the disk is full.
        if self.commit(&rows, |_, row| ObjectChange::Use(row.used)).is_ok() {
            self.known.recorded(rows.iter().filter_map(|&(id, row)| Some((id, row?.used))));
        }
    }

    fn settle(&mut self, ids: &[ObjectId]) -> Result<(), StoreError> {
        let mut gone = Vec::new();
        for &id in ids {
            let path = self.folder.path(id);
            match self.index.get(id)? {
                None => self.remove_file(id)?,
                Some(_)
                    if self.folder.commons.is_some() || path.try_exists().map_err(at(&path))? => {}
                Some(_) if self.known.forget(id, u64::MAX) => gone.push((id, None)),
                Some(_) => {}
            }
        }
        self.commit(&gone, |_, _| ObjectChange::Remove(0))
    }

    pub fn remove_file(&self, id: ObjectId) -> Result<(), StoreError> {
        self.folder.commons.iter().for_each(|commons| commons.evict(&self.folder, id));
        let path = self.folder.path(id);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        }
    }
}

/// The lists of the changes that a crash or an error has broken off, each with its ids.
pub(super) fn half_changed(incoming: &Path) -> io::Result<Vec<(PathBuf, Vec<ObjectId>)>> {
    let read = |file: fs::DirEntry| {
        let list = fs::read(file.path())?;
        Ok((file.path(), list.as_chunks().0.iter().map(|&it| ObjectId::from_bytes(it)).collect()))
    };
    fs::read_dir(incoming)?.flatten().filter(is_list).map(read).collect()
}

fn is_list(file: &fs::DirEntry) -> bool {
    file.file_name().to_string_lossy().starts_with(CHANGE)
}

impl Drop for Books {
    fn drop(&mut self) {
        self.record_uses();
    }
}
