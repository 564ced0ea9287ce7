//! Holds the current catalog, and commits changes to it: one writer at a time, with readers that
//! never wait for a commit.

mod replicated;
mod restore;
mod uploads;

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{Backend, Code};
use dandelion_data::Error;
use dandelion_io_functions::{IoFunction, with_built_in};
use dandelion_store::objects::Objects;
use dandelion_store::state::State;
use dandelion_store::{Space, Store};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::catalog::Catalog;
use crate::change::{Change, Registered, Staged};
use crate::entry::Entry;
use crate::placement::Backends;
use crate::quota::{EntrySize, Usage};
use crate::record;
use crate::secrets::Secrets;
use replicated::Replicated;
pub use uploads::Upload;
use uploads::{Inbox, Waiting};

/// One tenant's current catalog, and the storage behind it.
pub struct Registry {
    catalog: ArcSwap<Catalog>,
    /// Locked for the whole of a change.
    writer: Mutex<Writer>,
    /// The tenant's quota and usage, which can be read without waiting for a change.
    pub space: Arc<Space>,
    backends: Backends,
    io: Vec<Arc<Entry>>,
    /// Notified when a new catalog is published, so that the triggers can be read again.
    pub changed: Notify,
    replicated: Option<Replicated>,
    inbox: Inbox,
}

/// The state that only a change needs.
struct Writer {
    store: Option<Store>,
    usage: Usage,
    waiting: Waiting,
    /// Code that is no longer registered, and that a run may still need.
    retired: Vec<Weak<dyn Code>>,
    /// In a cluster, the version of the replicated registry that the catalog reflects.
    version: u64,
}

impl Registry {
    /// Restores the registry from `store`, or from `state` if that is replicated. The built-in I/O
    /// functions are added to `io`.
    pub fn open(
        mut store: Option<Store>,
        backends: Backends,
        io: Vec<Arc<dyn IoFunction>>,
        space: Arc<Space>,
        (state, objects): (&State, &Objects),
    ) -> Result<Self, Error> {
        let snapshots = store.as_ref().map(|store| store.snapshots.clone());
        snapshots.iter().zip(space.quota()).for_each(|(files, quota)| files.limit_to(quota));
        let backends = Backends { secrets: Secrets::of(&io), snapshots, ..backends };
        let io: Vec<_> =
            with_built_in(io, objects).into_iter().map(Entry::of_io).map(Arc::new).collect();
        let (catalog, usage) = (Catalog::with_io(&io)?, Usage::default());
        let records =
            store.as_mut().map(|store| store.records.all()).transpose().map_err(Error::from)?;
        let (inbox, waiting) = (Inbox::new(store.as_ref(), space.quota()), Waiting::new());
        let writer = Mutex::new(Writer { store, usage, waiting, retired: Vec::new(), version: 0 });
        let (catalog, changed) = (ArcSwap::from_pointee(catalog), Notify::new());
        let replicated = state
            .replication()
            .map(|_| Replicated { state: state.clone(), objects: objects.clone() });
        let registry = Self { catalog, writer, space, backends, io, changed, replicated, inbox };
        if let Some(records) = records {
            registry.load(&mut registry.writer.lock(), records)?;
        }
        registry.refresh().map(|()| registry)
    }

    /// Removes the code files that nothing holds.
    pub fn sweep(&self) {
        self.writer.lock().store.iter_mut().for_each(Store::sweep);
    }

