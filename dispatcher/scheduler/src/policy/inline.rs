//! Takes submissions, and decides whether their caller runs them itself (flat combining).
//!
//! There is one rule: a job runs inline if its inline cost is within [`Streaks::inline_limit`].

use std::time::Duration;

use super::{Engines, FIRST_TIMEOUT, Lease, Policy, Priority, QUANTUM, SHORT_CALL, Step, TenantId};

/// After this many in a row, the scheduler expects more of the same, and tests that once in as many.
const STREAK: usize = 16;

/// The most work that one inline batch takes, unless its first job alone is more.
const MAX_INLINE_BATCH: Duration = SHORT_CALL.saturating_mul(4);

pub(crate) enum Submitted {
    /// A thread will run the jobs.
    Queued,
    /// The caller has a permit, and must report `begin_inline` or `decline_inline`.
    Inline { should_yield_first: bool },
}

#[derive(Default)]
pub(super) struct Streaks {
    /// How many submissions in a row have found the whole scheduler idle.
    idle: usize,
    /// How many permits in a row have found no other caller's jobs to combine with.
    uncombined: usize,
}

impl Streaks {
    /// How long a caller may be blocked by one job. A lone caller on an idle worker would otherwise only
    /// wait for two threads to wake, so it gets longer. Now and then it does not, so that its executor
    /// gets to poll sockets and timers.
    fn inline_limit(&self) -> Duration {
        if self.idle > STREAK && !self.idle.is_multiple_of(STREAK) { QUANTUM } else { SHORT_CALL }
    }

    /// Yielding can wake another of the executor's threads, so a caller that has been alone seldom does.
    fn should_yield_first(&self) -> bool {
        self.uncombined < STREAK || self.uncombined.is_multiple_of(STREAK)
    }
}

impl<E: Engines> Policy<E> {
    /// A run submits jobs, which would block their caller for at least `inline_cost`.
    pub fn submit(
        &mut self,
        id: TenantId,
        jobs: impl Iterator<Item = E::Job>,
        priority: Priority,
        inline_cost: Duration,
    ) -> Submitted {
        let is_idle = self.free.len() == self.limits.slots && self.waiting().next().is_none();
        self.streaks.idle = if is_idle { self.streaks.idle + 1 } else { 0 };
        self.mark_runnable(id).queue.extend(jobs, priority);
        if inline_cost > self.streaks.inline_limit() {
            self.wake_if_needed();
            return Submitted::Queued;
        }
        self.tenants[id].permits += 1;
        Submitted::Inline { should_yield_first: self.streaks.should_yield_first() }
    }

    /// A caller drops its permit.
    pub fn decline_inline(&mut self, id: TenantId) {
        self.tenants[id].permits -= 1;
        self.wake_if_needed();
    }

    /// A caller uses its permit. It gets the short jobs at the head of its tenant's queue, if there is a
    /// free slot and an idle engine set that is warm for them.
    pub fn begin_inline(&mut self, id: TenantId) -> Option<Lease<E>> {
        let tenant = &mut self.tenants[id];
        tenant.permits -= 1;
        let is_alone = tenant.permits == 0 && !tenant.queue.is_empty();
        self.streaks.uncombined = if is_alone { self.streaks.uncombined + 1 } else { 0 };

        let limit = self.streaks.inline_limit();
        let is_cheap = |engines: &E, job: &E::Job| engines.inline_cost(job) <= limit;
        // While batches are paused, only `next_batch` can tell whether another may start.
        let head = tenant.queue.head().filter(|_| tenant.paused.is_empty());
        let warm =
            head.and_then(|job| tenant.idle.iter().rposition(|it| is_cheap(&it.engines, job)));
        let Some((warm, slot)) = warm.and_then(|warm| Some((warm, self.free.pop()?))) else {
            self.wake_if_needed();
            return None;
        };
        let mut engines = tenant.idle.remove(warm).engines;
        tenant.queue.fill(&mut engines, MAX_INLINE_BATCH, is_cheap, &mut self.decisions);
        tenant.running += 1;
        let lease = Lease::new(engines, id, slot, FIRST_TIMEOUT);
        if lease.jobs == 0 {
            // The jobs at the head had been cancelled.
            self.free.push(slot);
            self.release(lease);
            self.wake_if_unattended();
            return None;
        }
        if !tenant.queue.is_empty() {
            self.wake_if_needed();
        }
        Some(lease)
    }

    /// A caller has run its batch for one step. If that was not enough, the slot's thread takes over.
    pub fn end_inline(&mut self, lease: Lease<E>, step: Step<E::Job>) {
        let slot = lease.slot;
        self.account(lease.tenant, step.time, step.returned);
        self.slots[slot].call_time = Duration::ZERO;
        if step.running_for.is_some() {
            self.slots[slot].handed_over = Some((lease.tenant, lease.engines));
            self.wake(slot);
        } else {
            self.free.push(slot);
            self.release(lease);
        }
        self.wake_if_unattended();
    }

    /// Wakes a thread, unless all the waiting work will be drained by callers with permits.
    fn wake_if_unattended(&mut self) {
        if self.waiting().any(|(_, tenant)| tenant.permits == 0 || !tenant.paused.is_empty()) {
            self.wake_if_needed();
        }
    }
}
