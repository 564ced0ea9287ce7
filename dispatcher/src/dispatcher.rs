//! The handle through which everything is registered and invoked.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Budget, Bytes, Set};
use dandelion_io_functions::IoFunction;
use dandelion_memory_domains::Buffers;
use dandelion_store::Space;
use dandelion_store::objects::Objects;
use dandelion_store::state::State;

use crate::cache::Cache;
use crate::durable::Durable;
use crate::objects::{CACHE_PART, Mentions};
use crate::registry::{Backends, Change, Kind, Registry};
use crate::remote::{Cluster, Remote, open_store};
use crate::scheduler::Scheduler;
use crate::state::Turnstiles;
use crate::tenant::Meters;
use crate::trace::Tracer;
use crate::{
    App, AppInfo, Builder, CompositionConfig, CompositionInfo, Error, FunctionConfig, FunctionInfo,
    Outcome, Target,
};

/// A registry of functions and compositions, and the engines that run them.
///
/// Clones share all of it. The engines stop when the last clone and [`Target`] is dropped.
///
/// Functions, compositions and I/O functions share one set of names. A change is checked whole and
/// is on disk before its method returns. Runs that have begun keep the versions that they began with.
#[derive(Clone)]
pub struct Dispatcher(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// Before the registry, as the state is, so that it has been written before the data folder is let go.
    pub cache: Cache,
    pub state: State,
    pub durable: Durable,
    pub turnstiles: Turnstiles,
    /// Set in a cluster.
    pub remote: Option<Remote>,
    pub registry: Registry,
    pub objects: Objects,
    pub mentions: Mentions,
    pub scheduler: Scheduler,
    pub budget: Budget,
    pub buffers: Arc<Buffers>,
    /// Counts runs, not bytes.
    pub runs: Budget,
    /// Into how many calls `anyEach` and `anyKeyed` split their sets at most.
    pub most_shards: usize,
    pub meters: Meters,
    pub tracer: Tracer,
    pub folder: Option<PathBuf>,
}

/// What a dispatcher is made of, be it the first or a tenant's.
pub(crate) struct Parts {
    pub folder: Option<PathBuf>,
    pub backends: Backends,
    pub io_functions: Vec<Arc<dyn IoFunction>>,
    pub scheduler: Scheduler,
    pub runs: Budget,
    pub stored: Option<usize>,
    pub cache_budget: usize,
    pub most_shards: usize,
    pub retention: Duration,
    /// The cluster, and the tenant's name in it.
    pub cluster: Option<(Arc<dyn Cluster>, Option<String>)>,
}

impl Parts {
    /// Opens the data folder.
    pub fn assemble(self) -> Result<Dispatcher, Error> {
        let Self { folder, scheduler, runs, most_shards, .. } = self;
        let buffers = self.backends.buffers.clone();
        let store =
            folder.as_deref().map(|it| open_store(it, self.cluster.is_some())).transpose()?;
        let space = Arc::new(Space::new(self.stored));
        let (state, remote) = match self.cluster.zip(folder.as_deref()) {
            None => (State::open(folder.as_deref(), space.clone())?, None),
            Some(((cluster, tenant), folder)) => {
                let (streams, peers) = cluster.tenant(tenant.as_deref())?;
                let remote = Remote::new(cluster, peers, streams.worker());
                (State::join(folder, space.clone(), streams)?, Some(remote))
            }
        };
        let objects = Objects::open_with_state(
            &state,
            folder.as_deref(),
            space.clone(),
            buffers.memory().limit() / CACHE_PART,
        );
        let objects = objects.map_err(Error::from)?;
        let registry =
            Registry::open(store, self.backends, self.io_functions, space, (&state, &objects))?;
        let durable = Durable::open(&state, &registry, self.retention)?;
        // Only now is all the code that is needed held.
        registry.sweep();
        let shared = Arc::new(Shared {
            cache: Cache::new(
                folder.as_deref(),
                self.cache_budget,
                buffers.clone(),
                state.replication().cloned(),
            ),
            remote,
            state,
            durable,
            turnstiles: Turnstiles::default(),
            registry,
            objects,
            mentions: Mentions::default(),
            scheduler,
            budget: buffers.memory().clone(),
            buffers,
            runs,
            most_shards,
            tracer: Tracer::default(),
            meters: Meters::default(),
            folder,
        });
        shared.remote.iter().for_each(|remote| remote.attach(&shared));
        Ok(Dispatcher(shared))
    }
}

