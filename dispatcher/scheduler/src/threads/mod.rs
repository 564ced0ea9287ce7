//! The threads around the policy. They report events to it under one mutex, and carry out its decisions.
//!
//! Engines run, pause, trim and end only while the mutex is released.

mod local;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dandelion_data::units::Span;
use dandelion_data::{Code, Error};
use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::admission::PERIOD;
use crate::engine_set::{EngineSet, Resources};
use crate::job::Job;
use crate::mailbox::{Answer, Ticket};
use crate::policy::{
    Decision, Lease, Limits, Policy, Priority, Step, Submitted, TenantId, Trim, Verdict,
};
use local::{Local, QueueId, Queued};

type Engines<T> = Box<EngineSet<T>>;
type Guard<'a, T> = MutexGuard<'a, Policy<Engines<T>>>;

/// Owns the threads, and joins them when it is dropped.
pub(crate) struct Threads<T: Ticket> {
    shared: Arc<Shared<T>>,
    handles: Vec<JoinHandle<()>>,
}

/// The state that the threads and all clients share.
pub(crate) struct Shared<T: Ticket> {
    policy: Mutex<Policy<Engines<T>>>,
    /// The thread of each slot waits on one of these.
    wake_slot: Vec<Condvar>,
    wake_maintenance: Condvar,
    /// One for each slot.
    locals: Vec<Local<T>>,
}

/// Permission for the caller to drain its tenant's queue inline (flat combining).
///
/// No thread is woken for the caller's jobs while it holds this. Dropping it unused wakes one.
pub struct InlinePermit<'a, T: Ticket> {
    /// `None` once the permit has been used.
    shared: Option<&'a Shared<T>>,
    tenant: TenantId,
    /// The local queue that has the jobs, unless the policy has them.
    local: Option<QueueId>,
    should_yield_first: bool,
}

impl<T: Ticket> Threads<T> {
    pub fn start(limits: Limits) -> Result<Self, Error> {
        let shared = Shared {
            policy: Mutex::new(Policy::new(limits)),
            wake_slot: (0..limits.slots).map(|_| Condvar::new()).collect(),
            wake_maintenance: Condvar::new(),
            locals: (0..limits.slots).map(|_| Local::default()).collect(),
        };
        let mut threads = Self { shared: Arc::new(shared), handles: Vec::new() };
        for slot in 0..limits.slots {
            threads.spawn(format!("engine-{slot}"), move |shared| shared.serve(slot))?;
        }
        threads.spawn("maintenance".into(), Shared::maintain)?;
        Ok(threads)
    }

    pub fn shared(&self) -> &Shared<T> {
        &self.shared
    }

    fn spawn(
        &mut self,
        name: String,
        body: impl FnOnce(&Shared<T>) + Send + 'static,
    ) -> Result<(), Error> {
        let shared = self.shared.clone();
        let handle = thread::Builder::new().name(name).spawn(move || body(&shared));
        self.handles.push(handle.map_err(|error| {
            let fix = "raise `ulimit -u`, or the container's limit on processes";
            Error::new(Code::Internal, format!("cannot start an engine's thread: {error}; {fix}"))
        })?);
        Ok(())
    }
}

impl<T: Ticket> Drop for Threads<T> {
    fn drop(&mut self) {
        // Every run has been dropped by now, so whatever is still running is being cancelled.
        let Shared { policy, wake_slot, wake_maintenance, .. } = &*self.shared;
        policy.lock().close();
        wake_slot.iter().chain([wake_maintenance]).for_each(|condvar| _ = condvar.notify_one());
        self.handles.drain(..).for_each(|handle| _ = handle.join());
    }
}

impl<T: Ticket> Shared<T> {
    pub fn slots(&self) -> usize {
        self.wake_slot.len()
    }

    pub fn add_tenant(&self, weight: u32, resources: Arc<Resources>) -> TenantId {
        self.policy.lock().add_tenant(weight, resources)
    }

