//! Decides what runs on which CPU slot. It has no threads, locks, clock or engines.
//!
//! Each `&mut` method of [`Policy`] is an event. It returns what its caller is to do next, and queues
//! [`Decision`]s that concern others. Time comes in with each [`Step`]. Jobs and engine sets are opaque,
//! behind [`Job`] and [`Engines`], so `simulation` runs this same code from seeds.
//!
//! A slot's thread reports these events:
//!
//! ```text
//! next_batch --> after_step --+-- Continue --> after_step ...
//!                             +-- Preempt  --> paused, or after_step if the engine cannot pause
//!                             +-- Release  --> release
//! ```
//!
//! A caller reports `submit`, and with a permit then `begin_inline` and `end_inline`, or else `pass_inline` or `decline_inline`. It may be let keep
//! its slot, and then reports nothing until `give_back` or `end_kept`.
//!
//! Threads are woken one at a time, and each wakes the next when it takes a batch. So the invariant
//! against lost wake-ups is: while a slot is free and a tenant has work, somebody is on the way to that
//! work. That is a thread which is about to ask for a batch, or a caller with a permit or an inline batch.

mod idle;
mod inline;
mod queue;
#[cfg(test)]
mod simulation;
mod tenant;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use slab::Slab;

pub(crate) use idle::Trim;
use inline::Streaks;
pub(crate) use inline::{Combining, MAX_INLINE_BATCH, Submitted};
pub(crate) use queue::Priority;
use tenant::{Action, Tenant};

/// Roughly how much work goes into one batch.
pub const QUANTUM: Duration = Duration::from_millis(1);

/// A call that is likely to end within this time costs less than handing it to a thread.
pub(crate) const SHORT_CALL: Duration = Duration::from_micros(50);

/// How often a long call is checked for its deadline and for cancellation.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A batch that takes longer than this is recalled. A shorter timeout would fall before the kernel's
/// next tick, and programming the hardware timer for it costs as much as the batch.
const FIRST_TIMEOUT: Duration = Duration::from_millis(5);

/// How long a call runs before it may be preempted for another tenant, unless a slice has been set.
const TENANT_SLICE: Duration = Duration::from_millis(10);

/// What the policy needs to know about a queued chain.
pub(crate) trait Job {
    /// A batch holds jobs of one backend only.
    fn backend(&self) -> usize;

    /// How long it was expected to take when it was submitted. This never changes.
    fn submitted_cost(&self) -> Duration;

    /// How long it is expected to take now.
    fn cost(&self) -> Duration;

    /// Whether that estimate comes from earlier calls, and is not a guess.
    fn is_measured(&self) -> bool;

    fn is_cancelled(&self) -> bool;

    /// How long its run may wait to begin, or `None` if the run has begun and must not be shed.
    fn max_wait(&self) -> Option<Duration>;
}

/// What the policy needs to know about an engine set, which carries one batch at a time.
pub(crate) trait Engines {
    type Job: Job;
    /// What a tenant's engine sets are made from.
    type Resources: Clone;

    fn create(resources: &Self::Resources) -> Self;

    /// How many jobs its batch has.
    fn jobs(&self) -> usize;

    /// Adds a job to a batch that has not started.
    fn push(&mut self, job: Self::Job);

    /// Whether it has the function of `job` loaded.
    fn has_context(&self, job: &Self::Job) -> bool;

    /// How long `job` would block a caller that ran it inline as the next job of this batch.
    fn inline_cost(&self, job: &Self::Job) -> Duration;
}

/// The fields have the meanings of those of [`Settings`](crate::Settings).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub slots: usize,
    pub max_wait: Duration,
    pub slice: Option<Duration>,
}

/// A tenant's index. It is reused once the tenant has been reaped.
pub(crate) type TenantId = usize;

/// Something that must be done before the next event.
pub(crate) enum Decision<J> {
    /// Wake the thread of this slot.
    Wake(usize),
    /// Have the caller that keeps this slot give it back, after its batch if it has one.
    Reclaim(usize),
    /// This job was cancelled in the queue.
    Discard(J),
    /// Refuse this job's run, which would wait longer than this to begin.
    Shed(J, Duration),
}

/// A batch that holds a slot. Both go back to the policy when the lease does.
pub(crate) struct Lease<E> {
    pub engines: E,
    tenant: TenantId,
    slot: usize,
    /// How many jobs the batch had when the lease began.
    jobs: usize,
    /// Whether the batch has been preempted before.
    is_resumed: bool,
    /// Whether it is inline, and of the kind of jobs that a local queue takes.
    is_short: bool,
    used: Duration,
    timeout: Duration,
}

/// The result of running a batch for up to its lease's timeout.
pub(crate) struct Step<J> {
    pub now: Instant,
    /// How long the step took.
    pub time: Duration,
    /// How long the current call has been running, or `None` if the batch has ended.
    pub running_for: Option<Duration>,
    /// The jobs that the batch will not get to.
    pub returned: Vec<J>,
}

/// What a slot's thread does after a step.
pub(crate) enum Verdict {
    Continue,
    Preempt,
    Release,
}

