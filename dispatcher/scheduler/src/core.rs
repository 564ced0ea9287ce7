//! One tenant's engine of each backend, and the trip that one of them is on.

use std::iter::once;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_compute_drivers::{
    Allowance, Backend, Chain, Engine, FailureKind, Input, Report, Trip,
};
use dandelion_data::Item;

use super::TICK;
use super::Ticket;
use super::client::Answer;
use super::queue::{Tag, Task};
use dandelion_data::{Code, Error};

/// How often a call is tried again after its engine is lost or stalled, before it is taken to be the cause.
const MAX_LOSSES: u8 = 2;

/// A step that overruns by this much shows that the worker has been stopped, frozen or starved.
const STALL: Duration = Duration::from_secs(1);

/// An input of up to this weight is copied in a few microseconds.
const SMALL_SET: usize = 128 << 10;

pub(crate) struct Core<T: Ticket> {
    /// How many rounds have begun since its last trip.
    pub idle_rounds: u32,
    backends: Arc<[Arc<dyn Backend>]>,
    budget: Allowance,
    engines: Vec<Box<dyn Engine>>,
    /// The trip's tasks, taken apart.
    chains: Vec<Chain>,
    tags: Vec<Tag<T>>,
    is_started: bool,
    /// For how long the worker has stood still during the trip.
    stalled: Duration,
    /// How many of them have been answered, and the reports on the next ones.
    answered: usize,
    reports: Vec<Report>,
    pub is_paused: bool,
    /// Whether a call has just found the host's memory full, and is to be tried again once idle cores have rested.
    pub wants_memory: bool,
}

impl<T: Ticket> Core<T> {
    pub fn new(backends: Arc<[Arc<dyn Backend>]>, budget: Allowance) -> Self {
        let engines = backends.iter().map(|backend| backend.engine(budget.clone())).collect();
        let (chains, tags, reports) = Default::default();
        Self {
            idle_rounds: 0,
            backends,
            budget,
            engines,
            chains,
            tags,
            is_started: false,
            stalled: Duration::ZERO,
            answered: 0,
            reports,
            is_paused: false,
            wants_memory: false,
        }
    }

    pub fn tasks(&self) -> usize {
        self.tags.len()
    }

    /// Whether it has a trip to make or to finish.
    pub fn is_away(&self) -> bool {
        !self.tags.is_empty()
    }

    /// Whether `task` is likely to end within `longest`, with little to load, to reset or to copy.
    pub fn can_hurry(&self, task: &Task<T>, longest: Duration) -> bool {
        let is_small = |input: &Input| match input {
            Input::Set(set) => {
                let weight = |item: &Item| Item::OVERHEAD + item.name().len() + item.size();
                set.len() <= SMALL_SET / Item::OVERHEAD
                    && set.iter().map(weight).sum::<usize>() <= SMALL_SET
            }
            Input::Previous { .. } => true,
        };
        let engine = &self.engines[task.tag.backend];
        if engine.runs_on_the_caller() {
            return false;
        }
        let mut repeats = task.chain.chunk_by(|a, b| Arc::ptr_eq(&a.function, &b.function));
        let is_hot = task.tag.cost <= longest && repeats.all(|it| engine.is_ready(&it[0].function));
        (is_hot || !self.is_away() && engine.loads_in_passing() && task.is_slight_and_cold())
            && task.chain.iter().flat_map(|call| &call.inputs).all(is_small)
    }

    pub fn push(&mut self, Task { chain, tag }: Task<T>) {
        self.chains.push(chain);
        self.tags.push(tag);
    }

    pub fn rest(&mut self) {
        self.engines.iter_mut().for_each(|engine| engine.rest());
    }

    /// Stops its running call until the next step, if its engine can. One that is to be cancelled goes on.
    pub fn pause(&mut self) -> bool {
        let running = self.tags.get(self.answered).filter(|tag| !tag.is_cancelled());
        self.is_paused = running.is_some_and(|tag| self.engines[tag.backend].pause());
        self.is_paused
    }