/// What a registration did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registered {
    /// The name is new.
    Created,
    /// The name had an earlier version.
    Replaced,
}

impl Dispatcher {
    /// The default settings, to change and then [build](Builder::build).
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Runs a function or composition on the named input sets. Short for [`Self::target`] and
    /// [`Target::invoke`].
    pub async fn invoke<N: AsRef<str>>(
        &self,
        name: &str,
        inputs: impl IntoIterator<Item = (N, Set)>,
    ) -> Result<Outcome, Error> {
        self.target(name)?.invoke(inputs).await
    }

    /// What `name` is now, together with all that it calls.
    pub fn target(&self, name: &str) -> Result<Target, Error> {
        Target::new(self.clone(), name)
    }

    /// Registers or replaces a function, with all its implementations.
    pub fn put_function(
        &self,
        name: &str,
        binary: impl Into<Bytes>,
        config: FunctionConfig,
    ) -> Result<Registered, Error> {
        let mut parts = App::default();
        parts.add_function(name, binary, config);
        self.change(Change::Put(parts))
    }

    /// Gives a function a binary for another machine, or replaces the one for the same machine. Its
    /// settings and files stay. Calls go to the fastest backend that can hold one of its binaries.
    pub fn add_implementation(&self, name: &str, binary: impl Into<Bytes>) -> Result<(), Error> {
        self.change(Change::AddImplementation(name, binary.into())).map(drop)
    }

    /// Registers or replaces a composition. What it calls must exist, itself aside.
    pub fn put_composition(&self, name: &str, text: impl Into<Bytes>) -> Result<Registered, Error> {
        self.put_composition_with(name, text, CompositionConfig::default())
    }

    /// The same, with settings.
    pub fn put_composition_with(
        &self,
        name: &str,
        text: impl Into<Bytes>,
        config: CompositionConfig,
    ) -> Result<Registered, Error> {
        let mut parts = App::default();
        parts.add_composition_with(name, text, config);
        self.change(Change::Put(parts))
    }

    /// Registers or replaces an app. What its earlier version had, and this one has not, is removed.
    pub fn put_app(&self, name: &str, app: App) -> Result<Registered, Error> {
        self.change(Change::PutApp(name, app))
    }

    /// Removes a function that nothing calls.
    pub fn delete_function(&self, name: &str) -> Result<(), Error> {
        self.change(Change::Delete(Kind::Function, name)).map(drop)
    }

    /// Removes a composition that nothing else calls.
    pub fn delete_composition(&self, name: &str) -> Result<(), Error> {
        self.change(Change::Delete(Kind::Composition, name)).map(drop)
    }

    /// Removes all of an app, if nothing outside it calls into it.
    pub fn delete_app(&self, name: &str) -> Result<(), Error> {
        self.change(Change::DeleteApp(name)).map(drop)
    }

    /// In a cluster, no worker serves the earlier version once this returns.
    pub(crate) fn change(&self, change: Change<'_>) -> Result<Registered, Error> {
        let registered = self.0.registry.apply(change)?;
        futures_lite::future::block_on(self.spread_the_word()).map(|()| registered)
    }

    /// Describes a function.
    pub fn function(&self, name: &str) -> Result<FunctionInfo, Error> {
        self.0.registry.catalog().function(name)
    }

    /// Describes a composition.
    pub fn composition(&self, name: &str) -> Result<CompositionInfo, Error> {
        self.0.registry.catalog().composition(name)
    }

    /// Describes an app.
    pub fn app(&self, name: &str) -> Result<AppInfo, Error> {
        self.0.registry.catalog().app(name)
    }

    /// Describes every function, by name.
    pub fn functions(&self) -> Vec<FunctionInfo> {
        self.0.registry.catalog().functions()
    }

    /// Describes every composition, by name.
    pub fn compositions(&self) -> Vec<CompositionInfo> {
        self.0.registry.catalog().compositions()
    }

    /// Describes every app, by name.
    pub fn apps(&self) -> Vec<AppInfo> {
        self.0.registry.catalog().apps()
    }

    /// The names of the backends in use, fastest first.
    pub fn backends(&self) -> Vec<&'static str> {
        self.0.registry.backends().iter().map(|backend| backend.name()).collect()
    }

    /// The budget that runs keep their items in, for a server to keep requests and replies in too.
    pub fn data_budget(&self) -> &Budget {
        &self.0.budget
    }

    /// Where large items are kept.
    #[doc(hidden)]
    pub fn buffers(&self) -> &Arc<Buffers> {
        &self.0.buffers
    }
}
