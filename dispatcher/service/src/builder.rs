//! Puts a dispatcher together.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{
    BACKENDS, Unavailable, host, preferred_backends, probe, probe_when_needed,
};
use dandelion_data::limits::MAX_ENGINES;
use dandelion_data::{Budget, Code, Error};
use dandelion_executor::Settings;
use dandelion_io_functions::IoFunction;
use dandelion_registry::Backends;
use dandelion_scheduler::Scheduler;

use crate::cluster::Cluster;
use crate::dispatcher::Dispatcher;

/// The settings of a [`Dispatcher`]. Each has a default.
#[must_use]
pub struct Builder {
    backend: Option<String>,
    engines: usize,
    io_functions: Vec<Arc<dyn IoFunction>>,
    data_dir: Option<PathBuf>,
    code_budget: usize,
    data_budget: usize,
    spill_budget: usize,
    cache_budget: usize,
    log_budget: usize,
    max_runs: usize,
    max_wait: Duration,
    run_retention: Duration,
    time_slice: Option<Duration>,
    any_sharding: AnySharding,
    cluster: Option<Arc<dyn Cluster>>,
}

/// The settings that only the worker makes.
pub trait BuilderExt {
    /// Sets how far `anyEach` and `anyKeyed` split their sets.
    #[must_use]
    fn any_sharding(self, mode: AnySharding) -> Self;

    /// Makes it one of a cluster, with a data folder that is a cache of that.
    #[must_use]
    fn cluster(self, cluster: Arc<dyn Cluster>, folder: PathBuf) -> Self;
}

/// Into how many calls `anyEach` and `anyKeyed` split their sets at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AnySharding {
    /// One for each engine.
    #[default]
    Auto,
    /// As many as `each` and `keyed` would.
    Max,
    /// This many.
    Fixed(NonZero<usize>),
}

/// Whether a backend works on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendStatus {
    /// Its name.
    pub name: &'static str,
    /// Why it does not work, if it does not.
    pub problem: Option<String>,
    /// Whether it works, but on an emulated processor, whose times say nothing of the hardware's.
    pub is_emulated: bool,
}

/// Tries every backend of this build, fastest first, by running functions that misbehave on it.
pub fn backends() -> Vec<BackendStatus> {
    let status = |name| match probe(name) {
        Ok(backend) => BackendStatus { name, problem: None, is_emulated: backend.is_emulated() },
        Err(error) => BackendStatus { name, problem: Some(error.reason), is_emulated: false },
    };
    BACKENDS.map(status).into()
}

impl Dispatcher {
    /// The default settings, to change and then [build](Builder::build).
    pub fn builder() -> Builder {
        Builder::new()
    }
}

impl BuilderExt for Builder {
    fn any_sharding(mut self, mode: AnySharding) -> Self {
        self.any_sharding = mode;
        self
    }

    fn cluster(mut self, cluster: Arc<dyn Cluster>, folder: PathBuf) -> Self {
        self.cluster = Some(cluster);
        self.data_dir(folder)
    }
}

