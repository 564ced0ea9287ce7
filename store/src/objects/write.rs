//! Stores objects. A file is renamed into place only after it has been synced.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::sync::Arc;

use blake3::Hasher;
use dandelion_data::{Bytes, Item, Object, ObjectId, Reservation};
use tempfile::{NamedTempFile, TempPath};

use super::cache::SMALL;
use super::folder::Folder;
use super::index::Row;
use super::{Handle, ObjectError, Objects, now};
use crate::error::at;
use crate::space::charge;
use crate::state::ObjectChange;

/// An upload in progress. Dropping it discards the upload.
#[derive(Debug)]
pub struct Writer {
    objects: Objects,
    folder: Arc<Folder>,
    file: NamedTempFile,
    hasher: Box<Hasher>,
    /// Reserves the bytes that have arrived.
    held: Reservation,
}

/// An object that is ready to be published.
enum Staged {
    /// The store already has an intact copy.
    Present(Handle),
    Written {
        id: ObjectId,
        size: usize,
        path: TempPath,
        bytes: Option<Bytes>,
    },
}

impl Objects {
    /// Starts an upload. It fails at once if an object of the `expected` size could never be
    /// stored.
    pub fn writer(&self, expected: usize) -> Result<Writer, ObjectError> {
        self.0.quota.check_size(expected)?;
        let folder = self.open_inventory()?.folder.clone();
        let (file, held) = (folder.new_file("object-")?, self.0.quota.reservation());
        Ok(Writer { objects: self.clone(), folder, file, hasher: Box::default(), held })
    }

    /// Durably stores the bytes of each item, or those that it refers to. An object that already
    /// exists is written again only if it is damaged.
    pub fn put(&self, items: &[Item]) -> Result<Vec<Arc<Handle>>, ObjectError> {
        let folder = self.open_inventory()?.folder.clone();
        let (mut ids, mut seen, mut staged) = (Vec::new(), HashSet::new(), Vec::new());
        let (mut held, mut added) = (self.0.quota.reservation(), 0);
        for item in items {
            let (id, loaded) = match item.reference().filter(|it| it.is_whole()) {
                Some(reference) => (reference.object.id(), None),
                None => load(item).map(|item| (item.id(), Some(item)))?,
            };
            ids.push(id);
            if !seen.insert(id) {
                continue;
            }
            match self.find(id, None) {
                Ok(handle) if handle.check().is_ok() => {
                    staged.push(Staged::Present(handle));
                    continue;
                }
                Err(_) => added += charge(item.size()),
                Ok(_) => {}
            }
            self.0.quota.admit(added)?;
            let size = held.bytes() + item.size();
            self.0.quota.reserve(&mut held, size)?;
            let (item, mut file) =
                (loaded.map_or_else(|| load(item), Ok)?, folder.new_file("object-")?);
            file.as_file_mut().write_all(item.data()).map_err(at(&folder.incoming))?;
            // The bytes are copied, since they may be a slice of a much larger buffer.
            let bytes = (item.size() <= SMALL).then(|| Bytes::copy_from_slice(item.data()));
            staged.push(Staged::Written {
                id,
                size: item.size(),
                path: file.into_temp_path(),
                bytes,
            });
        }
        let handles = self.publish(&folder, staged, false)?;
        Ok(ids.iter().filter_map(|id| handles.get(id).cloned()).collect())
    }

    /// Renames the staged files into place, and adds their rows to the index.
    fn publish(
        &self,
        folder: &Folder,
        staged: Vec<Staged>,
        pin: bool,
    ) -> Result<HashMap<ObjectId, Arc<Handle>>, ObjectError> {
        let files = staged.iter().filter_map(|staged| match staged {
            Staged::Written { id, path, .. } => Some((*id, &**path)),
            Staged::Present(_) => None,
        });
        let mut uploads = match &folder.replicated {
            Some(replicated) => Some(replicated.upload(files)?),
            None => folder
                .sync_files(&files.map(|(_, path)| path).collect::<Vec<_>>())
                .map(|()| None)?,
        };

        let (mut inventory, used) = (self.open_inventory()?, now());
        let (mut rows, mut added) = (Vec::new(), 0);
        for staged in &staged {
            let (id, size) = match staged {
                Staged::Present(handle) => (handle.id(), handle.size()),
                Staged::Written { id, size, .. } => (*id, *size),
            };
            let old = inventory.index.get(id)?;
            added += if old.is_none() { charge(size) } else { 0 };
            let is_pinned = pin || old.is_some_and(|old| old.is_pinned);
            rows.push((id, Some(Row { size, used, is_pinned })));
        }
        self.0.quota.admit(added)?;

        let (mut written, mut present) = (HashMap::new(), Vec::new());
        inventory.change(&rows.iter().map(|&(id, _)| id).collect::<Vec<_>>(), |inventory| {
            for staged in staged {
                match staged {
                    Staged::Present(handle) => present.push(handle),
                    Staged::Written { id, path, bytes, .. } => {
                        let name = folder.path(id);
                        path.persist(&name).map_err(|failure| at(&name)(failure.error))?;
                        written.insert(id, (fs::metadata(&name).map_err(at(&name))?, bytes));
                    }
                }
            }
            if !written.is_empty() {
                folder.sync_names(&folder.objects)?;
            }
            // The blobs are kept from here on, because a commit that reports an error may still
            // have been applied.
            let blobs =
                uploads.as_mut().map(|it| std::mem::take(&mut it.blobs)).unwrap_or_default();
            inventory.commit(&rows, |id, Row { size, .. }| ObjectChange::Store {
                size,
                blob: blobs.get(&id).copied(),
                pin,
            })
        })?;
        let handles = rows.into_iter().filter_map(|(id, row)| {
            let handle = inventory.handle(id, row?, Some(used));
            folder
                .replicated
                .iter()
                .for_each(|replicated| replicated.keep(folder, id, handle.size()));
            written
                .remove(&id)
                .into_iter()
                .for_each(|(file, bytes)| handle.mark_verified(file, bytes));
            Some((id, Arc::new(handle)))
        });
        Ok(handles.collect())
    }
}

impl Writer {
    /// Appends `bytes`. After an error the writer must be dropped.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), ObjectError> {
        let size = self.held.bytes().saturating_add(bytes.len());
        self.objects.0.quota.reserve(&mut self.held, size)?;
        self.hasher.update(bytes);
        Ok(self.file.as_file_mut().write_all(bytes).map_err(at(&self.folder.incoming))?)
    }

    /// The id of the bytes so far.
    pub fn id(&self) -> ObjectId {
        ObjectId::from_bytes(self.hasher.finalize().into())
    }

    /// Durably stores the object, and pins it if `pin` is set.
    pub fn finish(self, pin: bool) -> Result<Arc<Handle>, ObjectError> {
        let (id, size) = (self.id(), self.held.bytes());
        let staged = match self.objects.find(id, None) {
            Ok(handle) if handle.verify().is_ok() => Staged::Present(handle),
            _ => Staged::Written { id, size, path: self.file.into_temp_path(), bytes: None },
        };
        let mut handles = self.objects.publish(&self.folder, vec![staged], pin)?;
        handles.remove(&id).ok_or(ObjectError::Unknown(id))
    }
}

fn load(item: &Item) -> Result<Item, ObjectError> {
    match item.reference() {
        Some(reference) => Ok(reference.object.load(reference.range.clone())?),
        None => Ok(item.clone()),
    }
}
