//! The code of the runs that are kept.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use dandelion_store::state::State;
use parking_lot::Mutex;

use crate::dispatcher::Shared;
use crate::io::disk::aside;
use crate::registry::{Catalog, Edition, Registry};
use crate::{Bytes, Code, Error, Target};

#[derive(Default)]
pub(crate) struct Editions(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    by_hash: HashMap<[u8; 32], Arc<Edition>>,
    /// The hashes for the names of one catalog.
    catalog: Weak<Catalog>,
    by_name: HashMap<String, [u8; 32]>,
}

impl Editions {
    pub fn open(state: &State, registry: &Registry) -> Result<Self, Error> {
        let mut shelf = Shelf::default();
        for hash in state.read_now(|view| view.pinned_versions())? {
            shelf.by_hash.insert(hash, restore(state, registry, &hash)?);
        }
        Ok(Self(Mutex::new(shelf)))
    }

    /// That of a run which is about to start.
    pub fn of(&self, target: &Target) -> Result<Arc<Edition>, Error> {
        let shelf = &mut *self.0.lock();
        if shelf.catalog.as_ptr() != Arc::as_ptr(&target.catalog) {
            shelf.catalog = Arc::downgrade(&target.catalog);
            shelf.by_name.clear();
        }
        if let Some(edition) = shelf.by_name.get(target.name()).and_then(|it| shelf.by_hash.get(it))
        {
            return Ok(edition.clone());
        }
        let edition = Edition::of(&target.catalog, &target.entry)?;
        shelf.by_name.insert(target.name().into(), edition.hash);
        Ok(shelf.by_hash.entry(edition.hash).or_insert_with(|| edition.into()).clone())
    }

    /// That of a run which is kept.
    pub fn get(&self, shared: &Shared, hash: &[u8; 32]) -> Result<Arc<Edition>, Error> {
        if let Some(edition) = self.0.lock().by_hash.get(hash) {
            return Ok(edition.clone());
        }
        let edition = restore(&shared.state, &shared.registry, hash)?;
        Ok(self.0.lock().by_hash.entry(*hash).or_insert(edition).clone())
    }

    /// The same, without blocking.
    pub async fn find(&self, shared: &Arc<Shared>, hash: [u8; 32]) -> Result<Arc<Edition>, Error> {
        let (is_here, shared) = (self.0.lock().by_hash.contains_key(&hash), shared.clone());
        aside(!is_here, move || shared.durable.editions.get(&shared, &hash)).await
    }

    /// The one with these `records`, which another worker has sent.
    pub async fn adopt(&self, shared: &Arc<Shared>, records: Bytes) -> Result<Arc<Edition>, Error> {
        let hash = blake3::hash(&records).into();
        if let Some(edition) = self.0.lock().by_hash.get::<[u8; 32]>(&hash) {
            return Ok(edition.clone());
        }
        let shared = shared.clone();
        let edition = aside(true, move || shared.registry.restore(records)).await?;
        Ok(self.0.lock().by_hash.entry(hash).or_insert(edition.into()).clone())
    }

    /// Takes hold of the code of runs that other workers have started too. This blocks.
    pub fn hold_all(&self, shared: &Shared) -> Result<(), Error> {
        let hashes =
            futures_lite::future::block_on(shared.state.read(|view| view.pinned_versions()))?;
        hashes.iter().try_for_each(|hash| self.get(shared, hash).map(drop))
    }

    /// Lets go of those that no run has any more, and of their files. This blocks.
    pub fn release(&self, shared: &Shared) {
        let is_kept =
            |hash: &_| shared.state.read_now(|view| view.pinned_version(hash)) != Ok(None);
        // One that is held may be that of a run on its way to the disk.
        let is_unused = |hash: &_, edition: &mut Arc<Edition>| {
            Arc::strong_count(edition) == 1 && !is_kept(hash)
        };
        // In a cluster, files also fall out of use through what other workers register.
        if self.0.lock().by_hash.extract_if(is_unused).count() > 0 || shared.remote.is_some() {
            shared.registry.sweep();
        }
    }
}

fn restore(state: &State, registry: &Registry, hash: &[u8; 32]) -> Result<Arc<Edition>, Error> {
    let records = state.read_now(|view| view.pinned_version(hash))?;
    let records = records.ok_or_else(|| Error::new(Code::NotFound, "the run has expired"))?;
    registry.restore(records).map(Arc::new)
}
