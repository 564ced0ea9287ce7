//! Takes submissions, and decides whether their caller runs them itself (flat combining).
//!
//! There is one rule: a job runs inline if its inline cost is within [`Streaks::inline_limit`]. And once such
//! jobs are frequent, the caller keeps its slot for its next ones, until other work lacks a slot.

use std::time::Duration;

use super::{
    Decision, Engines, FIRST_TIMEOUT, Lease, Policy, Priority, QUANTUM, SHORT_CALL, Step, TenantId,
};

/// After this many in a row, the scheduler expects more of the same, and tests that once in as many.
const STREAK: usize = 16;

/// The most work that one inline batch takes, unless its first job alone is more.
pub(crate) const MAX_INLINE_BATCH: Duration = SHORT_CALL.saturating_mul(4);

pub(crate) enum Submitted {
    /// A thread will run the jobs.
    Queued,
    /// The caller has a permit, and must report `begin_inline`, `pass_inline` or `decline_inline`.
    Inline { should_yield_first: bool },
}

#[derive(Default)]
pub(super) struct Streaks {
    /// How many submissions in a row have found the whole scheduler idle.
    idle: usize,
    /// How many inline batches have ended since all slots were last reclaimed.
    batches: usize,
    combining: Combining,
}

/// How many permits in a row have found no other caller's jobs to combine with.
#[derive(Default)]
pub(crate) struct Combining(usize);

impl Streaks {
    /// How long a caller may be blocked by one job. A lone caller on an idle worker would otherwise only
    /// wait for two threads to wake, so it gets longer. Now and then it does not, so that its executor
    /// gets to poll sockets and timers.
    fn inline_limit(&self) -> Duration {
        if self.idle > STREAK && !self.idle.is_multiple_of(STREAK) { QUANTUM } else { SHORT_CALL }
    }
}

impl Combining {
    pub fn note(&mut self, is_alone: bool) {
        self.0 = if is_alone { self.0 + 1 } else { 0 };
    }

    /// Yielding can wake another of the executor's threads, so a caller that has been alone seldom does.
    pub fn should_yield_first(&self) -> bool {
        self.0 < STREAK || self.0.is_multiple_of(STREAK)
    }
}

impl<E: Engines> Policy<E> {
    /// A run submits jobs, which would block their caller for at least `inline_cost`. That gives back the slot that it has
    /// `kept`, with the jobs that waited for that.
    pub fn submit(
        &mut self,
        id: TenantId,
        kept: Option<(Lease<E>, Vec<E::Job>)>,
        jobs: impl Iterator<Item = E::Job>,
        priority: Priority,
        inline_cost: Duration,
    ) -> Submitted {
        let had_slot = kept.map(|(lease, jobs)| self.take_back(lease, jobs)).is_some();
        let is_idle = self.free.len() == self.limits.slots && self.waiting().next().is_none();
        self.streaks.idle = if is_idle { self.streaks.idle + 1 } else { 0 };
        self.mark_runnable(id).queue.extend(jobs, priority);
        if inline_cost > self.streaks.inline_limit() {
            self.wake_if_needed();
            return Submitted::Queued;
        }
        self.tenants[id].permits += 1;
        if had_slot {
            self.wake_if_unattended();
        } else if self.free.is_empty() {
            self.reclaim_one();
        }
        Submitted::Inline { should_yield_first: self.streaks.combining.should_yield_first() }
    }

    /// A caller drops its permit.
    pub fn decline_inline(&mut self, id: TenantId) {
        self.tenants[id].permits -= 1;
        self.wake_if_needed();
    }

    /// A caller whose jobs have been run gives up its permit. It must use the last one, and is then told `false`.
    pub fn pass_inline(&mut self, id: TenantId) -> bool {
        let permits = &mut self.tenants[id].permits;
        let has_others = *permits > 1;
        *permits -= usize::from(has_others);
        has_others
    }

    /// A caller uses its permit. It gets the short jobs at the head of its tenant's queue, if there is a
    /// free slot and an idle engine set that is warm for them.
    pub fn begin_inline(&mut self, id: TenantId) -> Option<Lease<E>> {
        let tenant = &mut self.tenants[id];
        tenant.permits -= 1;
        let is_alone = tenant.permits == 0 && !tenant.queue.is_empty();
        self.streaks.combining.note(is_alone);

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
        let is_short = head.is_some_and(|job| engines.inline_cost(job) <= SHORT_CALL);
        tenant.queue.fill(&mut engines, MAX_INLINE_BATCH, is_cheap, &mut self.decisions);
        tenant.running += 1;
        let lease = Lease { is_short, ..Lease::new(engines, id, slot, FIRST_TIMEOUT) };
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

    /// A caller has run its batch for one step. If that was not enough, the slot's thread takes over. Returns the lease if
    /// the caller may keep it.
    pub fn end_inline(&mut self, lease: Lease<E>, step: Step<E::Job>) -> Option<Lease<E>> {
        self.streaks.batches += 1;
        let is_done = lease.is_short && step.running_for.is_none() && step.returned.is_empty();
        let is_wanted = self.free.is_empty() && self.waiting().next().is_some();
        if !is_done
            || is_wanted
            || self.streaks.batches <= STREAK
            || self.tenants[lease.tenant].is_removed
        {
            self.finish_inline(lease, step);
            return None;
        }
        self.account(lease.tenant, step.time, step.returned);
        self.slots[lease.slot].call_time = Duration::ZERO;
        self.kept.push_back(lease.slot);
        self.wake_if_unattended();
        Some(lease)
    }

    pub fn reclaim_all(&mut self) {
        self.streaks.batches = 0;
        self.decisions.extend(self.kept.drain(..).map(Decision::Reclaim));
    }

    pub(super) fn reclaim_one(&mut self) {
        self.decisions.extend(self.kept.pop_front().map(Decision::Reclaim));
    }

    /// A caller gives back a slot that it has kept, with the jobs that waited for that. Its batches there are not charged,
    /// since nobody else wanted that time.
    pub fn give_back(&mut self, lease: Lease<E>, jobs: Vec<E::Job>) {
        self.take_back(lease, jobs);
        self.wake_if_unattended();
    }

    /// The same after a step that has left something to do.
    pub fn end_kept(&mut self, lease: Lease<E>, step: Step<E::Job>, jobs: Vec<E::Job>) {
        self.end_keeping(&lease, jobs);
        self.finish_inline(lease, step);
    }

    fn take_back(&mut self, lease: Lease<E>, jobs: Vec<E::Job>) {
        self.end_keeping(&lease, jobs);
        self.free.push(lease.slot);
        self.release(lease);
    }

    fn end_keeping(&mut self, lease: &Lease<E>, jobs: Vec<E::Job>) {
        self.kept.retain(|&slot| slot != lease.slot);
        if !jobs.is_empty() {
            self.mark_runnable(lease.tenant).queue.extend(jobs.into_iter(), Priority::Normal);
        }
    }

    fn finish_inline(&mut self, lease: Lease<E>, step: Step<E::Job>) {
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
