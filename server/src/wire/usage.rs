//! What a tenant has used, and what it may use.

use dandelion_dispatcher::Dispatcher;
use dandelion_service::DispatcherExt;
use serde::{Deserialize, Serialize};

/// The reply to `GET /v1/usage`. All but `stored_bytes` are totals for this worker's data folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UsageView {
    /// The tenant's name; `None` for the default tenant.
    pub tenant: Option<String>,
    /// How many runs have begun.
    pub runs: u64,
    /// The time that its calls have spent on engines.
    pub cpu_seconds: f64,
    /// What its runs were given, by their callers and by I/O functions.
    pub bytes_in: u64,
    /// What its runs gave, to their callers and to I/O functions.
    pub bytes_out: u64,
    /// What its records and files take now.
    pub stored_bytes: usize,
    /// What it may use.
    pub quotas: QuotasView,
}

/// A tenant's limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuotasView {
    /// The bytes of its data budget.
    pub memory: usize,
    /// How many runs it may have under way.
    pub concurrency: usize,
    /// The bytes that it may store, if they are limited.
    pub stored: Option<usize>,
}

impl UsageView {
    pub(crate) fn of(tenant: Option<String>, dispatcher: &Dispatcher) -> Self {
        let usage = dispatcher.usage();
        let executor = dispatcher.executor();
        let (memory, concurrency) = (executor.budget.limit(), executor.runs.limit());
        let stored = executor.registry.space.quota();
        Self {
            tenant,
            runs: usage.runs,
            cpu_seconds: usage.engine_time.as_secs_f64(),
            bytes_in: usage.bytes_in,
            bytes_out: usage.bytes_out,
            stored_bytes: usage.stored,
            quotas: QuotasView { memory, concurrency, stored },
        }
    }
}
