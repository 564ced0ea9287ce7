//! The objects of a cluster. Their index is in its state and their bytes are blobs, so the folder is a
//! cache, in which the least recently used make way.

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
use crate::space::charge;
use crate::state::{Blob, Effect, ObjectChange, ReplicatedObject, Replication, State, StateError};
use crate::{StoreError, at};

#[derive(Debug)]
pub(super) struct Commons {
    state: State,
    streams: Arc<dyn Replication>,
    /// The size of each file, and their sum.
    files: Mutex<(LruCache<ObjectId, u64>, u64)>,
}

/// Blobs that no object has yet. Those that are still here when it is dropped are deleted.
pub(super) struct Uploads {
    streams: Arc<dyn Replication>,
    pub blobs: HashMap<ObjectId, u64>,
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.blobs.values().for_each(|&blob| self.streams.delete_blob(Blob::Object(blob)));
    }
}

impl Commons {
    /// Files that the cluster no longer has are removed from the folder `objects`.
    pub fn new(
        state: State,
        streams: Arc<dyn Replication>,
        objects: &Path,
    ) -> Result<Self, StoreError> {
        let (mut files, mut total) = (LruCache::unbounded(), 0);
        for file in fs::read_dir(objects).map_err(at(objects))?.flatten() {
            let Some(id) = file.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            match state.read_now(|view| view.object(id))? {
                Some(object) => total += *files.get_or_insert(id, || charge(object.size) as u64),
                None => _ = fs::remove_file(file.path()),
            }
        }
        Ok(Self { state, streams, files: Mutex::new((files, total)) })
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
            // No reader, and no worker that is stopping, should wait for NATS over those.
            return Ok(());
        }
        let unneeded = block_on(reply)?;
        unneeded.numbers().iter().for_each(|&blob| self.streams.delete_blob(Blob::Object(blob)));
        Ok(())
    }

    /// Whether the cluster has an object, as far as this worker has heard.
    pub fn has(&self, id: ObjectId) -> bool {
        matches!(self.state.read_now(|view| view.object(id)), Ok(Some(_)))
    }

    /// Copies each of the `files` to a blob.
    pub fn upload<'a>(
        &self,
        files: impl Iterator<Item = (ObjectId, &'a Path)>,
    ) -> Result<Uploads, StoreError> {
        let mut uploads = Uploads { streams: self.streams.clone(), blobs: HashMap::new() };
        for (id, path) in files {
            let blob =
                getrandom::u64().map_err(|error| at(path)(io::Error::other(error.to_string())))?;
            let mut file = File::open(path).map_err(at(path))?;
            uploads.blobs.insert(id, blob);
            self.streams
                .put_blob(Blob::Object(blob), &mut file)
                .map_err(|error| unreachable(&error))?;
        }
        Ok(uploads)
    }

    /// Brings an object's file into `folder`. Whoever reads it checks it.
    pub fn fetch(&self, folder: &Folder, id: ObjectId) -> Result<File, ObjectError> {
        let mut is_current = false;
        loop {
            let object = self.find(id)?.ok_or(ObjectError::Unknown(id))?;
            let mut file = BufWriter::new(folder.new_file("object-")?);
            match self.streams.get_blob(Blob::Object(object.blob), &mut file) {
                // It may have been stored again.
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
                Err(error) => return Err(unreachable(&error).into()),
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

    /// Counts a file that has just come into `folder`, and makes room for it.
    pub fn keep(&self, folder: &Folder, id: ObjectId, size: usize) {
        let mut guard = self.files.lock();
        let ((files, total), size) = (&mut *guard, charge(size) as u64);
        *total = *total + size - files.put(id, size).unwrap_or(0);
        let mut news = vec![(id, true)];
        while *total > self.streams.object_cache()
            && files.len() > 1
            && let Some((oldest, size)) = files.pop_lru()
        {
            *total -= size;
            let _ = fs::remove_file(folder.path(oldest));
            news.push((oldest, false));
        }
        drop(guard);
        // It only guides where calls go, so nobody waits for it.
        let hold = |(id, is_held): (ObjectId, bool)| {
            (*id.as_bytes(), ObjectChange::Hold(self.streams.worker(), is_held))
        };
        drop(self.state.change(Effect::Objects(news.into_iter().map(hold).collect())));
    }

    pub fn touch(&self, id: ObjectId) {
        self.files.lock().0.promote(&id);
    }

    /// Takes a file out of `folder`. Those who have it open can read on.
    pub fn evict(&self, folder: &Folder, id: ObjectId) {
        let (files, total) = &mut *self.files.lock();
        *total -= files.pop(&id).unwrap_or(0);
        let _ = fs::remove_file(folder.path(id));
    }

    fn find(&self, id: ObjectId) -> Result<Option<ReplicatedObject>, StoreError> {
        match self.state.read_now(|view| view.object(id))? {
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

fn unreachable(error: &io::Error) -> StoreError {
    StateError::Broken(format!("cannot move an object to or from NATS: {error}")).into()
}
