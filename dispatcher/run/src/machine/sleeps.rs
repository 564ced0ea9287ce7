//! Exempts sleeping iterations from backpressure.
//!
//! An iteration that sleeps does no work, so it need not count against its loop's throttle, and
//! later iterations can begin their own sleeps on time. It must pass the throttle again when it
//! wakes, or thousands of iterations could all start a fetch at once.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use dandelion_data::limits::{MAX_IO_CALLS, MAX_SLEEPS};
use smallvec::SmallVec;

use super::Run;
use crate::callee::Callable;
use crate::ids::Ticket;
use crate::stage::{BUDGET_DIVISOR, Throttle};

/// Roughly the memory of a sleep. The first [`MAX_IO_CALLS`] are free, as other I/O calls are.
const WEIGHT: usize = 2048;

/// How many slots each sleep adds to the frame window.
const SLOTS: usize = 32;

#[derive(Default)]
pub(super) struct Sleeps {
    /// The sleeps whose iterations still count against their throttles.
    counted: BTreeSet<Ticket>,
    /// The other sleeps, each with the iterations of throttled loops that enclose it.
    exempt: BTreeMap<Ticket, SmallVec<[Ticket; 1]>>,
}

impl Sleeps {
    #[inline]
    fn len(&self) -> usize {
        self.counted.len() + self.exempt.len()
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.len().saturating_sub(MAX_IO_CALLS) * WEIGHT
    }
}

impl<C: Callable> Run<'_, C> {
    /// How many sleeps have begun and not ended.
    pub fn sleep_count(&self) -> usize {
        self.sleeps.len()
    }

    /// Whether another sleep may begin.
    pub fn has_room_for_a_sleep(&self) -> bool {
        self.sleep_count() < MAX_IO_CALLS
            || self.sleep_count() < MAX_SLEEPS && self.has_spare_budget()
    }

    /// Notes that an I/O call in flight is a sleep.
    pub fn begin_sleep(&mut self, ticket: Ticket) {
        self.sleeps.counted.insert(ticket);
    }

    /// Exempts the sleeping iterations from their throttles, if a stage is paused or the driver
    /// says that it `is_needed`. Returns whether there were any to exempt.
    pub fn exempt_sleepers(&mut self, is_needed: bool) -> bool {
        let is_needed = is_needed || !self.paused.is_empty();
        // Sleeping iterations keep their data, so the budget still limits them.
        if !is_needed || self.sleeps.counted.is_empty() || !self.has_spare_budget() {
            return false;
        }
        for ticket in std::mem::take(&mut self.sleeps.counted) {
            let caller = |it: &Ticket| Some(self.frames.get(it.frame)?.linkage.caller);
            let iterations: SmallVec<_> = successors(caller(&ticket), caller)
                .filter(|&it| self.throttle(it).is_some())
                .collect();
            iterations
                .iter()
                .for_each(|&iteration| self.update_throttle(iteration, Throttle::fall_asleep));
            self.sleeps.exempt.insert(ticket, iterations);
        }
        true
    }

    /// Whether the throttles of the loops that enclose a sleep allow it to end.
    pub fn may_wake(&self, ticket: Ticket) -> bool {
        let mut iterations = self.sleeps.exempt.get(&ticket).into_iter().flatten();
        iterations.all(|&iteration| self.throttle(iteration).is_none_or(Throttle::allows_iteration))
    }

    /// Notes that a sleep has ended, so that its iterations count again.
    pub fn end_sleep(&mut self, ticket: Ticket) {
        self.sleeps.counted.remove(&ticket);
        for iteration in self.sleeps.exempt.remove(&ticket).unwrap_or_default() {
            self.update_throttle(iteration, Throttle::wake);
        }
    }

    /// How many slots the sleeps add to the frame window.
    pub(super) fn window_for_sleeps(&self) -> usize {
        if self.sleep_count() > 0 && self.has_spare_budget() {
            self.sleep_count() * SLOTS
        } else {
            0
        }
    }

    fn has_spare_budget(&self) -> bool {
        self.held() <= self.budget / BUDGET_DIVISOR
    }

    fn throttle(&self, iteration: Ticket) -> Option<&Throttle> {
        self.frames.get(iteration.frame)?.stage(iteration.step)?.throttle.as_ref()
    }

    fn update_throttle(
        &mut self,
        ticket @ Ticket { frame, step, iteration }: Ticket,
        update: fn(&mut Throttle, usize),
    ) {
        if self.throttle(ticket).is_some() {
            self.notify((frame, step), 0, |it| {
                it.throttle.iter_mut().for_each(|throttle| update(throttle, iteration))
            });
        }
    }
}
