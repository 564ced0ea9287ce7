//! Simulated runs, calls and engines.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use dandelion_test_support::Rng;

use super::{micros, millis};
use crate::policy::{self, Job, QUANTUM, Step};

/// What the callers of one tenant do.
#[derive(Clone, Debug)]
pub struct Workload {
    pub weight: u32,
    pub callers: usize,
    /// The longest that a caller waits between two runs.
    pub think: Duration,
    /// How many steps a run has, and the most jobs in one step.
    pub steps: usize,
    pub fan_out: usize,
    pub call_time: Range<Duration>,
    /// The share of calls that take far longer than their estimate, and of runs that are cancelled.
    pub surprises: f64,
    pub cancels: f64,
    /// Whether an eighth of the calls are for a backend that cannot run inline.
    pub mixes_backends: bool,
    /// Among how many functions each call is drawn.
    pub functions: usize,
}

pub struct Run {
    pub tenant: usize,
    pub arrived: Duration,
    /// How many steps it has not yet submitted, and how many jobs of the current one have no answer.
    pub steps: Cell<usize>,
    pub outstanding: Cell<usize>,
    pub has_begun: Cell<bool>,
    pub has_had_engine: Cell<bool>,
    pub has_ended: Cell<bool>,
    pub is_cancelled: Cell<bool>,
}

pub struct Call {
    pub run: Rc<Run>,
    backend: usize,
    function: usize,
    /// `None` for a function that has never run.
    estimate: Option<Duration>,
    /// How long it really takes, and how much of that it has had.
    length: Duration,
    done: Duration,
}

pub struct Engines {
    pub tenant: usize,
    batch: VecDeque<Call>,
    answered: Vec<Rc<Run>>,
    has_run: bool,
    /// The functions that it has been given.
    pub loaded: BTreeSet<usize>,
}

impl Workload {
    /// Callers that never pause, and whose runs are one call of a known length.
    pub fn busy(callers: usize, call_time: Range<Duration>) -> Self {
        let (think, surprises, cancels) = (micros(100), 0.0, 0.0);
        Self {
            weight: 1,
            callers,
            think,
            steps: 1,
            fan_out: 1,
            call_time,
            surprises,
            cancels,
            mixes_backends: true,
            functions: 1,
        }
    }

    pub fn call(&self, run: &Rc<Run>, random: &mut Rng) -> Call {
        let Range { start, end } = self.call_time;
        let usual = start + (end - start).mul_f64(random.f64());
        let is_surprise = random.f64() < self.surprises;
        Call {
            run: run.clone(),
            backend: usize::from(random.u8(..8) == 0 && self.mixes_backends),
            function: random.usize(..self.functions),
            estimate: (!is_surprise || random.bool()).then_some(usual),
            length: if is_surprise { usual + millis(random.u64(1..30)) } else { usual },
            done: Duration::ZERO,
        }
    }
}

impl Run {
    pub fn new(tenant: usize, workload: &Workload, now: Duration) -> Self {
        Self {
            tenant,
            arrived: now,
            steps: workload.steps.into(),
            outstanding: 0.into(),
            has_begun: false.into(),
            has_had_engine: false.into(),
            has_ended: false.into(),
            is_cancelled: false.into(),
        }
    }
}

impl Job for Call {
    fn backend(&self) -> usize {
        self.backend
    }

    fn submitted_cost(&self) -> Duration {
        self.cost()
    }

    fn cost(&self) -> Duration {
        self.estimate.unwrap_or(QUANTUM)
    }

    fn is_measured(&self) -> bool {
        self.estimate.is_some()
    }

    fn is_cancelled(&self) -> bool {
        self.run.is_cancelled.get()
    }

    fn max_wait(&self) -> Option<Duration> {
        (!self.run.has_begun.get()).then_some(Duration::MAX)
    }
}

impl policy::Engines for Engines {
    type Job = Call;
    type Resources = usize;

    fn create(&tenant: &usize) -> Self {
        let (batch, answered, loaded) = Default::default();
        Self { tenant, batch, answered, has_run: false, loaded }
    }

    fn jobs(&self) -> usize {
        self.batch.len()
    }

    fn push(&mut self, call: Call) {
        assert_eq!(call.run.tenant, self.tenant, "a job was given to another tenant's engines");
        assert!(self.batch.iter().all(|other| other.backend == call.backend));
        assert!(!call.is_cancelled(), "a cancelled job was started");
        call.run.has_begun.set(true);
        self.loaded.insert(call.function);
        self.batch.push_back(call);
    }

    fn has_context(&self, call: &Call) -> bool {
        self.loaded.contains(&call.function)
    }

    fn inline_cost(&self, call: &Call) -> Duration {
        if self.has_run && call.backend == 0 { call.cost() } else { Duration::MAX }
    }
}

impl Engines {
    pub fn is_idle(&self) -> bool {
        self.batch.is_empty()
    }

    pub fn is_warm(&self) -> bool {
        self.has_run
    }

    pub fn can_pause(&self) -> bool {
        self.batch.front().is_some_and(|call| !call.is_cancelled())
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.batch.iter().map(|call| &*call.run)
    }

    pub fn take_answered(&mut self) -> Vec<Rc<Run>> {
        std::mem::take(&mut self.answered)
    }

    /// Behaves as a real engine does: it keeps only the running call after a time-out, stops a call that
    /// has been cancelled, and now and then ends a batch early.
    pub fn step(&mut self, start: Instant, timeout: Duration, random: &mut Rng) -> Step<Call> {
        assert!(!self.batch.is_empty(), "an empty batch was started");
        self.has_run = true;
        let (mut time, mut running_for) = (Duration::ZERO, None);
        while let Some(call) = self.batch.front_mut() {
            let is_aborted = call.is_cancelled() && !call.done.is_zero();
            let left = if is_aborted { Duration::ZERO } else { call.length - call.done };
            if time + left > timeout {
                call.done += timeout - time;
                (time, running_for) = (timeout, Some(call.done));
                break;
            }
            time += left;
            self.answered.extend(self.batch.pop_front().map(|call| call.run));
            if random.u8(..50) == 0 {
                break;
            }
        }
        let returned = self.batch.drain(usize::from(running_for.is_some())..).collect();
        Step { now: start + time, time, running_for, returned }
    }
}