    /// Its data folder, if it has one. Nothing is registered or swept while this is held.
    pub fn store(&self) -> Option<MappedMutexGuard<'_, Store>> {
        MutexGuard::try_map(self.writer.lock(), |writer| writer.store.as_mut()).ok()
    }

    /// The same backends with a new pool, so that no other tenant's engines can read its images.
    pub fn backends_for_tenant(&self, max_memory: usize, buffers: Arc<Buffers>) -> Backends {
        Backends {
            pool: Arc::default(),
            blobs: Arc::default(),
            buffers,
            max_memory,
            ..self.backends.clone()
        }
    }

    /// The current catalog.
    #[inline]
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// Whether any of its tenant's secrets can be filled into an outgoing request.
    pub fn can_send_secrets(&self) -> bool {
        self.backends.secrets.can_be_sent()
    }

    /// What `function` has printed, without the values of the secrets that it is given.
    pub fn conceal_secrets<'a>(&self, function: &str, text: &'a str) -> Cow<'a, str> {
        self.backends.secrets.conceal(function, text)
    }

    /// The backends that work here, fastest first.
    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        &self.backends.working
    }

    /// Validates a change, makes it durable, and publishes the new catalog. This blocks.
    pub fn apply(&self, change: Change<'_>) -> Result<Registered, Error> {
        let registered = self.commit(change);
        self.release_uploads();
        registered
    }

    fn commit(&self, change: Change<'_>) -> Result<Registered, Error> {
        if let Some(replicated) = &self.replicated {
            let registered = self.apply_in_cluster(&change, replicated);
            self.sweep();
            return registered;
        }
        let Writer { store, usage, retired, .. } = &mut *self.writer.lock();
        let sweep = |store: &mut Option<Store>| store.iter_mut().for_each(Store::sweep);
        let old = self.catalog();
        let staged = change.stage(&old, &self.backends, store.as_mut(), self.space.quota());
        let staged = staged.inspect_err(|_| sweep(store))?;

        let (names, records): (Vec<_>, Vec<_>) = staged.records().into_iter().unzip();
        let records: Vec<_> = names.iter().map(String::as_str).zip(records).collect();
        let replaced = || staged.touched.iter().filter_map(|name| old.get(name)).map(|it| &**it);
        let [before, after] = sizes(&old, &staged);
        if let Err(error) = usage.replace_within(&before, &after, &self.space) {
            drop(staged);
            sweep(store);
            return Err(error);
        }
        if let Some(Err(error)) = store.as_mut().map(|store| store.records.commit(&records)) {
            usage.replace(&after, &before);
            drop(staged);
            sweep(store);
            return Err(Error::from(error));
        }
        for entry in replaced() {
            let kept = || staged.catalog.get(&entry.name).into_iter().flat_map(|new| code_of(new));
            let gone = code_of(entry).filter(|old| !kept().any(|new| Arc::ptr_eq(old, new)));
            retired.extend(gone.map(Arc::downgrade));
        }
        let had_files = staged.site_in(&old).is_some_and(|site| !site.folders.is_empty());
        let had_files = had_files || staged.versions.iter().any(|(_, record)| record.is_none());
        self.publish(staged.catalog, usage);
        drop(old);

        // A sweep scans every file, so it runs only when there may be one to remove.
        if retired.extract_if(.., |code| code.strong_count() == 0).count() > 0 || had_files {
            sweep(store);
        }
        Ok(staged.registered)
    }

    fn publish(&self, catalog: Catalog, usage: &Usage) {
        self.space.registered.store(usage.bytes(), Relaxed);
        self.catalog.store(Arc::new(catalog));
        self.changed.notify_one();
    }
}

fn code_of(entry: &Entry) -> impl Iterator<Item = &Arc<dyn Code>> {
    entry.function().into_iter().flat_map(|it| &it.implementations).map(|each| &each.code)
}

fn entry_size(entry: &Entry) -> Option<EntrySize> {
    Some(EntrySize::of(entry, &record::encode(entry)?))
}

/// The storage that a change frees in the `old` catalog, and that it takes.
fn sizes(old: &Catalog, staged: &Staged) -> [Vec<EntrySize>; 2] {
    [old, &staged.catalog].map(|catalog| {
        let entries = staged.touched.iter().filter_map(|name| entry_size(catalog.get(name)?));
        entries.chain(staged.site_in(catalog).map(EntrySize::of_site)).collect()
    })
}

fn usage_of(catalog: &Catalog) -> Usage {
    let sites = catalog.sites().values().map(|site| EntrySize::of_site(site));
    let mut usage = Usage::default();
    usage.replace(&[], &catalog.entries().filter_map(entry_size).chain(sites).collect::<Vec<_>>());
    usage
}