    pub fn remove_tenant(&self, tenant: TenantId) {
        let mut policy = self.policy.lock();
        self.report(&mut policy, |it| it.remove_tenant(tenant));
        Self::reap(&mut policy, tenant);
    }

    pub fn expected_wait(&self, tenant: TenantId) -> Duration {
        self.policy.lock().expected_wait(tenant)
    }

    /// Takes all of `jobs`.
    pub fn submit(
        &self,
        tenant: TenantId,
        jobs: &mut SmallVec<[Job<T>; 1]>,
        priority: Priority,
        inline_cost: Duration,
    ) -> Option<InlinePermit<'_, T>> {
        let permit = |local, should_yield_first| InlinePermit {
            shared: Some(self),
            tenant,
            local,
            should_yield_first,
        };
        let kept = match self.queue_locally(tenant, jobs, inline_cost) {
            Queued::Locally { queue, should_yield_first } => {
                return Some(permit(Some(queue), should_yield_first));
            }
            Queued::No(kept) => kept.map(|it| (it.lease, it.jobs)),
        };
        let mut policy = self.policy.lock();
        let submitted = self.report(&mut policy, |it| {
            it.submit(tenant, kept, jobs.drain(..), priority, inline_cost)
        });
        match submitted {
            Submitted::Queued => None,
            Submitted::Inline { should_yield_first } => Some(permit(None, should_yield_first)),
        }
    }

    /// Reports an event to the policy, and carries out what it decides before the mutex is released.
    fn report<R>(
        &self,
        policy: &mut Policy<Engines<T>>,
        event: impl FnOnce(&mut Policy<Engines<T>>) -> R,
    ) -> R {
        let result = event(policy);
        while let Some(decision) = policy.next_decision() {
            self.carry_out(policy, decision);
        }
        result
    }

    fn carry_out(&self, policy: &mut Policy<Engines<T>>, decision: Decision<Job<T>>) {
        match decision {
            Decision::Reclaim(slot) => self.reclaim(policy, slot),
            Decision::Wake(slot) => _ = self.wake_slot[slot].notify_one(),
            // Nobody waits for the answers of a cancelled run.
            Decision::Discard(job) | Decision::Shed(job, _) if job.tag.mailbox.is_cancelled() => {}
            Decision::Discard(job) => job.tag.answer(Answer::Dropped),
            Decision::Shed(job, max_wait) => {
                let detail = format!(
                    "all engines are busy, and the run would wait more than {} for one; try again shortly, or add engines",
                    Span(max_wait)
                );
                job.tag.answer(Answer::Refused(Error::new(Code::Overloaded, detail)));
            }
        }
    }

    /// The loop of a slot's thread.
    fn serve(&self, slot: usize) {
        let mut policy = self.policy.lock();
        loop {
            match self.report(&mut policy, |it| it.next_batch(slot)) {
                Some(lease) => self.run(&mut policy, lease),
                None if policy.is_closed() => return,
                None => self.wake_slot[slot].wait(&mut policy),
            }
        }
    }

    /// Runs a batch until it ends or is preempted.
    fn run(&self, policy: &mut Guard<'_, T>, mut lease: Lease<Engines<T>>) {
        let tenant = lease.tenant();
        loop {
            let step = self.step(policy, &mut lease);
            match self.report(policy, |it| it.after_step(&mut lease, step)) {
                Verdict::Continue => {}
                Verdict::Preempt => {
                    if MutexGuard::unlocked(policy, || lease.engines.pause()) {
                        break policy.paused(lease);
                    }
                }
                Verdict::Release => break policy.release(lease),
            }
        }
        Self::reap(policy, tenant);
    }

    /// Runs one batch on the calling thread, if the policy allows it, for one step at most.
    fn drain(&self, tenant: TenantId) {
        let mut policy = self.policy.lock();
        if let Some(mut lease) = self.report(&mut policy, |it| it.begin_inline(tenant)) {
            let step = self.step(&mut policy, &mut lease);
            // The slot must be in its place before a decision to reclaim it is carried out.
            self.report(&mut policy, |it| it.end_inline(lease, step).map(|kept| self.keep(kept)));
        }
    }

    fn step(&self, policy: &mut Guard<'_, T>, lease: &mut Lease<Engines<T>>) -> Step<Job<T>> {
        let timeout = lease.timeout();
        let step = MutexGuard::unlocked(policy, || lease.engines.step(timeout));
        self.free_memory_if_needed(policy, lease, &step);
        step
    }

    fn free_memory_if_needed(
        &self,
        policy: &mut Guard<'_, T>,
        lease: &mut Lease<Engines<T>>,
        step: &Step<Job<T>>,
    ) {
        if lease.engines.take_need_for_memory() && step.running_for.is_none() {
            self.free_memory(policy, &mut lease.engines);
        }
    }

    /// Frees at once the contexts beyond the code budget, which would otherwise stay for a period or two.
    #[cold]
    fn free_memory(&self, policy: &mut Guard<'_, T>, engines: &mut Engines<T>) {
        MutexGuard::unlocked(policy, || engines.trim());
        self.report(policy, Policy::reclaim_all);
        for tenant in policy.tenants() {
            Self::trim(policy, tenant, Trim::All);
        }
    }

    /// The loop of the thread that measures load and trims idle engines.
    fn maintain(&self) {
        let mut policy = self.policy.lock();
        while !policy.is_closed() && self.wake_maintenance.wait_for(&mut policy, PERIOD).timed_out()
        {
            // Otherwise the engines of a thread that has stopped calling would never be trimmed.
            self.report(&mut policy, Policy::reclaim_all);
            for tenant in policy.tenants() {
                let Some((resources, wait)) = policy.end_period(tenant) else { continue };
                resources.account.end_period(wait);
                Self::trim(&mut policy, tenant, Trim::LongIdle);
                MutexGuard::unlocked(&mut policy, move || resources.buffers.release_idle());
                // A caller that kept its last slot has left this to us.
                Self::reap(&mut policy, tenant);
            }
        }
    }

    fn trim(policy: &mut Guard<'_, T>, tenant: TenantId, which: Trim) {
        if let Some(mut idle) = policy.take_idle(tenant, which) {
            MutexGuard::unlocked(policy, || idle.trim(|engines| engines.trim()));
            policy.return_idle(idle);
            Self::reap(policy, tenant);
        }
    }

    /// Ends the engines of a removed tenant, once none of them is in use.
    fn reap(policy: &mut Guard<'_, T>, tenant: TenantId) {
        if let Some(remains) = policy.reap(tenant) {
            MutexGuard::unlocked(policy, || drop(remains));
        }
    }
}