pub(crate) struct Policy<E: Engines> {
    limits: Limits,
    tenants: Slab<Tenant<E>>,
    /// Every tenant that has work waiting, and perhaps some that no longer do.
    runnable: Vec<TenantId>,
    /// Follows the least virtual runtime of the busy tenants, and never falls.
    min_vruntime: Duration,
    slots: Vec<Slot<E>>,
    /// The free slots, with the most recently used one last.
    free: Vec<usize>,
    /// The slots that callers keep and have not been asked for, with the longest kept first.
    kept: VecDeque<usize>,
    streaks: Streaks,
    decisions: VecDeque<Decision<E::Job>>,
    is_closed: bool,
}

struct Slot<E> {
    /// Whether its thread holds it. A slot that is neither free nor its thread's is a caller's.
    is_awake: bool,
    /// An inline batch that took too long, and that the thread is to finish.
    handed_over: Option<(TenantId, E)>,
    /// How long its calls have been taking lately.
    call_time: Duration,
}

impl<E> Lease<E> {
    pub fn tenant(&self) -> TenantId {
        self.tenant
    }

    pub fn slot(&self) -> usize {
        self.slot
    }

    /// How long the next step may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl<E: Engines> Lease<E> {
    fn new(engines: E, tenant: TenantId, slot: usize, timeout: Duration) -> Self {
        let jobs = engines.jobs();
        Self {
            engines,
            tenant,
            slot,
            jobs,
            is_resumed: false,
            is_short: false,
            used: Duration::ZERO,
            timeout,
        }
    }
}

impl<E: Engines> Policy<E> {
    pub fn new(limits: Limits) -> Self {
        let slot = |_| Slot { is_awake: false, handed_over: None, call_time: Duration::ZERO };
        Self {
            limits,
            tenants: Slab::new(),
            runnable: Vec::new(),
            min_vruntime: Duration::ZERO,
            slots: (0..limits.slots).map(slot).collect(),
            free: (0..limits.slots).rev().collect(),
            kept: VecDeque::new(),
            streaks: Streaks::default(),
            decisions: VecDeque::new(),
            is_closed: false,
        }
    }

    pub fn next_decision(&mut self) -> Option<Decision<E::Job>> {
        self.decisions.pop_front()
    }

