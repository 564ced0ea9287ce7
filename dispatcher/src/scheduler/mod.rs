//! Shares the cores among tenants, and a tenant's part among its runs.
//!
//! There is a *seat* for each core, with a thread. A [`Core`](core::Core) is one engine of each backend,
//! and belongs to one tenant; it needs a seat to work. A free seat goes to the tenant that has had the
//! least time, and takes a trip of calls from that tenant's queue. Waking a thread costs more than a
//! short call does, so a task that submits only short calls takes a free seat and makes the trip itself.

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

use crate::{Code, Error};
pub(crate) use admission::{Account, Expectation, Work};
pub(crate) use client::{Answer, Client};
use floor::{Floor, Promise};

/// About as much work as goes into one trip.
pub(crate) const QUANTUM: Duration = Duration::from_millis(1);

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

pub(crate) struct Settings {
    pub backends: Arc<[Arc<dyn Backend>]>,
    pub seats: usize,
    /// The bytes of all idle contexts.
    pub budget: usize,
    pub max_wait: Duration,
    /// How long a call runs before it makes way for others, its own tenant's included. With `None`, a tenant
    /// has no more calls under way than there are seats, and they are paused only while tenants compete.
    pub slice: Option<Duration>,
}

/// Owns the threads, and ends them when dropped.
struct Staff {
    floor: Arc<Floor>,
    threads: Vec<JoinHandle<()>>,
}

/// One tenant's place on the cores. Its engines end when it is dropped.
pub(crate) struct Scheduler {
    staff: Arc<Staff>,
    tenant: usize,
    account: Arc<Account>,
}

impl Scheduler {
    /// Starts the threads, for a first tenant.
    pub fn start(settings: Settings, buffers: Arc<Buffers>) -> Result<Self, Error> {
        let seats = settings.seats;
        let mut staff = Staff { floor: Arc::new(Floor::new(settings)), threads: Vec::new() };
        for seat in (0..seats).map(Some).chain([None]) {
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
    pub fn join(&self, weight: u32, buffers: Arc<Buffers>) -> Self {
        host::share_memory();
        Self::on(self.staff.clone(), weight, buffers)
    }

    fn on(staff: Arc<Staff>, weight: u32, buffers: Arc<Buffers>) -> Self {
        let account = Arc::<Account>::default();
        Self { tenant: staff.floor.enrol(weight, account.clone(), buffers), staff, account }
    }

    /// A run's way to the engines, unless it is to be refused as overload. It is likely to take `work`,
    /// and is of no use after `deadline`.
    pub fn admit(&self, work: Work, deadline: Option<Duration>) -> Result<Client<'_>, Error> {
        let floor = &*self.staff.floor;
        let admitted = self.account.admit(work, floor.seats())?;
        let max_wait = match deadline {
            Some(deadline) => {
                work.slack(deadline, floor.expected_wait(self.tenant), floor.seats())?
            }
            None => Duration::MAX,
        };
        Ok(Client::new(floor, self.tenant, admitted, max_wait))
    }

    pub fn seats(&self) -> usize {
        self.staff.floor.seats()
    }

    /// How long a call of this tenant would wait for an engine now.
    pub fn expected_wait(&self) -> Duration {
        self.staff.floor.expected_wait(self.tenant)
    }

    pub fn account(&self) -> &Account {
        &self.account
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.staff.floor.dismiss(self.tenant);
    }
}

impl Drop for Staff {
    fn drop(&mut self) {
        // Every run has been dropped by now, so whatever is running is being cancelled.
        self.floor.close();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
