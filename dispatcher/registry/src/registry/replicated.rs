//! The registry of a cluster. Its records are in the shared state, and its code is kept as objects, which
//! every worker holds and has a copy of.

use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::Code as Binary;
use dandelion_data::{Bytes, Code, Error, Item, Object, ObjectId};
use dandelion_store::CodeFiles;
use dandelion_store::objects::{ObjectError, Objects};
use dandelion_store::state::{Effect, State, StateError};
use futures_lite::future::block_on;

use super::{Books, Registry, footprint};
use crate::change::{Change, Registered};
use crate::code::OnDisk;
use crate::entry::Description;
use crate::ledger::Ledger;
use crate::pinned::each_file;
use crate::record;

/// How often a change is worked out again because another came first.
const MAX_TRIES: usize = 20;

pub(super) struct Replicated {
    pub state: State,
    pub objects: Objects,
}

impl Registry {
    /// The code with this description, which is fetched first if it is a cluster's and not here, or damaged.
    pub(super) fn find_code(
        &self,
        files: &mut CodeFiles,
        description: &Description,
    ) -> Result<Arc<dyn Binary>, Error> {
        let mut code = OnDisk::find(files, description);
        let Some(Replicated { objects, .. }) = &self.replicated else { return Ok(Arc::new(code)) };
        let hashes = description.archives.iter().map(|it| it.0).chain([description.hash]);
        for hash in hashes.collect::<Vec<Hash>>() {
            let object = match objects.get(ObjectId::from_bytes(hash.into())) {
                // Only its own calls need fail for that.
                Err(ObjectError::Unknown(id)) => {
                    tracing::error!(
                        "the code {id} has been deleted from the cluster; deploy it again"
                    );
                    continue;
                }
                object => object?,
            };
            // The handle that `code` holds remembers a check, so a file is hashed once.
            if files.get(hash).open().is_err() {
                files.put(hash, object.load(0..usize::MAX)?.data()).map_err(Error::from)?;
            }
            code.objects.push(object);
        }
        Ok(Arc::new(code))
    }

    /// Takes on what has been registered on any worker, as far as this one has heard. This blocks.
    pub fn refresh(&self) -> Result<(), Error> {
        self.replicated
            .as_ref()
            .map_or(Ok(()), |replicated| self.refresh_with(&mut self.books.lock(), replicated))
    }

    fn refresh_with(
        &self,
        books: &mut Books,
        Replicated { state, .. }: &Replicated,
    ) -> Result<(), Error> {
        let news = state.read_local(|view| match view.registry_version()? {
            version if version == books.version => Ok(None),
            version => Ok(Some((version, view.records()?))),
        })?;
        let Some(((version, records), store)) = news.zip(books.store.as_mut()) else {
            return Ok(());
        };
        let catalog = self.catalog_of(records, record::Source::Registry, |description| {
            self.find_code(&mut store.code, description)
        })?;
        books.ledger = Ledger::default();
        books.ledger.replace(&[], &catalog.entries().filter_map(footprint).collect::<Vec<_>>());
        books.version = version;
        self.publish(catalog, &books.ledger);
        Ok(())
    }

    pub(super) fn apply_in_cluster(
        &self,
        change: &Change<'_>,
        replicated: &Replicated,
    ) -> Result<Registered, Error> {
        let books = &mut *self.books.lock();
        for _ in 0..MAX_TRIES {
            block_on(replicated.state.catch_up())?;
            self.refresh_with(books, replicated)?;
            let next =
                change.clone().apply_to(&self.catalog(), &self.backends, books.store.as_mut())?;
            let old = self.catalog();
            let [before, after] = [&*old, &next.catalog].map(|catalog| {
                next.touched
                    .iter()
                    .filter_map(|name| footprint(catalog.get(name)?))
                    .collect::<Vec<_>>()
            });
            // Only to check the quota: the ledger is made anew from what the cluster then has.
            books.ledger.replace_within(&before, &after, &self.space)?;
            books.ledger.replace(&after, &before);
            let (new, mut held) =
                (next.touched.iter().filter_map(|name| next.catalog.get(name)), Vec::new());
            each_file(new.map(|it| &**it), |file| {
                held.extend(replicated.objects.put(&[Item::new(Bytes::copy_from_slice(file))])?);
                Ok(())
            })?;
            let record = |name: &String| {
                next.catalog.get(name).and_then(|entry| record::encode(entry)).map(Bytes::from)
            };
            let records = next.touched.iter().map(|name| (name.clone(), record(name))).collect();
            match block_on(
                replicated.state.change(Effect::Register { version: books.version, records }),
            ) {
                Err(StateError::Stale) => {}
                Err(error) => return Err(error.into()),
                Ok(_) => return self.refresh_with(books, replicated).map(|()| next.registered),
            }
        }
        Err(Error::new(
            Code::Overloaded,
            "other workers keep changing the registry; try again shortly",
        ))
    }
}
