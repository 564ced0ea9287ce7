//! The registry of a cluster. Its records are in the replicated state, and its code is stored as
//! objects, of which every worker keeps a local copy.
//!
//! Changes use optimistic concurrency: each is committed only if the registry's version is still
//! the one that it was staged against.

use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::Code as Binary;
use dandelion_data::{Bytes, Code, Error, Item, Object, ObjectId};
use dandelion_store::CodeFiles;
use dandelion_store::objects::{Handle, ObjectError, Objects};
use dandelion_store::state::{Effect, State, StateError};
use futures_lite::future::block_on;

use super::{Registry, Writer, sizes};
use crate::change::{Change, Registered};
use crate::code::OnDisk;
use crate::history::Finder;
use crate::implementation::Description;
use crate::pinned::for_each_file;
use crate::routes::Storage;

/// How often a change is tried while other workers' changes keep coming first.
const MAX_TRIES: usize = 20;

pub(super) struct Replicated {
    pub state: State,
    pub objects: Objects,
}

impl Replicated {
    /// Copies the object with this hash to `files`, unless it is there. The caller must hold the file's
    /// handle, which also caches the result of the check, so that each file is hashed once.
    fn fetch(&self, files: &mut CodeFiles, hash: Hash) -> Result<Option<Arc<Handle>>, Error> {
        let object = match self.objects.get(ObjectId::from_bytes(hash.into())) {
            // Only what needs this file has to fail, and not the whole registry.
            Err(ObjectError::Unknown(id)) => {
                tracing::error!("the code {id} has been deleted from the cluster; deploy it again");
                return Ok(None);
            }
            object => object?,
        };
        if files.get(hash).open().is_err() {
            files.put(hash, object.load(0..usize::MAX)?.data()).map_err(Error::from)?;
        }
        Ok(Some(object))
    }
}

/// A data folder's files. In a cluster, missing or damaged ones are fetched first.
pub(super) struct Files<'a>(pub &'a Registry, pub &'a mut CodeFiles);

impl Finder for Files<'_> {
    fn code(&mut self, description: &Description) -> Result<Arc<dyn Binary>, Error> {
        let Self(registry, files) = self;
        let mut code = OnDisk::find(files, &registry.backends.blobs, description);
        let Some(replicated) = &registry.replicated else { return Ok(Arc::new(code)) };
        for hash in description.stack().map(|it| it.0).chain([description.hash]) {
            code.objects.extend(replicated.fetch(files, hash)?);
        }
        Ok(Arc::new(code))
    }

    fn folder(&mut self, hash: Hash) -> Result<Storage, Error> {
        let Self(registry, files) = self;
        let file = files.get(hash);
        let object = registry.replicated.as_ref().map(|it| it.fetch(files, hash)).transpose()?;
        Ok(Storage::Disk { file, _object: object.flatten() })
    }
}

impl Registry {
    /// Catches up with the registrations that have been replicated to this worker. This blocks.
    pub fn refresh(&self) -> Result<(), Error> {
        self.replicated
            .as_ref()
            .map_or(Ok(()), |replicated| self.refresh_with(&mut self.writer.lock(), replicated))
    }

    fn refresh_with(&self, writer: &mut Writer, replicated: &Replicated) -> Result<(), Error> {
        let update = replicated.state.read_local(|view| match view.registry_version()? {
            version if version == writer.version => Ok(None),
            version => Ok(Some((version, view.records()?))),
        })?;
        let Some((version, records)) = update else { return Ok(()) };
        self.load(writer, records).map(|()| writer.version = version)
    }

    pub(super) fn apply_in_cluster(
        &self,
        change: &Change<'_>,
        replicated: &Replicated,
    ) -> Result<Registered, Error> {
        let writer = &mut *self.writer.lock();
        for _ in 0..MAX_TRIES {
            block_on(replicated.state.catch_up())?;
            self.refresh_with(writer, replicated)?;
            let staged = change.clone().stage(
                &self.catalog(),
                &self.backends,
                writer.store.as_mut(),
                self.space.quota(),
            )?;
            let old = self.catalog();
            let [before, after] = sizes(&old, &staged);
            // This only checks the quota. The refresh after the commit recomputes the usage.
            writer.usage.replace_within(&before, &after, &self.space)?;
            writer.usage.replace(&after, &before);
            let (new, mut held) =
                (staged.touched.iter().filter_map(|name| staged.catalog.get(name)), Vec::new());
            for_each_file(new.map(|it| &**it), |file| {
                held.extend(replicated.objects.put(&[Item::new(file.clone())])?);
                Ok(())
            })?;
            for folder in staged.site_in(&staged.catalog).iter().flat_map(|site| &site.folders) {
                held.extend(replicated.objects.put(&[Item::new(folder.read()?)])?);
            }
            let records = staged.records().into_iter();
            let records = records.map(|(name, record)| (name, record.map(Bytes::from))).collect();
            match block_on(
                replicated.state.change(Effect::Register { version: writer.version, records }),
            ) {
                Err(StateError::Stale) => {}
                Err(error) => return Err(error.into()),
                Ok(_) => return self.refresh_with(writer, replicated).map(|()| staged.registered),
            }
        }
        Err(Error::new(
            Code::Overloaded,
            "other workers keep changing the registry; try again shortly",
        ))
    }
}
