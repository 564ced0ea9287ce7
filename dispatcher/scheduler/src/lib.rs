//! Shares the cores among tenants, and a tenant's part among its runs.
//!
//! There is a *seat* for each core, with a thread. A `Core` is one engine of each backend,
//! and belongs to one tenant; it needs a seat to work. A free seat goes to the tenant that has had the
//! least time, and takes a trip of calls from that tenant's queue. Waking a thread costs more than a
//! short call does, so a task that submits only short calls takes a free seat and makes the trip itself.

#![forbid(unsafe_code)]

mod admission;
mod client;
mod core;
mod floor;
mod queue;
mod tenant;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dandelion_compute_drivers::{Backend, host};
use dandelion_memory_domains::Buffers;

use admission::Account;
pub use admission::{Work, WorkEstimate};
pub use client::{Answer, Client};
use dandelion_data::{Code, Error};
use floor::Floor;
pub use floor::InlinePermit;

/// Identifies a chain to the client that submitted it. The scheduler only hands it back.
pub trait Ticket: Copy + Send + 'static {}

impl<T: Copy + Send + 'static> Ticket for T {}

/// About as much work as goes into one trip.
pub const QUANTUM: Duration = Duration::from_millis(1);

/// A call that is likely to be over within this is short enough to wait for.
const BRIEF: Duration = Duration::from_micros(50);

/// A trip that takes longer is recalled. A shorter time-out would fall before the kernel's next tick,
/// and setting the hardware's timer for it costs as much as the trip.
const FIRST_LOOK: Duration = Duration::from_millis(5);

/// How often a long call is checked for its deadline and for cancellation.
const TICK: Duration = Duration::from_millis(10);

/// How long a call runs before it makes way for another tenant, unless a slice has been set.
const TENANT_SLICE: Duration = Duration::from_millis(10);

/// How often load is measured, and idle engines give back memory.
const ROUND: Duration = Duration::from_secs(1);

/// The settings that all tenants share.
pub struct Settings {
    /// The backends, which chains name by index.
    pub backends: Arc<[Arc<dyn Backend>]>,
    /// How many batches may run at once.
    pub slots: usize,
    /// The bytes of all idle contexts.
    pub code_budget: usize,
    /// How long a run may wait for its first engine.
    pub max_wait: Duration,
    /// How long a call runs before it makes way for others, its own tenant's included. With `None`, a tenant
    /// has no more calls under way than there are slots, and they are paused only while tenants compete.
    pub slice: Option<Duration>,
}

/// Owns the threads, and ends them when dropped.
struct Staff<T: Ticket> {
    floor: Arc<Floor<T>>,
    threads: Vec<JoinHandle<()>>,
}

/// One tenant's place on the cores. Its engines end when it is dropped.
pub struct Scheduler<T: Ticket> {
    staff: Arc<Staff<T>>,
    tenant: usize,
    account: Arc<Account>,
}

impl<T: Ticket> Scheduler<T> {
    /// Starts the threads, for a first tenant.
    pub fn start(settings: Settings, buffers: Arc<Buffers>) -> Result<Self, Error> {
        let slots = settings.slots;
        let mut staff = Staff { floor: Arc::new(Floor::new(settings)), threads: Vec::new() };
        for seat in (0..slots).map(Some).chain([None]) {
            let floor = staff.floor.clone();
            let name = seat.map_or("rounds".into(), |seat| format!("engine-{seat}"));
            let thread = thread::Builder::new().name(name).spawn(move || match seat {
                Some(seat) => floor.serve(seat),
                None => floor.make_rounds(),
            });
            staff.threads.push(thread.map_err(|error| {
                let fix = "raise `ulimit -u`, or the container's limit on processes";
                Error::new(
                    Code::Internal,
                    format!("cannot start an engine's thread: {error}; {fix}"),
                )
            })?);
        }
        Ok(Self::on(Arc::new(staff), 1, buffers))
    }

    /// Another tenant of the same cores. When all want more than there is, time goes by `weight`.
    pub fn add_tenant(&self, weight: u32, buffers: Arc<Buffers>) -> Self {
        host::share_memory();
        Self::on(self.staff.clone(), weight, buffers)
    }

    fn on(staff: Arc<Staff<T>>, weight: u32, buffers: Arc<Buffers>) -> Self {
        let account = Arc::<Account>::default();
        Self { tenant: staff.floor.enrol(weight, account.clone(), buffers), staff, account }
    }

    /// A run's way to the engines, unless it is to be refused as overload. It is likely to take `work`,
    /// and is of no use after `deadline`.
    pub fn admit(&self, work: Work, deadline: Option<Duration>) -> Result<Client<'_, T>, Error> {
        let floor = &*self.staff.floor;
        let admitted = self.account.admit(work, floor.slots())?;
        let max_wait = match deadline {
            Some(deadline) => {
                work.slack(deadline, floor.expected_wait(self.tenant), floor.slots())?
            }
            None => Duration::MAX,
        };
        Ok(Client::new(floor, self.tenant, admitted, max_wait))
    }

    /// How many batches may run at once.
    pub fn slots(&self) -> usize {
        self.staff.floor.slots()
    }

    /// How long a call of this tenant would wait for an engine now.
    pub fn expected_wait(&self) -> Duration {
        self.staff.floor.expected_wait(self.tenant)
    }

    /// How long this tenant has had engines for.
    pub fn engine_time(&self) -> Duration {
        self.account.time()
    }
}

impl<T: Ticket> Drop for Scheduler<T> {
    fn drop(&mut self) {
        self.staff.floor.dismiss(self.tenant);
    }
}

impl<T: Ticket> Drop for Staff<T> {
    fn drop(&mut self) {
        // Every run has been dropped by now, so whatever is running is being cancelled.
        self.floor.close();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