    /// Takes the trip further, for at most `patience` from `now`, and delivers what has finished. Gives back
    /// the tasks that it will not get to: a trip that outlasts `patience` keeps only its running one.
    pub fn step(&mut self, now: Instant, patience: Duration) -> (Trip, Vec<Task<T>>) {
        // A bug in a driver must fail its calls, and not leave their runs waiting for ever.
        catch_unwind(AssertUnwindSafe(|| self.try_step(now, patience))).unwrap_or_else(|_| {
            for tag in self.tags.iter().skip(self.answered) {
                let error = Error::new(
                    Code::Internal,
                    "an engine's driver failed; the worker's log has the cause",
                );
                tag.mailbox.deliver(once((tag, Answer::Refused(error))));
            }
            *self = Self::new(self.backends.clone(), self.budget.clone());
            (Trip::Ended, Vec::new())
        })
    }

    fn try_step(&mut self, started: Instant, patience: Duration) -> (Trip, Vec<Task<T>>) {
        let backend = self.tags[0].backend;
        let engine = &mut self.engines[backend];
        if !std::mem::replace(&mut self.is_started, true) {
            (self.idle_rounds, self.stalled) = (0, Duration::ZERO);
            engine.start(&self.chains);
        } else if std::mem::take(&mut self.is_paused) {
            engine.resume();
        }
        let trip = engine.wait(&self.chains, patience, &mut self.reports);
        let now = Instant::now();
        if now - started > patience + STALL {
            self.stalled += now - started;
        }
        self.forgive();
        self.deliver(now);

        let engine = &mut self.engines[backend];
        let needed = match trip {
            Trip::Ended => self.answered,
            Trip::Running(elapsed) => {
                let needed = engine.recall(&self.chains).clamp(self.answered, self.tags.len());
                // Stopping a call can cost its context, so one that may be nearly done is let be.
                if elapsed >= TICK / 2
                    && self.tags.get(self.answered).is_some_and(|tag| tag.is_cancelled())
                {
                    engine.abort();
                }
                needed
            }
        };
        let unneeded = self.chains.drain(needed..).zip(self.tags.drain(needed..));
        let returned = unneeded.map(|(chain, tag)| Task { chain, tag }).collect();
        if trip == Trip::Ended {
            self.chains.clear();
            self.tags.clear();
            (self.is_started, self.answered) = (false, 0);
        }
        (trip, returned)
    }

    /// An engine can be lost for reasons that have nothing to do with the call that it was running, a
    /// deadline can pass while the worker stands still, and idle contexts can hold the memory. That call is pure, so it simply runs again.
    fn forgive(&mut self) {
        let count = self.reports.len();
        let Some(last) = self.reports.last_mut() else { return };
        let index = self.answered + count - 1;
        let is_blameless = match last.failure.as_ref().map(|failure| failure.kind) {
            Some(FailureKind::Lost) => true,
            Some(FailureKind::HostFull { .. }) => {
                self.wants_memory = self.tags[index].losses == 0;
                self.wants_memory
            }
            Some(FailureKind::Timeout) => self.chains[index]
                .get(last.records.len())
                .is_some_and(|call| self.stalled > call.function.timeout() / 10),
            _ => false,
        };
        if is_blameless {
            let tag = &mut self.tags[index];
            if !last.records.is_empty() {
                last.failure = None;
            } else if tag.losses < MAX_LOSSES {
                tag.losses += 1;
                self.reports.pop();
            }
        }
    }

    fn deliver(&mut self, now: Instant) {
        let tags = &self.tags[self.answered..][..self.reports.len()];
        self.answered += tags.len();
        // They ran one after another, and the last has just ended.
        let mut ended = Some(now);
        for report in self.reports.iter_mut().rev() {
            (report.ended, ended) = (ended, ended.and_then(|it| it.checked_sub(report.elapsed())));
        }
        let mut answers = self.reports.drain(..).map(Answer::Ran);
        for tags in tags.chunk_by(|a, b| Arc::ptr_eq(&a.mailbox, &b.mailbox)) {
            tags[0].mailbox.deliver(tags.iter().zip(&mut answers));
        }
    }
}