impl<T: Ticket> InlinePermit<'_, T> {
    /// Whether the caller should yield to its executor first, so that one batch takes other tasks' jobs too.
    pub fn should_yield_first(&self) -> bool {
        self.should_yield_first
    }

    /// Runs the short jobs at the head of the queue on this thread, or else wakes a thread for them.
    ///
    /// It blocks for about a [`QUANTUM`](crate::QUANTUM) at most, or for 5 ms if a call takes longer than
    /// it used to.
    pub fn drain(mut self) {
        match (self.shared.take(), self.local) {
            (Some(shared), Some(queue)) => shared.drain_locally(queue),
            (Some(shared), None) => shared.drain(self.tenant),
            (None, _) => {}
        }
    }

    /// Leaves the queue to the other permits, if there are any. In a local queue, each job has its own.
    pub(crate) fn pass(mut self) {
        let Some(shared) = self.shared else { return };
        if self.local.is_some() || shared.policy.lock().pass_inline(self.tenant) {
            self.shared = None;
        } else {
            self.drain();
        }
    }
}

impl<T: Ticket> Drop for InlinePermit<'_, T> {
    fn drop(&mut self) {
        match (self.shared, self.local) {
            (Some(shared), Some(queue)) => shared.decline_locally(queue),
            (Some(shared), None) => {
                shared.report(&mut shared.policy.lock(), |it| it.decline_inline(self.tenant))
            }
            (None, _) => {}
        }
    }
}
