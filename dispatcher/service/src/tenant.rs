//! Further dispatchers on the same cores.

use std::sync::Arc;

use dandelion_data::wording::quoted;
use dandelion_data::{Budget, Code, Error, NAME_RULE, is_name};
use dandelion_executor::Settings;
use dandelion_io_functions::IoFunction;

use crate::dispatcher::{Dispatcher, DispatcherExt};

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
    /// Its [budget for logs](crate::Builder::log_budget). By default, that of the first dispatcher.
    pub log_budget: Option<usize>,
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
            log_budget: None,
        }
    }
}

impl Dispatcher {
    /// A dispatcher that shares the cores and the budgets of this one, and nothing else: it has its own
    /// names, data folder, I/O functions and engine processes.
    pub fn tenant(&self, config: TenantConfig) -> Result<Self, Error> {
        let (
            TenantConfig { name, io_functions, memory, concurrency, stored, weight, log_budget },
            parent,
        ) = (config, self.executor());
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
            parent.buffers.for_tenant(part(&parent.budget, memory), DEFAULT_PART, folder.clone());
        let settings = Settings {
            store: None,
            cluster: None,
            backends: parent
                .registry
                .backends_for_tenant(memory.unwrap_or(usize::MAX), buffers.clone()),
            io_functions,
            scheduler: parent.scheduler.add_tenant(weight, buffers),
            runs: part(&parent.runs, concurrency),
            stored,
            cache_budget: parent.cache_budget() / DEFAULT_PART,
            log_budget: log_budget.unwrap_or(parent.tracer.logs.budget),
            max_shards: parent.max_shards,
        };
        Self::open(Some(&name), folder, self.0.cluster.clone(), settings, self.durable().retention)
    }
}