    /// Tells the threads to exit once they have no batch.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn add_tenant(&mut self, weight: u32, resources: E::Resources) -> TenantId {
        self.tenants.insert(Tenant::new(weight, resources))
    }

    pub fn tenants(&self) -> Vec<TenantId> {
        self.tenants.iter().map(|(id, _)| id).collect()
    }

    /// Marks a tenant that has no runs left, so that [`reap`](Self::reap) can take it.
    pub fn remove_tenant(&mut self, id: TenantId) {
        if !std::mem::replace(&mut self.tenants[id].is_removed, true) {
            self.reclaim_all();
        }
    }

    /// Forgets a removed tenant if none of its engine sets is in use, and returns what it still owns.
    pub fn reap(&mut self, id: TenantId) -> Option<impl Sized + use<E>> {
        let Tenant { is_removed: true, running: 0, trimming: 0, .. } = self.tenants.get(id)? else {
            return None;
        };
        self.runnable.retain(|&other| other != id);
        Some(self.tenants.remove(id))
    }

    /// How long a new run of this tenant would wait for its first engine.
    pub fn expected_wait(&self, id: TenantId) -> Duration {
        let sharing = 1 + self.waiting().filter(|&(other, _)| other != id).count();
        scale(self.tenants[id].queue.backlog(), sharing, self.limits.slots)
    }

    /// The next batch for the thread of `slot`. With `None`, that thread sleeps until it is woken.
    pub fn next_batch(&mut self, slot: usize) -> Option<Lease<E>> {
        if !self.slots[slot].is_awake {
            return None;
        }
        if let Some((id, engines)) = self.slots[slot].handed_over.take() {
            return Some(Lease::new(engines, id, slot, self.first_timeout()));
        }
        while let Some((id, action)) = self.next_action() {
            let tenant = &mut self.tenants[id];
            let Some(engines) = tenant.take_batch(action, &self.limits, &mut self.decisions) else {
                continue;
            };
            self.min_vruntime = self.min_vruntime.max(tenant.vruntime());
            self.wake_if_needed();
            let lease = Lease::new(engines, id, slot, self.first_timeout());
            return Some(match action {
                Action::Start => lease,
                // Past its first slice a call may be preempted at any moment, so it is polled often.
                Action::Resume => Lease { is_resumed: true, timeout: QUANTUM, ..lease },
            });
        }
        self.slots[slot].is_awake = false;
        self.free.push(slot);
        None
    }

    /// A slot's thread has run its batch for one step.
    pub fn after_step(&mut self, lease: &mut Lease<E>, step: Step<E::Job>) -> Verdict {
        let Step { now, time, running_for, returned } = step;
        self.account(lease.tenant, time, returned);
        lease.used += time;
        let call_time = &mut self.slots[lease.slot].call_time;
        let Some(running_for) = running_for else {
            *call_time = scale(lease.used, 1, lease.jobs);
            return Verdict::Release;
        };
        *call_time = running_for.max(*call_time);
        self.wake_if_needed();

        // The slice is looked up each time, since a second tenant may have come after this call began.
        let left = self.slice().saturating_sub(lease.used);
        let is_preemptible = lease.is_resumed || left.is_zero();
        lease.timeout = if is_preemptible { QUANTUM } else { left.min(POLL_INTERVAL) };
        if self.free.is_empty() {
            self.shed(now);
            if is_preemptible && self.should_preempt(lease.tenant, left.is_zero()) {
                return Verdict::Preempt;
            }
        }
        Verdict::Continue
    }

    /// A batch has been paused. Its thread keeps the slot, and asks for the next batch.
    pub fn paused(&mut self, Lease { engines, tenant, .. }: Lease<E>) {
        let tenant = self.mark_runnable(tenant);
        tenant.paused.push_back(engines);
        tenant.running -= 1;
    }

    /// A batch has ended. Its thread keeps the slot, and asks for the next batch.
    pub fn release(&mut self, Lease { engines, tenant, .. }: Lease<E>) {
        let tenant = &mut self.tenants[tenant];
        tenant.idle.push(engines.into());
        tenant.running -= 1;
    }

    /// Charges a tenant for a step, and requeues the jobs that the step returned.
    fn account(&mut self, id: TenantId, time: Duration, returned: Vec<E::Job>) {
        self.tenants[id].charge(time);
        // Time that nobody else wanted must not count against this tenant later.
        if self.waiting().all(|(other, _)| other == id) {
            self.min_vruntime = self.min_vruntime.max(self.tenants[id].vruntime());
        }
        if !returned.is_empty() {
            self.mark_runnable(id).queue.requeue(returned);
        }
    }

    /// The tenants that have a job queued or a batch paused.
    fn waiting(&self) -> impl Iterator<Item = (TenantId, &Tenant<E>)> {
        let runnable = self.runnable.iter().map(|&id| (id, &self.tenants[id]));
        runnable.filter(|(_, tenant)| tenant.is_waiting())
    }

    /// Call this just before a tenant is given work to wait with.
    fn mark_runnable(&mut self, id: TenantId) -> &mut Tenant<E> {
        if !self.runnable.contains(&id) {
            self.runnable.push(id);
        }
        let tenant = &mut self.tenants[id];
        if !tenant.is_waiting() {
            tenant.catch_up(self.min_vruntime);
        }
        tenant
    }

    /// Wakes one thread if there is work, or reclaims a kept slot if none is free.
    fn wake_if_needed(&mut self) {
        if self.waiting().next().is_some() {
            match self.free.pop() {
                Some(slot) => self.wake(slot),
                None => self.reclaim_one(),
            }
        }
    }

    fn wake(&mut self, slot: usize) {
        self.slots[slot].is_awake = true;
        self.decisions.push_back(Decision::Wake(slot));
    }

    /// The tenant that the next free slot goes to, and what it would do with it.
    fn next_action(&mut self) -> Option<(TenantId, Action)> {
        self.runnable.retain(|&id| self.tenants[id].is_waiting());
        let actions = (self.runnable.iter())
            .filter_map(|&id| Some((id, self.tenants[id].next_action(&self.limits)?)));
        actions.min_by_key(|&(id, _)| self.tenants[id].rank())
    }

    /// Whether something waits that has as much right to the slot as the running call of tenant `id`.
    /// Until that call's slice is over, only the new calls of another tenant have.
    fn should_preempt(&mut self, id: TenantId, is_slice_over: bool) -> bool {
        self.next_action().is_some_and(|(other, action)| {
            (is_slice_over || other != id && action == Action::Start)
                && self.tenants[other].vruntime() <= self.tenants[id].vruntime()
        })
    }

    /// How long a call runs before it may be preempted. By default a lone tenant's calls never are.
    fn slice(&self) -> Duration {
        let default = if self.tenants.len() > 1 { TENANT_SLICE } else { Duration::MAX };
        self.limits.slice.unwrap_or(default)
    }

    fn first_timeout(&self) -> Duration {
        FIRST_TIMEOUT.min(self.slice())
    }

    /// Refuses the runs that would wait too long to begin (load shedding).
    fn shed(&mut self, now: Instant) {
        let fastest = self.slots.iter().map(|slot| slot.call_time).min().unwrap_or_default();
        let (max_cost, sharing) = (fastest.min(self.slice()), self.waiting().count());
        let Limits { slots, max_wait, .. } = self.limits;
        let wait = |work| scale(work, sharing, slots);
        for &id in &self.runnable {
            self.tenants[id].queue.shed(now, max_cost, wait, max_wait, &mut self.decisions);
        }
    }
}

/// `time` × `numerator` / `denominator`, where a zero counts as one.
fn scale(time: Duration, numerator: usize, denominator: usize) -> Duration {
    let narrow = |number: usize| u32::try_from(number.max(1)).unwrap_or(u32::MAX);
    time.saturating_mul(narrow(numerator)) / narrow(denominator)
}
