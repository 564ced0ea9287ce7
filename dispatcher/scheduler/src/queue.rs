//! One tenant's ready chains. Runs that have begun go on before others begin.

use std::collections::VecDeque;
use std::iter::once;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_compute_drivers::{Call, Chain};
use dandelion_data::units::Span;

use super::Ticket;
use super::client::{Answer, Mailbox};
use super::core::Core;
use super::{BRIEF, QUANTUM, TICK};
use dandelion_data::Cancel;
use dandelion_data::{Code, Error};

/// The most chains in one trip.
const MAX_TRIP: usize = 512;

/// After this many trips that begin with a next step, one does not, so that nothing waits for ever.
const MAX_PREFERRED: u32 = 15;

/// What a call costs beyond its time on the engine.
const OVERHEAD: Duration = Duration::from_nanos(200);

pub(crate) struct Task<T: Ticket> {
    pub chain: Chain,
    pub tag: Tag<T>,
}

/// All about a task that an engine does not need.
pub(crate) struct Tag<T: Ticket> {
    pub ticket: T,
    pub mailbox: Arc<Mailbox<T>>,
    pub cancel: Option<Cancel>,
    pub backend: usize,
    /// How long it was expected to take when it was submitted.
    pub cost: Duration,
    /// How often an engine has been lost under it.
    pub losses: u8,
    /// When it was first seen waiting behind long calls.
    pub waiting_since: Option<Instant>,
}

pub(crate) struct Queue<T: Ticket> {
    /// What a run that has begun submits as its only chain, and what trips have given back.
    next_steps: VecDeque<Task<T>>,
    /// The rest: first calls, and the turns of loops. Those take turns, or one loop would hold up all.
    others: VecDeque<Task<T>>,
    /// How many trips in a row have begun with a next step while others waited.
    preferred: u32,
    backlog: Duration,
    last_shed: Option<Instant>,
}

/// How long a chain is likely to take. A function that has never run is given a trip of its own.
pub(crate) fn cost(chain: &Chain) -> Duration {
    let repeats = chain.chunk_by(|a, b| Arc::ptr_eq(&a.function, &b.function));
    let each = |calls: &[Call]| OVERHEAD + calls[0].function.estimate().unwrap_or(QUANTUM);
    repeats.map(|calls| each(calls) * u32::try_from(calls.len()).unwrap_or(u32::MAX)).sum()
}

impl<T: Ticket> Tag<T> {
    pub fn is_cancelled(&self) -> bool {
        self.mailbox.is_cancelled() || self.cancel.as_ref().is_some_and(Cancel::is_set)
    }
}

impl<T: Ticket> Task<T> {
    /// Whether it is one call of a small function that has to be loaded, and is not known to be long.
    pub fn is_slight_and_cold(&self) -> bool {
        let [call] = &self.chain[..] else { return false };
        call.function.estimate().is_none_or(|estimate| estimate <= BRIEF)
            && call.function.is_slight_and_cold()
    }
}

impl<T: Ticket> Default for Queue<T> {
    fn default() -> Self {
        let (next_steps, others, preferred, backlog, last_shed) = Default::default();
        Self { next_steps, others, preferred, backlog, last_shed }
    }
}

impl<T: Ticket> Queue<T> {
    pub fn is_empty(&self) -> bool {
        self.next_steps.is_empty() && self.others.is_empty()
    }

    pub fn first(&self) -> Option<&Task<T>> {
        if self.takes_next_step() { self.next_steps.front() } else { self.others.front() }
    }

    fn takes_next_step(&self) -> bool {
        self.others.is_empty() || !self.next_steps.is_empty() && self.preferred < MAX_PREFERRED
    }

    /// How long all tasks would take one core.
    pub fn backlog(&self) -> Duration {
        self.backlog
    }

    pub fn extend(&mut self, tasks: impl Iterator<Item = Task<T>>, is_next_step: bool) {
        let lane = if is_next_step { &mut self.next_steps } else { &mut self.others };
        lane.extend(tasks.inspect(|task| self.backlog += task.tag.cost));
    }

    /// Returns tasks that a trip did not get to, ahead of all others.
    pub fn put_back(&mut self, tasks: Vec<Task<T>>) {
        for task in tasks.into_iter().rev() {
            self.backlog += task.tag.cost;
            self.next_steps.push_front(task);
        }
    }

    /// Moves tasks for one backend from the head to `core`, for as long as they `suit` it and fit in
    /// `allowance`. The first always fits.
    pub fn fill(
        &mut self,
        core: &mut Core<T>,
        allowance: Duration,
        suit: impl Fn(&Core<T>, &Task<T>) -> bool,
    ) {
        let (mut spent, mut backend) = (Duration::ZERO, None);
        loop {
            let is_next_step = self.takes_next_step();
            let lane = if is_next_step { &mut self.next_steps } else { &mut self.others };
            let Some(task) = lane.pop_front() else { return };
            let is_live = !task.tag.is_cancelled();
            if is_live {
                // By the latest estimate, which may have risen since the task was submitted.
                spent += cost(&task.chain);
                let fits =
                    backend.is_none_or(|backend| backend == task.tag.backend && spent <= allowance);
                if !fits || core.tasks() == MAX_TRIP || !suit(core, &task) {
                    return lane.push_front(task);
                }
            }
            self.backlog -= task.tag.cost;
            if is_live {
                let has_overtaken = is_next_step && !self.others.is_empty();
                self.preferred =
                    if has_overtaken { self.preferred + u32::from(backend.is_none()) } else { 0 };
                backend = Some(task.tag.backend);
                task.tag.mailbox.begin();
                core.push(task);
            } else if !task.tag.mailbox.is_cancelled() {
                task.tag.mailbox.deliver(once((&task.tag, Answer::Dropped)));
            }
        }
    }

    /// Refuses the runs that have not begun, and will not within `max_wait` or their own deadline.
    /// `wait` says how long it takes to get through some work.
    ///
    /// A task counts for no more than `pace`, the time that calls are taking on the fastest core, so
    /// that one slow call of a function does not condemn a crowd of quick ones.
    pub fn shed(
        &mut self,
        pace: Duration,
        wait: impl Fn(Duration) -> Duration,
        max_wait: Duration,
    ) {
        let now = Instant::now();
        if self.last_shed.is_some_and(|last| now - last < TICK) {
            return;
        }
        self.last_shed = Some(now);
        let mut ahead = self.next_steps.iter().map(|task| task.tag.cost.min(pace)).sum();
        self.others.retain_mut(|Task { chain, tag }| {
            let (waited, max_wait) = (now - *tag.waiting_since.get_or_insert(now), max_wait.min(tag.mailbox.max_wait));
            if !tag.mailbox.has_begun() && !tag.mailbox.is_cancelled() && waited.saturating_add(wait(ahead)) > max_wait {
                let detail = format!(
                    "all engines are busy, and the run would wait more than {} for one; try again shortly, or add engines",
                    Span(max_wait)
                );
                tag.mailbox.deliver(once((&*tag, Answer::Refused(Error::new(Code::Overloaded, detail)))));
            }
            let is_live = !tag.mailbox.is_cancelled();
            if is_live {
                let is_known = chain.iter().all(|call| call.function.estimate().is_some());
                ahead += if is_known { cost(chain).min(pace) } else { pace };
            } else {
                self.backlog -= tag.cost;
            }
            is_live
        });
    }
}
