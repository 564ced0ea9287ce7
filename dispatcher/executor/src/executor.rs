//! What all the runs of one tenant share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_buffers::Buffers;
use dandelion_data::{Budget, Error};
use dandelion_io_functions::IoFunction;
use dandelion_registry::{Backends, Change, Registered, Registry, Versions};
use dandelion_run::Ticket;
use dandelion_scheduler::Scheduler;
use dandelion_store::objects::Objects;
use dandelion_store::state::{Replication, State};
use dandelion_store::{Space, Store};
use futures_lite::future::block_on;

use crate::cache::Cache;
use crate::logs::Logs;
use crate::peers::Peers;
use crate::references::References;
use crate::trace::{Counts, Tracer};
use crate::usage::{Meters, Usage};

/// Small objects are kept in memory, in up to this fraction of the size of the data budget.
const OBJECT_CACHE_DIVISOR: usize = 16;

/// One tenant's names, data, budgets and share of the cores.
pub struct Executor {
    // Fields are dropped in this order. The cache, the logs and the state write to the data folder as they are
    // dropped, so they come before the registry, which holds the folder's lock. `versions` shares the
    // state, so it does too.
    pub(crate) cache: Cache,
    /// Counts its runs, and keeps the recent traces and the logs.
    pub tracer: Tracer,
    pub(crate) meters: Meters,
    /// Log books, JSON objects, queues, and the logs of durable runs.
    pub state: State,
    /// The code of durable runs, and of calls from other workers.
    pub versions: Arc<Versions>,
    /// Set in a cluster.
    pub peers: Option<Arc<dyn Peers>>,
    /// The object store.
    pub objects: Objects,
    /// The registered names.
    pub registry: Arc<Registry>,
    /// The object ids that runs in flight have been given.
    pub references: References,
    /// The tenant's share of the cores.
    pub scheduler: Scheduler<Ticket>,
    /// The bytes that the items of its runs may take.
    pub budget: Budget,
    /// Where large items are kept.
    pub buffers: Arc<Buffers>,
    /// How many runs may be under way. It counts runs, not bytes.
    pub runs: Budget,
    /// Into how many calls `anyEach` and `anyKeyed` split their sets at most.
    pub max_shards: usize,
    /// Held during a search of the logs.
    pub(crate) searches: Arc<futures_util::lock::Mutex<()>>,
    /// Its data folder.
    pub folder: Option<PathBuf>,
}

/// What an [`Executor`] is made from.
pub struct Settings {
    /// The data folder, opened. Without one, nothing outlasts the executor.
    pub store: Option<(PathBuf, Store)>,
    /// In a cluster: the replicated log and blobs, and the other workers.
    pub cluster: Option<(Arc<dyn Replication>, Arc<dyn Peers>)>,
    /// Where its functions can run.
    pub backends: Backends,
    /// Its I/O functions, beside the built-in ones.
    pub io_functions: Vec<Arc<dyn IoFunction>>,
    /// Its share of the cores.
    pub scheduler: Scheduler<Ticket>,
    /// How many runs may be under way.
    pub runs: Budget,
    /// The most bytes that it may store.
    pub stored: Option<usize>,
    /// The most bytes of cached results.
    pub cache_budget: usize,
    /// The most bytes of logs.
    pub log_budget: usize,
    /// See [`Executor::max_shards`].
    pub max_shards: usize,
}

impl Executor {
    /// Opens the state, the objects and the registry.
    pub fn open(settings: Settings) -> Result<Arc<Self>, Error> {
        let Settings { backends, io_functions, scheduler, runs, max_shards, .. } = settings;
        let ((folder, store), (replication, peers)) =
            (settings.store.unzip(), settings.cluster.unzip());
        let (buffers, space) = (backends.buffers.clone(), Arc::new(Space::new(settings.stored)));
        let state = match replication.clone().zip(folder.as_deref()) {
            None => State::open(folder.as_deref(), space.clone())?,
            Some((replication, folder)) => State::join(folder, space.clone(), replication)?,
        };
        let in_memory = buffers.memory().limit() / OBJECT_CACHE_DIVISOR;
        let objects =
            Objects::open_with_state(&state, folder.as_deref(), space.clone(), in_memory)?;
        let registry = Registry::open(store, backends, io_functions, space, (&state, &objects));
        let registry = Arc::new(registry?);
        let versions = Versions::open(state.clone(), registry.clone())?;
        // The sweep must wait until `versions` holds the code that stored runs need.
        registry.sweep();
        let worker = replication.as_ref().map_or(0, |it| it.worker());
        Ok(Arc::new(Self {
            cache: Cache::new(
                folder.as_deref(),
                settings.cache_budget,
                buffers.clone(),
                replication,
            ),
            state,
            versions,
            peers,
            registry,
            objects,
            references: References::default(),
            scheduler,
            budget: buffers.memory().clone(),
            buffers,
            runs,
            max_shards,
            meters: Meters::open(folder.as_deref()),
            tracer: Tracer::new(Logs::open(folder.as_deref(), settings.log_budget, worker)),
            searches: Arc::default(),
            folder,
        }))
    }

    /// Changes the registry. In a cluster, no worker serves the earlier version once this returns. This blocks.
    pub fn register(&self, change: Change<'_>) -> Result<Registered, Error> {
        let registered = self.registry.apply(change)?;
        block_on(self.publish_change()).map(|()| registered)
    }

    /// Completes once this worker knows of every deployment, removal and cancellation that has been answered.
    /// That is at once, unless it is in a cluster and has been out of touch. Await it before a name or an
    /// object is looked up for a client.
    pub async fn be_current(&self) -> Result<(), Error> {
        match &self.peers {
            Some(peers) if !peers.is_current() => peers.catch_up().await,
            _ => Ok(()),
        }
    }

    /// Completes once no other worker can serve what it had before this worker's latest change.
    pub async fn publish_change(&self) -> Result<(), Error> {
        let Some(peers) = &self.peers else { return Ok(()) };
        peers.publish_change().await
    }

    /// The most bytes of cached results.
    pub fn cache_budget(&self) -> usize {
        self.cache.limit
    }

    /// What the tenant has used, in this process and in earlier ones.
    pub fn usage(&self) -> Usage {
        self.meters.with_earlier(self.usage_since_start())
    }

    /// What it has used in this process.
    pub fn usage_since_start(&self) -> Usage {
        let Meters { runs, bytes_in, bytes_out, .. } = &self.meters;
        Usage {
            runs: runs.load(Relaxed),
            engine_time: self.scheduler.engine_time(),
            bytes_in: bytes_in.total(),
            bytes_out: bytes_out.total(),
            stored: self.registry.space.used(),
        }
    }

    /// Whether [`Self::save_usage`] has anything to write.
    pub fn has_unsaved_usage(&self) -> bool {
        self.meters.is_unsaved(&self.usage())
    }

    /// Writes the usage to the data folder. This blocks.
    pub fn save_usage(&self) {
        self.meters.save(&self.usage());
    }

    /// The counts of its runs, in all and by name.
    pub fn counts(&self) -> Counts {
        self.tracer.counts(self.runs.used())
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.save_usage();
    }
}