impl Builder {
    fn new() -> Self {
        // The two budgets take half. The rest is for running calls, and for the worker itself.
        let memory = host::memory_limit().unwrap_or(usize::MAX);
        let part = |among: usize| (memory / among) >> 20 << 20;
        Self {
            backend: None,
            engines: std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_ENGINES),
            io_functions: Vec::new(),
            data_dir: None,
            code_budget: part(6).min(1 << 30),
            data_budget: part(3).min(2 << 30),
            spill_budget: 64 << 30,
            cache_budget: 1 << 30,
            log_budget: 256 << 20,
            max_runs: 4096,
            max_wait: Duration::from_secs(10),
            run_retention: Duration::from_secs(7 * 24 * 60 * 60),
            time_slice: None,
            any_sharding: AnySharding::Auto,
            cluster: None,
        }
    }

    /// Uses only this backend. With `auto`, the default, each function gets the fastest that works
    /// here and can hold it.
    pub fn backend(mut self, name: &str) -> Self {
        self.backend = (name != "auto").then(|| name.into());
        self
    }

    /// How many calls run at once. By default, one for each core that the process may use.
    pub fn engines(mut self, count: usize) -> Self {
        self.engines = count;
        self
    }

    /// Adds I/O functions, such as those of [`io::standard`](dandelion_io_functions::standard). By default there
    /// are only those for objects and shared state, `system_Sleep` and `system_Await`.
    pub fn io_functions(
        mut self,
        functions: impl IntoIterator<Item = Arc<dyn IoFunction>>,
    ) -> Self {
        self.io_functions.extend(functions);
        self
    }

    /// Keeps registrations, objects and shared state in this folder, and code on disk until it is called. By
    /// default nothing outlasts the dispatcher, and code stays in memory.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(folder.into());
        self
    }

    /// The bytes that loaded code and idle contexts may take. By default a sixth of the memory that the
    /// machine and the process's cgroups allow, up to 1 GiB.
    pub fn code_budget(mut self, bytes: usize) -> Self {
        self.code_budget = bytes;
        self
    }

    /// The bytes that the items of all runs may take together. By default a third of that memory, up to 2 GiB.
    pub fn data_budget(mut self, bytes: usize) -> Self {
        self.data_budget = bytes;
        self
    }

    /// The bytes of large items that may wait on disk when the data budget runs short: in the data
    /// folder, or else `$TMPDIR` or `/var/tmp`. By default, 64 GiB.
    pub fn spill_budget(mut self, bytes: usize) -> Self {
        self.spill_budget = bytes;
        self
    }

    /// The bytes that cached results may take in the data folder. By default, 1 GiB. Up to 64 MiB of them
    /// are in memory, with a data folder or without.
    pub fn cache_budget(mut self, bytes: usize) -> Self {
        self.cache_budget = bytes;
        self
    }

    /// The bytes that the data folder may keep of what functions print and of the traces of failed runs. By default
    /// 256 MiB, for each tenant. With 0 it keeps nothing, and anything else counts as at least 4 MiB.
    pub fn log_budget(mut self, bytes: usize) -> Self {
        self.log_budget = bytes;
        self
    }

    /// How many runs may be under way before further ones are refused as overload. By default, 4096.
    pub fn max_runs(mut self, count: usize) -> Self {
        self.max_runs = count;
        self
    }

    /// A run is refused as overload as soon as it looks set to wait this long for its first engine.
    /// By default, 10 s.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait;
        self
    }

    /// How long a durable run is kept after it has ended, with its log, its code and its idempotency key.
    /// By default, 7 days.
    pub fn run_retention(mut self, retention: Duration) -> Self {
        self.run_retention = retention;
        self
    }

    /// Pauses a call that has run for this long, 1 ms at least, while others wait. By default a call makes way
    /// only when [tenants](Dispatcher::tenant) compete, after 10 ms.
    pub fn time_slice(mut self, slice: Duration) -> Self {
        self.time_slice = Some(slice.max(Duration::from_millis(1)));
        self
    }

    /// Checks the backends, reads the data folder and starts the engines' threads.
    pub fn build(self) -> Result<Dispatcher, Error> {
        if !(1..=MAX_ENGINES).contains(&self.engines) {
            return Err(Error::new(
                Code::InvalidRequest,
                format!("the number of engines must lie between 1 and {MAX_ENGINES}"),
            ));
        }
        let [memory, disk] = [self.data_budget, self.spill_budget].map(Budget::new);
        let buffers = Buffers::new(memory, disk, self.data_dir.clone());
        let backends = self.try_backends(&buffers)?;
        let scheduling = dandelion_scheduler::Settings {
            backends: backends.working.clone(),
            slots: self.engines,
            code_budget: self.code_budget,
            max_wait: self.max_wait,
            slice: self.time_slice,
        };
        let settings = Settings {
            store: None,
            cluster: None,
            backends,
            io_functions: self.io_functions,
            scheduler: Scheduler::start(scheduling, buffers)?,
            runs: Budget::new(self.max_runs),
            stored: None,
            cache_budget: self.cache_budget,
            log_budget: self.log_budget,
            max_shards: match self.any_sharding {
                AnySharding::Auto => self.engines,
                AnySharding::Max => usize::MAX,
                AnySharding::Fixed(count) => count.get(),
            },
        };
        Dispatcher::open(None, self.data_dir, self.cluster, settings, self.run_retention)
    }

    fn try_backends(&self, buffers: &Arc<Buffers>) -> Result<Backends, Error> {
        let names = self.backend.as_deref().map_or(preferred_backends().into(), |name| vec![name]);
        let (mut working, mut unavailable) = (Vec::new(), Vec::new());
        for name in names {
            match if self.backend.is_some() { probe(name) } else { probe_when_needed(name) } {
                Ok(backend) => working.push(backend),
                Err(problem) => unavailable.push(problem),
            }
        }
        if working.is_empty() {
            let problems: Vec<_> = unavailable.iter().map(Unavailable::to_string).collect();
            Err(Error::new(Code::Internal, problems.join("; ")))
        } else {
            // `mmu` works on Linux with any processor, so something that the operator can fix is in the
            // way.
            let is_unusual = |it: &&Unavailable| cfg!(target_os = "linux") && it.backend == "mmu";
            unavailable.iter().filter(is_unusual).for_each(|problem| tracing::warn!("{problem}"));
            Ok(Backends {
                blobs: Arc::default(),
                working: working.into(),
                unavailable,
                pool: Arc::default(),
                buffers: buffers.clone(),
                max_memory: usize::MAX,
                secrets: Default::default(),
                snapshots: None,
                has_peers: self.cluster.is_some(),
            })
        }
    }
}
