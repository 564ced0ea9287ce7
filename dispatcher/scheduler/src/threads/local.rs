//! Local queues, with which a thread that makes one short call after another takes no lock that cores share.
//!
//! The policy lets such a thread *keep* a slot and an engine set between its batches. Its tasks' jobs then wait in that
//! slot's local queue, and the thread runs them itself. The policy *reclaims* a kept slot as soon as any work lacks one.
//!
//! Nobody takes the policy's mutex while holding a queue's, and a reclaim never waits for a queue's. It sets a flag and
//! then tries the lock, and whoever holds that reads the flag after unlocking, as in Dekker's algorithm.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Engines, Shared};
use crate::job::Job;
use crate::mailbox::Ticket;
use crate::policy::{
    Combining, Engines as _, Lease, MAX_INLINE_BATCH, Policy, SHORT_CALL, TenantId,
};

thread_local! {
    /// The slot that this thread has last kept.
    static SLOT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Each has cache lines of its own.
#[repr(align(128))]
pub(super) struct Local<T: Ticket> {
    is_reclaimed: AtomicBool,
    /// How many times it has been kept.
    generation: AtomicUsize,
    kept: Mutex<Option<Kept<T>>>,
}

pub(super) struct Kept<T: Ticket> {
    pub lease: Lease<Engines<T>>,
    /// Each has a permit that is still to be used.
    pub jobs: Vec<Job<T>>,
    cost: Duration,
    thread: usize,
    combining: Combining,
}

/// A local queue, until its slot is given back. Its jobs are then the policy's.
#[derive(Clone, Copy)]
pub(super) struct QueueId {
    slot: usize,
    generation: usize,
}

pub(super) enum Queued<T: Ticket> {
    Locally {
        queue: QueueId,
        should_yield_first: bool,
    },
    /// The jobs are for the policy, and so is the slot that this thread had kept.
    No(Option<Kept<T>>),
}

impl<T: Ticket> Default for Local<T> {
    fn default() -> Self {
        Self { is_reclaimed: false.into(), generation: 0.into(), kept: None.into() }
    }
}

fn this_thread() -> usize {
    SLOT.with(|slot| std::ptr::from_ref(slot).addr())
}

impl<T: Ticket> Shared<T> {
    /// Lets this thread keep the slot of `lease`. The caller holds the policy's mutex.
    pub(super) fn keep(&self, lease: Lease<Engines<T>>) {
        let local = &self.locals[lease.slot()];
        SLOT.set(Some(lease.slot()));
        local.is_reclaimed.store(false, Relaxed);
        local.generation.fetch_add(1, Relaxed);
        let (jobs, cost, combining) = Default::default();
        *local.kept.lock() = Some(Kept { lease, jobs, cost, thread: this_thread(), combining });
    }

    /// Takes back a kept slot, or has the thread that is using it give it back.
    pub(super) fn reclaim(&self, policy: &mut Policy<Engines<T>>, slot: usize) {
        let local = &self.locals[slot];
        local.is_reclaimed.store(true, Relaxed);
        fence(SeqCst);
        if let Some(kept) = local.kept.try_lock().and_then(|mut it| it.take()) {
            policy.give_back(kept.lease, kept.jobs);
        }
    }

    /// Moves `jobs` to this thread's local queue, if it has one and they would all run inline there.
    #[inline]
    pub(super) fn queue_locally(
        &self,
        tenant: TenantId,
        jobs: &mut SmallVec<[Job<T>; 1]>,
        inline_cost: Duration,
    ) -> Queued<T> {
        let lock = |slot: usize| Some((slot, self.locals.get(slot)?.kept.try_lock()?));
        let Some((slot, mut guard)) = SLOT.get().and_then(lock) else { return Queued::No(None) };
        let queued = match guard.as_mut().filter(|kept| kept.thread == this_thread()) {
            Some(kept) if kept.lease.tenant() == tenant && kept.accepts(jobs, inline_cost) => {
                kept.cost += inline_cost;
                kept.jobs.extend(jobs.drain(..));
                let queue =
                    QueueId { slot, generation: self.locals[slot].generation.load(Relaxed) };
                Queued::Locally { queue, should_yield_first: kept.combining.should_yield_first() }
            }
            own => {
                SLOT.set(None);
                Queued::No(if own.is_some() { guard.take() } else { None })
            }
        };
        self.unlock(slot, guard);
        queued
    }

    /// Runs all the jobs of a local queue, for one step at most. Whatever is left goes to the policy, with the slot.
    pub(super) fn drain_locally(&self, queue: QueueId) {
        let (slot, Some(mut guard)) = (queue.slot, self.lock(queue)) else { return };
        let Some(kept) = guard.as_mut().filter(|kept| !kept.jobs.is_empty()) else {
            return self.unlock(slot, guard);
        };
        let Kept { lease, jobs, cost, combining, .. } = kept;
        combining.note(jobs.len() == 1);
        *cost = Duration::ZERO;
        // Another batch may have changed what they cost since they were queued.
        let mut rest = Vec::new();
        for job in jobs.drain(..) {
            match !job.tag.is_cancelled() && lease.engines.inline_cost(&job) <= SHORT_CALL {
                true => lease.engines.push(job),
                false => rest.push(job),
            }
        }
        let (timeout, engines) = (lease.timeout(), &mut lease.engines);
        let step = (engines.jobs() > 0).then(|| engines.step(timeout));
        let has_ended = step.iter().all(|it| it.running_for.is_none() && it.returned.is_empty());
        if has_ended && rest.is_empty() && !engines.needs_memory() {
            return self.unlock(slot, guard);
        }
        let Some(Kept { mut lease, .. }) = guard.take() else { return };
        drop(guard);
        let mut policy = self.policy.lock();
        match step {
            Some(step) => {
                self.free_memory_if_needed(&mut policy, &mut lease, &step);
                self.report(&mut policy, |it| it.end_kept(lease, step, rest));
            }
            None => self.report(&mut policy, |it| it.give_back(lease, rest)),
        }
    }

    /// Hands a local queue to the policy, when a permit for it has been dropped.
    #[cold]
    pub(super) fn decline_locally(&self, queue: QueueId) {
        let kept = self.lock(queue).and_then(|mut guard| guard.take());
        self.give_back(kept);
    }

    /// A permit that has outlasted its queue must not wait for the batch of the slot's next keeper.
    #[inline]
    fn lock(
        &self,
        QueueId { slot, generation }: QueueId,
    ) -> Option<MutexGuard<'_, Option<Kept<T>>>> {
        let local = &self.locals[slot];
        (local.generation.load(Relaxed) == generation).then(|| local.kept.lock())
    }

    #[inline]
    fn unlock(&self, slot: usize, guard: MutexGuard<'_, Option<Kept<T>>>) {
        drop(guard);
        fence(SeqCst);
        let local = &self.locals[slot];
        if local.is_reclaimed.load(Relaxed) {
            let kept = local.kept.try_lock().and_then(|mut it| it.take());
            self.give_back(kept);
        }
    }

    fn give_back(&self, kept: Option<Kept<T>>) {
        let Some(Kept { lease, jobs, .. }) = kept else { return };
        self.report(&mut self.policy.lock(), |it| it.give_back(lease, jobs));
    }
}

impl<T: Ticket> Kept<T> {
    /// Whether one batch could take these too. Only its first job may load a function.
    fn accepts(&self, jobs: &[Job<T>], inline_cost: Duration) -> bool {
        let backend = self.jobs.first().or(jobs.first()).map(|job| job.tag.backend);
        let fits = |(index, job): (usize, &Job<T>)| {
            let is_first = self.jobs.is_empty() && index == 0;
            Some(job.tag.backend) == backend
                && self.lease.engines.cost_of(job, is_first) <= SHORT_CALL
        };
        inline_cost <= SHORT_CALL
            && self.cost + inline_cost <= MAX_INLINE_BATCH
            && jobs.iter().enumerate().all(fits)
    }
}
