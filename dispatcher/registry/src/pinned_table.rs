//! An in-memory table of the pinned versions that durable runs and other workers' calls are using.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use dandelion_data::{Bytes, Code, Error};
use dandelion_store::state::State;
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::entry::Entry;
use crate::pinned::PinnedVersion;
use crate::registry::Registry;

/// The pinned versions in use, by hash. Holding a version keeps its files from being swept.
pub struct Versions {
    table: Mutex<Table>,
    state: State,
    registry: Arc<Registry>,
}

#[derive(Default)]
struct Table {
    by_hash: HashMap<[u8; 32], Arc<PinnedVersion>>,
    /// The catalog that `by_name` is for.
    catalog: Weak<Catalog>,
    /// The version that each name was last pinned to.
    by_name: HashMap<String, [u8; 32]>,
}

impl Versions {
    /// Loads the version of every run that `state` has.
    pub fn open(state: State, registry: Arc<Registry>) -> Result<Arc<Self>, Error> {
        let versions = Self { table: Mutex::default(), state, registry };
        for hash in versions.state.read_local(|view| view.pinned_versions())? {
            versions.get(&hash)?;
        }
        Ok(Arc::new(versions))
    }

    /// Pins `entry` and all that it calls, for a run that is about to start.
    pub fn pin(
        &self,
        catalog: &Arc<Catalog>,
        entry: &Arc<Entry>,
    ) -> Result<Arc<PinnedVersion>, Error> {
        let table = &mut *self.table.lock();
        if table.catalog.as_ptr() != Arc::as_ptr(catalog) {
            table.catalog = Arc::downgrade(catalog);
            table.by_name.clear();
        }
        if let Some(version) = table.by_name.get(&entry.name).and_then(|it| table.by_hash.get(it)) {
            return Ok(version.clone());
        }
        let version = PinnedVersion::of(catalog, entry)?;
        table.by_name.insert(entry.name.clone(), version.hash);
        Ok(table.by_hash.entry(version.hash).or_insert_with(|| version.into()).clone())
    }

    /// The version with this hash, which is restored from the state if it is not loaded. This may
    /// block.
    pub fn get(&self, hash: &[u8; 32]) -> Result<Arc<PinnedVersion>, Error> {
        if let Some(version) = self.table.lock().by_hash.get(hash) {
            return Ok(version.clone());
        }
        let records = self.state.read_local(|view| view.pinned_version(hash))?;
        let records = records.ok_or_else(|| Error::new(Code::NotFound, "the run has expired"))?;
        let version = self.registry.restore(records)?;
        Ok(self.table.lock().by_hash.entry(*hash).or_insert(version.into()).clone())
    }

    /// Like [`Self::get`], but blocks no async thread.
    pub async fn find(self: &Arc<Self>, hash: [u8; 32]) -> Result<Arc<PinnedVersion>, Error> {
        let (is_held, versions) = (self.table.lock().by_hash.contains_key(&hash), self.clone());
        self.state.background().run_if(!is_held, move || versions.get(&hash)).await
    }

    /// The version with these `records`, which another worker has sent.
    pub async fn adopt(&self, records: Bytes) -> Result<Arc<PinnedVersion>, Error> {
        let hash = blake3::hash(&records).into();
        if let Some(version) = self.table.lock().by_hash.get::<[u8; 32]>(&hash) {
            return Ok(version.clone());
        }
        let registry = self.registry.clone();
        let version = self.state.background().run(move || registry.restore(records)).await?;
        Ok(self.table.lock().by_hash.entry(hash).or_insert(version.into()).clone())
    }

    /// Loads the version of every run, including those that other workers have started. This
    /// blocks.
    pub fn load_all(&self) -> Result<(), Error> {
        let hashes =
            futures_lite::future::block_on(self.state.read(|view| view.pinned_versions()))?;
        hashes.iter().try_for_each(|hash| self.get(hash).map(drop))
    }

    /// Drops the versions that no run uses any more, and sweeps their files. This blocks.
    pub fn release(&self) {
        let is_kept =
            |hash: &_| self.state.read_local(|view| view.pinned_version(hash)) != Ok(None);
        // A version with other holders may belong to a run that has not reached the disk yet.
        let is_unused = |hash: &_, version: &mut Arc<PinnedVersion>| {
            Arc::strong_count(version) == 1 && !is_kept(hash)
        };
        let released = self.table.lock().by_hash.extract_if(is_unused).count();
        // In a cluster, other workers' registrations also leave files unused.
        if released > 0 || self.state.replication().is_some() {
            self.registry.sweep();
        }
    }
}
