//! A run's handle on the scheduler. It submits chains, and collects their answers.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use dandelion_compute_drivers::Chain;
use dandelion_data::Cancel;
use smallvec::SmallVec;

use crate::admission::Admitted;
use crate::job::{Job, estimate};
use crate::mailbox::{Answer, Mailbox, Tag, Ticket};
use crate::policy::{Priority, QUANTUM, SHORT_CALL, TenantId};
use crate::threads::{InlinePermit, Shared};

/// The most jobs that a run may have outstanding, for each slot.
const MAX_JOBS: usize = 1024;

/// An admitted run. Dropping it cancels all that it has submitted.
pub struct Client<'a, T: Ticket> {
    shared: &'a Shared<T>,
    tenant: TenantId,
    _admitted: Admitted<'a>,
    mailbox: Arc<Mailbox<T>>,
    unsent: SmallVec<[Job<T>; 1]>,
    /// How many jobs have no answer yet, and how long they are expected to take.
    outstanding: usize,
    cost: Duration,
}

impl<'a, T: Ticket> Client<'a, T> {
    pub(crate) fn new(
        shared: &'a Shared<T>,
        tenant: TenantId,
        admitted: Admitted<'a>,
        max_wait: Duration,
    ) -> Self {
        Self {
            shared,
            tenant,
            _admitted: admitted,
            mailbox: Arc::new(Mailbox::new(max_wait)),
            unsent: SmallVec::new(),
            outstanding: 0,
            cost: Duration::ZERO,
        }
    }

    /// Whether every chain has been answered.
    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// Whether the run should push more. It keeps two batches ahead of every slot and no further, so
    /// that other runs are not crowded out.
    pub fn has_room(&self) -> bool {
        let slots = self.shared.slots();
        let is_short = self.cost.as_nanos() < 2 * slots as u128 * QUANTUM.as_nanos();
        self.outstanding < 2 * slots || is_short && self.outstanding < slots * MAX_JOBS
    }

    /// Exempts the run from load shedding.
    pub fn never_shed(&self) {
        self.mailbox.begin();
    }

    /// Adds a chain for the next [`submit`](Self::submit). If it has a `cancel`, its failure sets that
    /// and leaves the run's other chains alone.
    pub fn push(&mut self, ticket: T, cancel: Option<Cancel>, backend: usize, chain: Chain) {
        let (mailbox, cost) = (self.mailbox.clone(), estimate(&chain));
        self.outstanding += 1;
        self.cost += cost;
        let tag = Tag { ticket, mailbox, cancel, backend, cost, retries: 0 };
        self.unsent.push(Job { chain, tag });
    }

    /// Queues the chains that have been pushed. If they are short, it wakes no thread and returns a
    /// permit for the caller to run them itself.
    pub fn submit(&mut self) -> Option<InlinePermit<'a, T>> {
        let (first, is_only) = (self.unsent.first()?, self.outstanding == 1);
        let inline_cost = match self.cost {
            _ if is_only => first.inline_cost(None, true),
            short if short <= SHORT_CALL => short,
            // Several threads would get through these sooner.
            _ => Duration::MAX,
        };
        let is_next_step = is_only && self.mailbox.has_begun();
        let priority = if is_next_step { Priority::NextStep } else { Priority::Normal };
        self.shared.submit(self.tenant, &mut self.unsent, priority, inline_cost)
    }

    /// Uses a `permit` after the caller has yielded. If another task has run this one's jobs meanwhile, those that are
    /// queued now are left to their own permits. Otherwise each task in turn would run the previous one's next job alone.
    pub fn drain_unless_served(&self, permit: InlinePermit<'a, T>) {
        if self.mailbox.len() == self.outstanding { permit.pass() } else { permit.drain() }
    }

    /// Takes the answers that have arrived. If there are none, the next one wakes `waker`.
    pub fn answers(&mut self, waker: &Waker) -> SmallVec<[(T, Answer); 1]> {
        if self.is_idle() {
            return SmallVec::new();
        }
        let (answers, cost) = self.mailbox.take(waker);
        self.outstanding -= answers.len();
        self.cost -= cost;
        answers
    }
}

impl<T: Ticket> Drop for Client<'_, T> {
    fn drop(&mut self) {
        if !self.is_idle() {
            self.mailbox.cancel();
        }
    }
}
