//! Further dispatchers on the same cores, and what each has used.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dandelion_data::{Budget, NAME_RULE, Set, is_name};
use dandelion_io_functions::IoFunction;

use crate::dispatcher::Parts;
use crate::{Code, Dispatcher, Error};
use dandelion_data::wording::quoted;

/// Without a quota of its own, a tenant may have this part of the data budget and of the runs.
const DEFAULT_PART: usize = 4;

/// A tenant's settings. Start from [`TenantConfig::new`] and change what differs.
#[derive(Clone)]
#[non_exhaustive]
pub struct TenantConfig {
    /// Its name, which is also that of its folder in `tenants/`.
    pub name: String,
    /// The I/O functions that it may call. By default there are only those that every dispatcher has.
    pub io_functions: Vec<Arc<dyn IoFunction>>,
    /// The bytes that the items of its runs may take together, and the most `memory` that one of its
    /// functions may have. By default a quarter of the data budget, and any `memory`.
    pub memory: Option<usize>,
    /// How many runs it may have under way. By default, a quarter of all.
    pub concurrency: Option<usize>,
    /// The bytes that its objects, its shared state and what it registers may take. By default, any number.
    pub stored: Option<usize>,
    /// Its share of the cores when they are all wanted. By default 1, as the first dispatcher has.
    pub weight: u32,
}

/// What a tenant has used since its dispatcher was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many runs have begun.
    pub runs: u64,
    /// How long it has had engines for, loading and copying included.
    pub engine_time: Duration,
    /// The bytes of the items that its runs were given, and that I/O functions gave them.
    pub bytes_in: u64,
    /// The bytes of the items that its runs gave, to their callers and to I/O functions.
    pub bytes_out: u64,
    /// The bytes that it stores now: its objects, its shared state, its records, and each of their files once.
    pub stored: usize,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub runs: AtomicU64,
    pub bytes_in: Meter,
    pub bytes_out: Meter,
}

#[derive(Default)]
pub(crate) struct Meter(AtomicU64);

impl Meter {
    pub fn count(&self, sets: &[Set]) {
        self.0.fetch_add(sets.iter().flatten().map(|item| item.size() as u64).sum(), Relaxed);
    }
}

impl TenantConfig {
    /// The default settings.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            io_functions: Vec::new(),
            memory: None,
            concurrency: None,
            stored: None,
            weight: 1,
        }
    }
}

impl Dispatcher {
    /// A dispatcher that shares the cores and the budgets of this one, and nothing else: it has its own
    /// names, data folder, I/O functions and engine processes.
    pub fn tenant(&self, config: TenantConfig) -> Result<Self, Error> {
        let (TenantConfig { name, io_functions, memory, concurrency, stored, weight }, parent) =
            (config, &*self.0);
        if !is_name(&name) {
            return Err(Error::new(
                Code::InvalidRequest,
                format!("{} cannot name a tenant: {NAME_RULE}", quoted(&name)),
            ));
        }
        let folder = parent.folder.as_ref().map(|folder| folder.join("tenants").join(&name));
        let part = |whole: &Budget, quota: Option<usize>| {
            Budget::within(whole, quota.unwrap_or(whole.limit().div_ceil(DEFAULT_PART)))
        };
        let buffers =
            parent.buffers.part(part(&parent.budget, memory), DEFAULT_PART, folder.clone());
        let parts = Parts {
            folder,
            backends: parent
                .registry
                .backends_for_tenant(memory.unwrap_or(usize::MAX), buffers.clone()),
            io_functions,
            scheduler: parent.scheduler.join(weight, buffers),
            runs: part(&parent.runs, concurrency),
            stored,
            cache_budget: parent.cache.limit / DEFAULT_PART,
            most_shards: parent.most_shards,
            retention: parent.durable.retention,
            cluster: parent.remote.as_ref().map(|remote| (remote.cluster.clone(), Some(name))),
        };
        parts.assemble()
    }

    /// What it has used. That of its tenants is not included.
    pub fn usage(&self) -> Usage {
        let Meters { runs, bytes_in, bytes_out } = &self.0.meters;
        let [runs, bytes_in, bytes_out] =
            [runs, &bytes_in.0, &bytes_out.0].map(|count| count.load(Relaxed));
        Usage {
            runs,
            engine_time: self.0.scheduler.account().time(),
            bytes_in,
            bytes_out,
            stored: self.0.registry.space.used(),
        }
    }

    /// Its `memory`, `concurrency` and `stored`, with the defaults worked out.
    #[doc(hidden)]
    pub fn quotas(&self) -> (usize, usize, Option<usize>) {
        (self.0.budget.limit(), self.0.runs.limit(), self.0.registry.space.quota())
    }
}
