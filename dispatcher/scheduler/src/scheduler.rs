//! A tenant's handle on the scheduler.

use std::sync::Arc;
use std::time::Duration;

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{Backend, BudgetShare, host};
use dandelion_data::Error;

use crate::admission::{Account, Work};
use crate::client::Client;
use crate::engine_set::Resources;
use crate::mailbox::Ticket;
use crate::policy::{Limits, TenantId};
use crate::threads::Threads;

/// The settings that all tenants share.
pub struct Settings {
    /// The backends. A job names its backend by an index into these.
    pub backends: Arc<[Arc<dyn Backend>]>,
    /// How many batches may run at once.
    pub slots: usize,
    /// The bytes that all idle contexts may take.
    pub code_budget: usize,
    /// How long a run may wait for its first engine.
    pub max_wait: Duration,
    /// How long a call runs before it is preempted, even for its own tenant's calls. With `None`, a tenant
    /// has no more calls under way than there are slots, and they are preempted only for other tenants.
    pub slice: Option<Duration>,
}

/// One tenant's share of the cores. Dropping it ends the tenant's engines, and dropping the last one
/// ends the threads.
pub struct Scheduler<T: Ticket> {
    threads: Arc<Threads<T>>,
    tenant: TenantId,
    resources: Arc<Resources>,
}

impl<T: Ticket> Scheduler<T> {
    /// Starts the threads, and returns the handle of the first tenant, whose weight is 1.
    pub fn start(settings: Settings, buffers: Arc<Buffers>) -> Result<Self, Error> {
        let Settings { backends, slots, code_budget, max_wait, slice } = settings;
        let threads = Threads::start(Limits { slots, max_wait, slice })?;
        let code_budget = BudgetShare::from(code_budget);
        let resources = Resources { backends, code_budget, buffers, account: Account::default() };
        Ok(Self::new(Arc::new(threads), 1, resources))
    }

    /// Adds a tenant on the same cores. When the cores are all wanted, time is shared by `weight`.
    pub fn add_tenant(&self, weight: u32, buffers: Arc<Buffers>) -> Self {
        host::share_memory();
        let resources = Resources {
            backends: self.resources.backends.clone(),
            code_budget: self.resources.code_budget.clone(),
            buffers,
            account: Account::default(),
        };
        Self::new(self.threads.clone(), weight, resources)
    }

    fn new(threads: Arc<Threads<T>>, weight: u32, resources: Resources) -> Self {
        let resources = Arc::new(resources);
        let tenant = threads.shared().add_tenant(weight, resources.clone());
        Self { threads, tenant, resources }
    }

    /// Admits a run that is likely to take `work` and is of no use after `deadline`, or refuses it as
    /// overload.
    pub fn admit(&self, work: Work, deadline: Option<Duration>) -> Result<Client<'_, T>, Error> {
        let admitted = self.resources.account.admit(work, self.slots())?;
        let max_wait = match deadline {
            Some(deadline) => work.slack(deadline, self.expected_wait(), self.slots())?,
            None => Duration::MAX,
        };
        Ok(Client::new(self.threads.shared(), self.tenant, admitted, max_wait))
    }

    /// How many batches may run at once.
    pub fn slots(&self) -> usize {
        self.threads.shared().slots()
    }

    /// How long a new run of this tenant would wait for an engine.
    pub fn expected_wait(&self) -> Duration {
        self.threads.shared().expected_wait(self.tenant)
    }

    /// How long this tenant has had engines for, in total.
    pub fn engine_time(&self) -> Duration {
        self.resources.account.time()
    }
}

impl<T: Ticket> Drop for Scheduler<T> {
    fn drop(&mut self) {
        self.threads.shared().remove_tenant(self.tenant);
    }
}
