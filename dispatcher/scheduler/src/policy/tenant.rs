//! One tenant's queue, engine sets and virtual runtime.

use std::collections::VecDeque;
use std::time::Duration;

use super::queue::Queue;
use super::{Decision, Engines, Job, Limits, QUANTUM, SHORT_CALL, scale};

/// With a slice, how many calls of one tenant may be paused for each slot. Each holds its memory and an
/// engine. Beyond this only calls that are known to be short start, and beyond one more, none does.
pub(super) const MAX_PAUSED: usize = 4;

pub(super) struct Tenant<E: Engines> {
    pub queue: Queue<E::Job>,
    /// The engine sets that have no batch, with the most recently used one last.
    pub idle: Vec<Idle<E>>,
    /// The engine sets whose batch has been preempted, with the next to resume first.
    pub paused: VecDeque<E>,
    /// How many slots it holds.
    pub running: u32,
    /// How many threads have taken out some of its idle sets to trim them.
    pub trimming: u32,
    /// How many of its callers hold an inline permit.
    pub permits: usize,
    pub is_removed: bool,
    pub resources: E::Resources,
    weight: u32,
    /// Its virtual runtime: the time that it has had slots for, divided by its weight.
    vruntime: Duration,
    /// Whether its next slot goes to a paused batch rather than to the queue.
    resumes_next: bool,
}

pub(super) struct Idle<E> {
    pub engines: E,
    /// How many periods of maintenance have ended since its last batch.
    pub periods: u32,
}

/// What a tenant does with a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Resume,
    Start,
}

impl<E> From<E> for Idle<E> {
    fn from(engines: E) -> Self {
        Self { engines, periods: 0 }
    }
}

impl<E: Engines> Tenant<E> {
    pub fn new(weight: u32, resources: E::Resources) -> Self {
        Self {
            queue: Queue::new(),
            idle: Vec::new(),
            paused: VecDeque::new(),
            running: 0,
            trimming: 0,
            permits: 0,
            is_removed: false,
            resources,
            weight: weight.max(1),
            vruntime: Duration::ZERO,
            resumes_next: false,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || !self.paused.is_empty()
    }

    /// The lowest rank gets the next slot. The slots that a tenant holds count before they are charged,
    /// or it would take every free one.
    pub fn rank(&self) -> Duration {
        self.vruntime + QUANTUM * self.running / self.weight
    }

    pub fn vruntime(&self) -> Duration {
        self.vruntime
    }

    /// A tenant earns no credit while it has no work.
    pub fn catch_up(&mut self, min_vruntime: Duration) {
        self.vruntime = self.vruntime.max(min_vruntime);
    }

    pub fn charge(&mut self, time: Duration) {
        self.vruntime += time / self.weight;
    }

    /// New and paused batches alternate, while the tenant may start new ones.
    pub fn next_action(&self, limits: &Limits) -> Option<Action> {
        let may_start = self.queue.head().is_some_and(|job| {
            let Some(slice) = limits.slice else {
                // It has no more under way than it would have if it were alone.
                return self.paused.len() + (self.running as usize) < limits.slots;
            };
            let paused = self.paused.len() / limits.slots;
            paused < MAX_PAUSED || paused == MAX_PAUSED && job.cost() < slice
        });
        if !self.paused.is_empty() && (self.resumes_next || !may_start) {
            Some(Action::Resume)
        } else {
            may_start.then_some(Action::Start)
        }
    }

    /// Takes a batch for a slot. There is none if all the queued jobs have been cancelled.
    pub fn take_batch(
        &mut self,
        action: Action,
        limits: &Limits,
        decisions: &mut VecDeque<Decision<E::Job>>,
    ) -> Option<E> {
        self.resumes_next = action == Action::Start;
        let engines = match action {
            Action::Resume => self.paused.pop_front()?,
            Action::Start => {
                let index = self.choose_idle(limits.slots);
                let engines = &mut self.idle[index].engines;
                // A batch takes one slot's share of the queue, so that a burst spreads over all slots.
                let share = scale(self.queue.backlog(), 1, limits.slots).clamp(SHORT_CALL, QUANTUM);
                self.queue.fill(engines, share, |_, _| true, decisions);
                if engines.jobs() == 0 {
                    return None;
                }
                self.idle.remove(index).engines
            }
        };
        self.running += 1;
        Some(engines)
    }

    /// The index of the idle set for the job at the head of the queue. One that has its function comes first, or else
    /// every function would end up loaded in every set, and the budget for contexts would hold that many times fewer.
    fn choose_idle(&mut self, slots: usize) -> usize {
        if self.idle.is_empty() {
            self.idle.push(E::create(&self.resources).into());
        }
        let head = self.queue.head();
        let has_context = |idle: &Idle<E>| head.is_some_and(|job| idle.engines.has_context(job));
        // Surplus sets must stay unused, so that they end.
        let newer = self.idle.iter().rev().take(slots).position(has_context).unwrap_or(0);
        self.idle.len() - 1 - newer
    }
}
