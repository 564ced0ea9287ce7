//! The objects of a cluster. Their index is in the replicated state and their bytes are blobs, so
//! the local folder is only an LRU cache.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::Arc;

use dandelion_data::ObjectId;
use futures_lite::future::block_on;
use lru::LruCache;
use parking_lot::Mutex;

use super::ObjectError;
use super::folder::Folder;
use super::index::Row;
use crate::error::{StoreError, at};
use crate::space::charge;
use crate::state::{Blob, Effect, ObjectChange, ReplicatedObject, Replication, State, StateError};

#[derive(Debug)]
pub(super) struct ReplicatedObjects {
    state: State,
    replication: Arc<dyn Replication>,
    /// The size of each cached file, and their sum.
    files: Mutex<(LruCache<ObjectId, u64>, u64)>,
}

/// Uploaded blobs that the index does not refer to yet. Those that remain are deleted on drop.
pub(super) struct Uploads {
    replication: Arc<dyn Replication>,
    pub blobs: HashMap<ObjectId, u64>,
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.blobs.values().for_each(|&blob| self.replication.delete_blob(Blob::Object(blob)));
    }
}

impl ReplicatedObjects {
    /// Scans the folder `objects`, and deletes the files of objects that the cluster no longer has.
    pub fn new(
        state: State,
        replication: Arc<dyn Replication>,
        objects: &Path,
    ) -> Result<Self, StoreError> {
        let (mut files, mut total) = (LruCache::unbounded(), 0);
        for file in fs::read_dir(objects).map_err(at(objects))?.flatten() {
            let Some(id) = file.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            match state.read_local(|view| view.object(id))? {
                Some(object) => total += *files.get_or_insert(id, || charge(object.size) as u64),
                None => _ = fs::remove_file(file.path()),
            }
        }
        Ok(Self { state, replication, files: Mutex::new((files, total)) })
    }

    pub fn get(&self, id: ObjectId) -> Result<Option<Row>, StoreError> {
        Ok(self.find(id)?.as_ref().map(Row::from))
    }

    pub fn page(
        &self,
        after: Option<ObjectId>,
        limit: usize,
    ) -> Result<Vec<(ObjectId, Row)>, StoreError> {
        let page = block_on(self.state.read(|view| view.objects(after, limit)))?;
        Ok(page.iter().map(|(id, object)| (*id, object.into())).collect())
    }

    pub fn commit(
        &self,
        changes: impl Iterator<Item = (ObjectId, ObjectChange)>,
    ) -> Result<(), StoreError> {
        let changes: Vec<_> = changes.map(|(id, change)| (*id.as_bytes(), change)).collect();
        let are_uses = changes.iter().all(|(_, change)| matches!(change, ObjectChange::Use(_)));
        let reply = self.state.change(Effect::Objects(changes));
        if are_uses {
            // Access times are not worth making a reader or a stopping worker wait for NATS.
            return Ok(());
        }
        let unneeded = block_on(reply)?;
        unneeded
            .numbers()
            .iter()
            .for_each(|&blob| self.replication.delete_blob(Blob::Object(blob)));
        Ok(())
    }

    /// Whether the cluster has an object, according to the local replica.
    pub fn has(&self, id: ObjectId) -> bool {
        matches!(self.state.read_local(|view| view.object(id)), Ok(Some(_)))
    }

    /// Copies each of the `files` to a blob.
    pub fn upload<'a>(
        &self,
        files: impl Iterator<Item = (ObjectId, &'a Path)>,
    ) -> Result<Uploads, StoreError> {
        let mut uploads = Uploads { replication: self.replication.clone(), blobs: HashMap::new() };
        for (id, path) in files {
            let blob =
                getrandom::u64().map_err(|error| at(path)(io::Error::other(error.to_string())))?;
            let mut file = File::open(path).map_err(at(path))?;
            uploads.blobs.insert(id, blob);
            self.replication
                .put_blob(Blob::Object(blob), &mut file)
                .map_err(|error| transfer_failed(&error))?;
        }
        Ok(uploads)
    }

    /// Downloads an object into `folder`. The reader verifies it.
    pub fn fetch(&self, folder: &Folder, id: ObjectId) -> Result<File, ObjectError> {
        let mut is_current = false;
        loop {
            let object = self.find(id)?.ok_or(ObjectError::Unknown(id))?;
            let mut file = BufWriter::new(folder.new_file("object-")?);
            match self.replication.get_blob(Blob::Object(object.blob), &mut file) {
                // The object may have been stored again under another blob, so catch up and retry.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !is_current => {
                    block_on(self.state.catch_up()).map_err(StoreError::from)?;
                    is_current = true;
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(ObjectError::Damaged {
                        id,
                        how: "NATS does not have its bytes".into(),
                    });
                }
                Err(error) => return Err(transfer_failed(&error).into()),
                Ok(()) => {
                    let path = folder.path(id);
                    let file = file
                        .into_inner()
                        .map_err(|it| it.into_error())
                        .and_then(|it| Ok(it.persist(&path)?));
                    let file = file.map_err(at(&path))?;
                    self.keep(folder, id, object.size);
                    return Ok(file);
                }
            }
        }
    }

    /// Adds a new file in `folder` to the cache, and evicts others to make room.
    pub fn keep(&self, folder: &Folder, id: ObjectId, size: usize) {
        let mut guard = self.files.lock();
        let ((files, total), size) = (&mut *guard, charge(size) as u64);
        *total = *total + size - files.put(id, size).unwrap_or(0);
        let mut changes = vec![(id, true)];
        while *total > self.replication.object_cache()
            && files.len() > 1
            && let Some((oldest, size)) = files.pop_lru()
        {
            *total -= size;
            let _ = fs::remove_file(folder.path(oldest));
            changes.push((oldest, false));
        }
        drop(guard);
        // The list of holders is only a hint for placing calls, so the commit is not awaited.
        let hold = |(id, is_held): (ObjectId, bool)| {
            (*id.as_bytes(), ObjectChange::Hold(self.replication.worker(), is_held))
        };
        drop(self.state.change(Effect::Objects(changes.into_iter().map(hold).collect())));
    }

    pub fn touch(&self, id: ObjectId) {
        self.files.lock().0.promote(&id);
    }

    /// Deletes a cached file. Readers that have it open can continue.
    pub fn evict(&self, folder: &Folder, id: ObjectId) {
        let (files, total) = &mut *self.files.lock();
        *total -= files.pop(&id).unwrap_or(0);
        let _ = fs::remove_file(folder.path(id));
    }

    fn find(&self, id: ObjectId) -> Result<Option<ReplicatedObject>, StoreError> {
        match self.state.read_local(|view| view.object(id))? {
            None => Ok(block_on(self.state.read(|view| view.object(id)))?),
            found => Ok(found),
        }
    }
}

impl From<&ReplicatedObject> for Row {
    fn from(&ReplicatedObject { size, used, is_pinned, .. }: &ReplicatedObject) -> Self {
        Self { size, used, is_pinned }
    }
}

fn transfer_failed(error: &io::Error) -> StoreError {
    StateError::Broken(format!("cannot move an object to or from NATS: {error}")).into()
}
