//! The slots that callers keep, as `threads::local` handles them.

use super::model::{Call, Engines};
use super::{Event, Holder, Simulation};
use crate::policy::{Engines as _, Job, Lease, SHORT_CALL, Step};

#[derive(Default)]
pub(super) struct Local {
    /// `None` during a batch.
    lease: Option<Lease<Engines>>,
    jobs: Vec<Call>,
    pub is_reclaimed: bool,
}

impl Local {
    pub fn accepts(&self, calls: &[Call]) -> bool {
        let engines = self.lease.as_ref().map(|lease| &lease.engines);
        engines.is_some_and(|it| calls.iter().all(|call| it.inline_cost(call) <= SHORT_CALL))
    }
}

impl Simulation {
    pub(super) fn keep(&mut self, lease: Lease<Engines>) {
        self.slots[lease.slot] = Holder::Keeper;
        self.locals.insert(lease.slot, Local { lease: Some(lease), ..Local::default() });
    }

    /// The slot that a caller's thread keeps for its tenant. Some callers are on threads that keep none.
    pub(super) fn own_slot(&mut self, tenant: usize) -> Option<usize> {
        let is_own = |local: &Local| local.lease.iter().any(|it| it.engines.tenant == tenant);
        let slot = self.locals.iter().find(|(_, local)| is_own(local)).map(|(&slot, _)| slot);
        slot.filter(|_| self.random.u8(..50) > 0)
    }

    pub(super) fn queue_locally(&mut self, slot: usize, calls: Vec<Call>) {
        self.locals.get_mut(&slot).unwrap().jobs.extend(calls);
        self.soon(Event::DrainLocally(slot));
    }

    pub(super) fn take_local(&mut self, slot: usize) -> (Lease<Engines>, Vec<Call>) {
        let Local { lease, jobs, .. } = self.locals.remove(&slot).unwrap();
        self.slots[slot] = Holder::Nobody;
        (lease.unwrap(), jobs)
    }

    pub(super) fn drain_locally(&mut self, slot: usize) {
        let Some(local) = self.locals.get_mut(&slot).filter(|it| !it.jobs.is_empty()) else {
            return;
        };
        if local.jobs.iter().any(Job::is_cancelled) {
            return self.return_local(slot);
        }
        let mut lease = local.lease.take().unwrap();
        self.coverage.local += local.jobs.len();
        local.jobs.drain(..).for_each(|job| lease.engines.push(job));
        self.step(lease, Event::EndLocally);
    }

    pub(super) fn end_locally(&mut self, mut lease: Lease<Engines>, step: Step<Call>) {
        self.deliver(&mut lease, &step);
        let (slot, tenant) = (lease.slot, lease.engines.tenant);
        let local = self.locals.get_mut(&slot).unwrap();
        local.lease = Some(lease);
        if step.running_for.is_some() || !step.returned.is_empty() {
            let (lease, jobs) = self.take_local(slot);
            self.coverage.handed_over += usize::from(step.running_for.is_some());
            self.policy.end_kept(lease, step, jobs);
            self.reap(tenant);
        } else if local.is_reclaimed {
            self.return_local(slot);
        }
    }

    pub(super) fn reclaim(&mut self, slot: usize) {
        let local = self.locals.get_mut(&slot).unwrap();
        local.is_reclaimed = true;
        self.coverage.reclaimed += 1;
        if local.lease.is_some() {
            let (lease, jobs) = self.take_local(slot);
            self.policy.give_back(lease, jobs);
        }
    }

    fn return_local(&mut self, slot: usize) {
        let (lease, jobs) = self.take_local(slot);
        let tenant = lease.engines.tenant;
        self.policy.give_back(lease, jobs);
        self.reap(tenant);
    }
}
