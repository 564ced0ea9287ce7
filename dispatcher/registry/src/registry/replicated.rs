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
use dandelion_store::objects::{ObjectError, Objects};
use dandelion_store::state::{Effect, State, StateError};
use futures_lite::future::block_on;

use super::{Registry, Writer, entry_size};
use crate::change::{Change, Registered};
use crate::code::OnDisk;
use crate::implementation::Description;
use crate::pinned::for_each_file;
use crate::quota::Usage;
use crate::record;

/// How often a change is tried while other workers' changes keep coming first.
const MAX_TRIES: usize = 20;

pub(super) struct Replicated {
    pub state: State,
    pub objects: Objects,
}

impl Registry {
    /// The code with this description. In a cluster, missing or damaged files are fetched first.
    pub(super) fn find_code(
        &self,
        files: &mut CodeFiles,
        description: &Description,
    ) -> Result<Arc<dyn Binary>, Error> {
        let mut code = OnDisk::find(files, &self.backends.blobs, description);
        let Some(Replicated { objects, .. }) = &self.replicated else { return Ok(Arc::new(code)) };
        let hashes = description.stack().map(|it| it.0).chain([description.hash]);
        for hash in hashes.collect::<Vec<Hash>>() {
            let object = match objects.get(ObjectId::from_bytes(hash.into())) {
                // Only this function's calls need to fail, and not the whole registry.
                Err(ObjectError::Unknown(id)) => {
                    tracing::error!(
                        "the code {id} has been deleted from the cluster; deploy it again"
                    );
                    continue;
                }
                object => object?,
            };
            // The handle in `code` caches the result of this check, so each file is hashed once.
            if files.get(hash).open().is_err() {
                files.put(hash, object.load(0..usize::MAX)?.data()).map_err(Error::from)?;
            }
            code.objects.push(object);
        }
        Ok(Arc::new(code))
    }

    /// Catches up with the registrations that have been replicated to this worker. This blocks.
    pub fn refresh(&self) -> Result<(), Error> {
        self.replicated
            .as_ref()
            .map_or(Ok(()), |replicated| self.refresh_with(&mut self.writer.lock(), replicated))
    }

    fn refresh_with(
        &self,
        writer: &mut Writer,
        Replicated { state, .. }: &Replicated,
    ) -> Result<(), Error> {
        let update = state.read_local(|view| match view.registry_version()? {
            version if version == writer.version => Ok(None),
            version => Ok(Some((version, view.records()?))),
        })?;
        let Some(((version, records), store)) = update.zip(writer.store.as_mut()) else {
            return Ok(());
        };
        let catalog = self.catalog_of(records, record::Origin::Registry, |description| {
            self.find_code(&mut store.code, description)
        })?;
        writer.usage = Usage::default();
        writer.usage.replace(&[], &catalog.entries().filter_map(entry_size).collect::<Vec<_>>());
        writer.version = version;
        self.publish(catalog, &writer.usage);
        Ok(())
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
            let staged =
                change.clone().stage(&self.catalog(), &self.backends, writer.store.as_mut())?;
            let old = self.catalog();
            let [before, after] = [&*old, &staged.catalog].map(|catalog| {
                staged
                    .touched
                    .iter()
                    .filter_map(|name| entry_size(catalog.get(name)?))
                    .collect::<Vec<_>>()
            });
            // This only checks the quota. The refresh after the commit recomputes the usage.
            writer.usage.replace_within(&before, &after, &self.space)?;
            writer.usage.replace(&after, &before);
            let (new, mut held) =
                (staged.touched.iter().filter_map(|name| staged.catalog.get(name)), Vec::new());
            for_each_file(new.map(|it| &**it), |file| {
                held.extend(replicated.objects.put(&[Item::new(file.clone())])?);
                Ok(())
            })?;
            let record = |name: &String| {
                staged.catalog.get(name).and_then(|entry| record::encode(entry)).map(Bytes::from)
            };
            let records = staged.touched.iter().map(|name| (name.clone(), record(name))).collect();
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
