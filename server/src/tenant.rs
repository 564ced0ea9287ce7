//! The state that one tenant's requests share. Each tenant has its own queues and threads, so that
//! none can delay another.

use std::num::NonZero;
use std::sync::Arc;

use dandelion_data::Budget;
use dandelion_dispatcher::Dispatcher;
use dandelion_io_functions::coding::Decoder;
use dandelion_service::DispatcherExt;

use crate::blocking_pool::BlockingPool;
use crate::charge::Charge;
use crate::hosts::Hosts;
use crate::options::Options;

/// How many of a tenant's registrations and removals may be running or queued.
const MAX_REGISTRATIONS: usize = 256;

/// How many jobs that parse or encode something large may be running or queued.
const MAX_CPU_JOBS: usize = 4096;

/// How many threads may read and write its objects, and how many jobs may be queued for them.
const DISK_THREADS: usize = 16;
const MAX_DISK_JOBS: usize = 4096;

pub(crate) struct TenantState {
    /// Its place among the tenants, of which the default one is the first.
    pub index: usize,
    /// `None` for the default tenant.
    pub name: Option<String>,
    pub dispatcher: Dispatcher,
    pub options: Options,
    /// Changes the registry. It has one thread, so that the reply to a change describes that
    /// change.
    pub registry_pool: BlockingPool,
    /// Parses and encodes whatever is too large to handle on a connection's thread.
    pub cpu_pool: BlockingPool,
    /// Decompresses request bodies.
    pub decoder: Decoder,
    /// Reads and writes objects.
    pub disk_pool: Arc<BlockingPool>,
    /// For jobs that may read everything that the tenant stores: backups, checks and collections.
    pub maintenance_pool: Arc<BlockingPool>,
    /// Counts the tenant's open connections, as a budget with one unit for each.
    pub connections: Budget,
    /// The same for the web listener, so that visitors cannot shut the tenant out of the API.
    pub web_connections: Budget,
    pub hosts: Arc<Hosts>,
    /// Whether it has a secret that the worker fills into outgoing requests.
    pub can_send_secrets: bool,
}

impl TenantState {
    pub fn new(
        index: usize,
        name: Option<String>,
        dispatcher: Dispatcher,
        options: Options,
        hosts: Arc<Hosts>,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            registry_pool: BlockingPool::new("registrations", 1, MAX_REGISTRATIONS),
            cpu_pool: BlockingPool::new("large bodies and replies", cores, MAX_CPU_JOBS),
            decoder: Decoder::default(),
            disk_pool: BlockingPool::new("requests for objects", DISK_THREADS, MAX_DISK_JOBS)
                .into(),
            maintenance_pool: BlockingPool::new(
                "checks, collections and backups",
                2,
                MAX_REGISTRATIONS,
            )
            .into(),
            connections: Budget::new(usize::MAX),
            web_connections: Budget::new(usize::MAX),
            can_send_secrets: dispatcher.executor().registry.can_send_secrets(),
            hosts,
            index,
            name,
            dispatcher,
            options,
        }
    }

    /// Whether this is the default tenant, whose token is the operator's.
    pub fn is_operator(&self) -> bool {
        self.name.is_none()
    }

    /// The tenants that its metrics, backups and checks cover: `all` for the operator, else itself.
    pub fn scope<'a>(&'a self, all: &'a [Self]) -> &'a [Self] {
        if self.is_operator() { all } else { std::slice::from_ref(self) }
    }

    /// A new, empty charge against its data budget.
    pub fn charge(&self) -> Charge {
        Charge::new(self.dispatcher.data_budget())
    }
}
