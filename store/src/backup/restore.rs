//! Restores a backup into a data folder.
//!
//! The data folder may be a mount point, so the files are staged in a subfolder, and moved up once
//! the whole backup has been verified. No worker starts while the staging folder exists.

use std::fs::{self, File};
use std::io::Read;
use std::iter;
use std::path::Path;

use dandelion_data::ObjectId;

use super::{BackupError, Counts, Entry, Reader};
use crate::data_folder::Store;
use crate::error::{StoreError, at};
use crate::files::{Lock, make_folder, sync_folder};
use crate::layout::{LOCK, RESTORING, TENANTS};
use crate::objects::Import;
use crate::state::{State, StateError};

/// Restores a backup into `folder`, which must be empty or missing, and returns what it held. After
/// an error the folder has no data.
pub fn restore(from: impl Read, folder: &Path) -> Result<Vec<Counts>, BackupError> {
    let (mut reader, inner) = (Reader::new(from)?, folder.join(RESTORING));
    make_folder(folder)?;
    check_empty(folder)?;
    let _lock = Lock::take(File::create(folder.join(LOCK)), folder)?;
    // A worker may have started and stopped before the lock was taken.
    check_empty(folder)?;
    // An interrupted restore may have left its staging folder.
    let _ = fs::remove_dir_all(&inner);
    make_folder(&inner)?;
    if let Err(error) = fill(&mut reader, &inner) {
        let _ = (fs::remove_dir_all(&inner), fs::remove_file(folder.join(LOCK)));
        return Err(error);
    }
    let move_up = || {
        for entry in fs::read_dir(&inner)?.collect::<Result<Vec<_>, _>>()? {
            match entry.file_name() {
                name if name == LOCK => fs::remove_file(entry.path())?,
                name => fs::rename(entry.path(), folder.join(name))?,
            }
        }
        File::open(folder)?.sync_all()?;
        fs::remove_dir(&inner)
    };
    move_up().map_err(at(folder))?;
    sync_folder(folder)?;
    Ok(reader.counts)
}

fn check_empty(folder: &Path) -> Result<(), BackupError> {
    for entry in fs::read_dir(folder).map_err(at(folder))? {
        let name = entry.map_err(at(folder))?.file_name();
        if ![LOCK, RESTORING, "lost+found"].iter().any(|&allowed| name == allowed) {
            return Err(BackupError::NotEmpty(folder.into()));
        }
    }
    Ok(())
}

fn fill(reader: &mut Reader<impl Read>, folder: &Path) -> Result<(), BackupError> {
    let mut next = reader.next()?;
    while let Some(Entry::Tenant(name)) = next {
        let root = name.map_or(folder.into(), |name| folder.join(TENANTS).join(name));
        next = fill_tenant(reader, &root)?;
    }
    Ok(())
}

/// Restores one tenant, and returns the entry after its section.
fn fill_tenant(reader: &mut Reader<impl Read>, root: &Path) -> Result<Option<Entry>, BackupError> {
    let (mut store, mut records, mut objects) = (Store::open(root)?, Vec::new(), None);
    let mut next = loop {
        match reader.next()? {
            Some(Entry::Record(name, record)) => records.push((name, record)),
            Some(Entry::Code { hash, size }) => {
                let file = store.code.get(hash.into());
                reader.bytes((hash, size), |bytes| Ok(file.write(bytes)?))?;
            }
            Some(Entry::Object { hash, size, used, is_pinned }) => {
                let objects = match &mut objects {
                    Some(objects) => objects,
                    None => objects.insert(Import::new(root)?),
                };
                let id = ObjectId::from_bytes(hash);
                reader.bytes((hash, size), |bytes| {
                    Ok(objects.add(id, (used, is_pinned), bytes)?)
                })?;
            }
            other => break other,
        }
    };
    objects.map(Import::finish).transpose()?;
    let records: Vec<_> = records.iter().map(|(name, it)| (&**name, Some(it.to_vec()))).collect();
    store.records.commit(&records)?;

    if matches!(next, Some(Entry::State(..))) {
        let mut failure = None;
        let entries = iter::from_fn(|| {
            let Entry::State(key, value) = next.take_if(|it| matches!(it, Entry::State(..)))?
            else {
                return None;
            };
            match reader.next() {
                Ok(entry) => next = entry,
                Err(error) => {
                    return Some(Err(StateError::Broken(failure.insert(error).to_string())));
                }
            }
            Some(Ok((key, value)))
        });
        let created = State::create(root, entries);
        failure.map_or(Ok(()), Err)?;
        created.map_err(StoreError::from)?;
    }
    Ok(next)
}
