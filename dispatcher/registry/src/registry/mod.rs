//! The current catalog, and the commit of a change to it.

mod replicated;
mod restore;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{Backend, Code};
use dandelion_data::Error;
use dandelion_io_functions::{IoFunction, with_built_in};
use dandelion_store::objects::Objects;
use dandelion_store::state::State;
use dandelion_store::{Space, Store};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use tokio::sync::Notify;

use crate::catalog::Catalog;
use crate::change::{Change, Registered};
use crate::entry::Entry;
use crate::ledger::{Footprint, Ledger};
use crate::placement::Backends;
use crate::{code, record, secrets};
use replicated::Replicated;

pub struct Registry {
    catalog: RwLock<Arc<Catalog>>,
    /// Held for the whole of a change.
    books: Mutex<Books>,
    /// Has the ledger's total, to be read without waiting for a change, and the quota.
    pub space: Arc<Space>,
    backends: Backends,
    io: Vec<Arc<Entry>>,
    /// For the triggers.
    pub changed: Notify,
    replicated: Option<Replicated>,
}

/// What only a change needs.
struct Books {
    store: Option<Store>,
    ledger: Ledger,
    /// Code that is no longer registered, and that a run may still need.
    retired: Vec<Weak<dyn Code>>,
    /// In a cluster: that of the registry which the catalog shows.
    version: u64,
}

impl Registry {
    /// What `store` has; or the cluster, if `state` is a cluster's.
    pub fn open(
        mut store: Option<Store>,
        backends: Backends,
        io: Vec<Arc<dyn IoFunction>>,
        space: Arc<Space>,
        (state, objects): (&State, &Objects),
    ) -> Result<Self, Error> {
        let backends = Backends { secrets: secrets::Secrets::of(&io), ..backends };
        let io: Vec<_> =
            with_built_in(io, objects).into_iter().map(Entry::of_io).map(Arc::new).collect();
        let mut catalog = Catalog::with_io(&io)?;
        if let Some(Store { records, code, .. }) = &mut store {
            let records = records.all().map_err(Error::from)?;
            let find = |description: &_| Ok(Arc::new(code::OnDisk::find(code, description)) as _);
            record::restore(&records, record::Source::Registry, find, &backends, &mut catalog)?;
        }
        let mut ledger = Ledger::default();
        ledger.replace(&[], &catalog.entries().filter_map(footprint).collect::<Vec<_>>());
        space.registered.store(ledger.bytes(), Relaxed);
        let books = Mutex::new(Books { store, ledger, retired: Vec::new(), version: 0 });
        let (catalog, changed) = (RwLock::new(Arc::new(catalog)), Notify::new());
        let replicated = state
            .replication()
            .map(|_| Replicated { state: state.clone(), objects: objects.clone() });
        let registry = Self { catalog, books, space, backends, io, changed, replicated };
        registry.refresh().map(|()| registry)
    }

    /// Removes the files of code that nothing holds.
    pub fn sweep(&self) {
        self.books.lock().store.iter_mut().for_each(Store::sweep);
    }

    /// Its data folder, if it has one. Nothing is registered or swept while this is held.
    pub fn store(&self) -> Option<MappedMutexGuard<'_, Store>> {
        MutexGuard::try_map(self.books.lock(), |books| books.store.as_mut()).ok()
    }

    /// The same backends, with images that no other tenant's engines can read.
    pub fn backends_for_tenant(&self, most_memory: usize, buffers: Arc<Buffers>) -> Backends {
        Backends { pool: Arc::default(), buffers, most_memory, ..self.backends.clone() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        &self.backends.working
    }

    pub fn apply(&self, change: Change<'_>) -> Result<Registered, Error> {
        if let Some(replicated) = &self.replicated {
            let registered = self.apply_in_cluster(&change, replicated);
            self.sweep();
            return registered;
        }
        let Books { store, ledger, retired, .. } = &mut *self.books.lock();
        let sweep = |store: &mut Option<Store>| store.iter_mut().for_each(Store::sweep);
        let old = self.catalog();
        let next = change.apply_to(&old, &self.backends, store.as_mut());
        let next = next.inspect_err(|_| sweep(store))?;

        let record = |name| next.catalog.get(name).and_then(|entry| record::encode(entry));
        let records: Vec<_> = next.touched.iter().map(|name| (&**name, record(name))).collect();
        let replaced = || next.touched.iter().filter_map(|name| old.get(name)).map(|it| &**it);
        let before: Vec<_> = replaced().filter_map(footprint).collect();
        let after: Vec<_> = (records.iter())
            .filter_map(|(name, it)| Some(Footprint::of(next.catalog.get(name)?, it.as_ref()?)))
            .collect();
        if let Err(error) = ledger.replace_within(&before, &after, &self.space) {
            drop(next);
            sweep(store);
            return Err(error);
        }
        if let Some(Err(error)) = store.as_mut().map(|store| store.records.commit(&records)) {
            ledger.replace(&after, &before);
            drop(next);
            sweep(store);
            return Err(Error::from(error));
        }
        for entry in replaced() {
            let kept = || next.catalog.get(&entry.name).into_iter().flat_map(|new| code(new));
            let gone = code(entry).filter(|old| !kept().any(|new| Arc::ptr_eq(old, new)));
            retired.extend(gone.map(Arc::downgrade));
        }
        self.publish(next.catalog, ledger);
        drop(old);

        // A sweep looks at every file, so it waits until there may be one to remove.
        if retired.extract_if(.., |code| code.strong_count() == 0).count() > 0 {
            sweep(store);
        }
        Ok(next.registered)
    }

    fn publish(&self, catalog: Catalog, ledger: &Ledger) {
        self.space.registered.store(ledger.bytes(), Relaxed);
        *self.catalog.write() = Arc::new(catalog);
        self.changed.notify_one();
    }
}

fn code(entry: &Entry) -> impl Iterator<Item = &Arc<dyn Code>> {
    entry.function().into_iter().flat_map(|it| &it.implementations).map(|each| &each.code)
}

fn footprint(entry: &Entry) -> Option<Footprint> {
    Some(Footprint::of(entry, &record::encode(entry)?))
}
