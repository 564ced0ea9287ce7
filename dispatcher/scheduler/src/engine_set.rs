//! One tenant's engine of each backend, and the batch that one of them is running.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{
    Backend, Batch, BudgetShare, Chain, Engine, FailureKind, Paused, Progress, Report, Running,
};
use dandelion_data::{Code, Error};

use crate::admission::Account;
use crate::job::Job;
use crate::mailbox::{Answer, Tag, Ticket};
use crate::policy::{self, POLL_INTERVAL, Step};

/// How often a call is retried after its engine is lost or stalled, before it is taken to be the cause.
const MAX_RETRIES: u8 = 2;

/// A wait that overruns its timeout by this much shows that the worker was stopped, frozen or starved.
const STALL: Duration = Duration::from_secs(1);

/// What the engine sets of one tenant share.
pub(crate) struct Resources {
    pub backends: Arc<[Arc<dyn Backend>]>,
    pub code_budget: BudgetShare,
    pub buffers: Arc<Buffers>,
    pub account: Account,
}

pub(crate) struct EngineSet<T> {
    /// One for each backend, less the one that `state` holds.
    engines: Vec<Option<Engine>>,
    state: State,
    /// The batch's jobs, taken apart. The chains move to the engine when the batch starts.
    chains: Vec<Chain>,
    tags: Vec<Tag<T>>,
    /// How many of the jobs have been answered, and the reports on the next ones.
    answered: usize,
    reports: Vec<Report>,
    /// For how long the worker has stood still during the batch.
    stalled: Duration,
    /// When the last wait ended.
    polled: Instant,
    /// Whether a call has just found the host's memory full. It is retried once idle engines are trimmed.
    needs_memory: bool,
    resources: Arc<Resources>,
}

/// The state of the batch between two steps.
#[derive(Default)]
enum State {
    #[default]
    NotStarted,
    Running(Running),
    /// It has been aborted or could not be paused, and must be waited for before anything else.
    Continuing(Batch),
    Paused(Paused),
}

impl<T: Ticket> policy::Engines for Box<EngineSet<T>> {
    type Job = Job<T>;
    type Resources = Arc<Resources>;

    fn create(resources: &Arc<Resources>) -> Self {
        Self::new(EngineSet::new(resources.clone()))
    }

    fn jobs(&self) -> usize {
        self.tags.len()
    }

    fn push(&mut self, Job { chain, tag }: Job<T>) {
        tag.mailbox.begin();
        self.chains.push(chain);
        self.tags.push(tag);
    }

    fn has_context(&self, job: &Job<T>) -> bool {
        self.engines[job.tag.backend].as_ref().is_some_and(|engine| engine.has_context(&job.chain))
    }

    fn inline_cost(&self, job: &Job<T>) -> Duration {
        self.cost_of(job, self.tags.is_empty())
    }
}

impl Resources {
    fn engine(&self, backend: usize) -> Engine {
        self.backends[backend].engine(self.code_budget.clone())
    }
}

impl<T: Ticket> EngineSet<T> {
    fn new(resources: Arc<Resources>) -> Self {
        Self {
            engines: (0..resources.backends.len()).map(|it| Some(resources.engine(it))).collect(),
            state: State::NotStarted,
            chains: Vec::new(),
            tags: Vec::new(),
            answered: 0,
            reports: Vec::new(),
            stalled: Duration::ZERO,
            polled: Instant::now(),
            needs_memory: false,
            resources,
        }
    }

    /// How long `job` would block a caller that ran it inline here.
    pub fn cost_of(&self, job: &Job<T>, is_first: bool) -> Duration {
        let engine = self.engines[job.tag.backend].as_ref();
        engine.map_or(Duration::MAX, |engine| job.inline_cost(Some(engine), is_first))
    }

    pub fn needs_memory(&self) -> bool {
        self.needs_memory
    }

    /// Frees the memory that the idle engines have no use for.
    pub fn trim(&mut self) {
        self.engines.iter_mut().flatten().for_each(Engine::trim);
    }

    /// Whether the last step has asked for idle engines to be trimmed. Asking clears that.
    pub fn take_need_for_memory(&mut self) -> bool {
        std::mem::take(&mut self.needs_memory)
    }

    /// Pauses the running call until the next step, and says whether it could. A cancelled call is left
    /// running, so that it ends soon.
    pub fn pause(&mut self) -> bool {
        let is_wanted = self.tags.get(self.answered).is_some_and(|tag| !tag.is_cancelled());
        self.state = match std::mem::take(&mut self.state) {
            State::Running(batch) if is_wanted => {
                batch.pause().map_or_else(State::Continuing, State::Paused)
            }
            other => other,
        };
        matches!(self.state, State::Paused(_))
    }

    /// Runs the batch for up to `timeout`, delivers the answers that are ready, and bills the tenant.
    pub fn step(&mut self, timeout: Duration) -> Step<Job<T>> {
        let started = Instant::now();
        let result = catch_unwind(AssertUnwindSafe(|| self.advance(started, timeout)));
        let (running_for, returned) = result.unwrap_or_else(|_| {
            self.fail_batch();
            (None, Vec::new())
        });
        let now = Instant::now();
        self.resources.account.add_time(now - started);
        Step { now, time: now - started, running_for, returned }
    }

    /// A panic in a driver must fail its calls, and not leave their runs waiting for ever.
    #[cold]
    fn fail_batch(&mut self) {
        for tag in self.tags.iter().skip(self.answered) {
            let detail = "an engine's driver failed; the worker's log has the cause";
            tag.answer(Answer::Refused(Error::new(Code::Internal, detail)));
        }
        *self = Self::new(self.resources.clone());
    }

    /// Returns for how long a call has been running, if one still is, and the jobs that the batch gives up.
    fn advance(&mut self, started: Instant, timeout: Duration) -> (Option<Duration>, Vec<Job<T>>) {
        let backend = self.tags[0].backend;
        // A running call's deadline also comes closer between two steps, where a stop can land too.
        let since = match self.state {
            State::Running(_) | State::Continuing(_) => self.polled,
            State::NotStarted | State::Paused(_) => started,
        };
        let batch = match std::mem::take(&mut self.state) {
            State::NotStarted => {
                let engine = self.engines[backend].take();
                let engine = engine.unwrap_or_else(|| self.resources.engine(backend));
                engine.ranks(&self.chains).into_iter().for_each(|ranks| self.reorder(ranks));
                engine.start(std::mem::take(&mut self.chains))
            }
            State::Running(batch) => batch.proceed(),
            State::Continuing(batch) => batch,
            State::Paused(batch) => batch.resume(),
        };
        let progress = batch.wait(timeout, &mut self.reports);
        let now = Instant::now();
        if now - since > timeout + STALL {
            self.stalled += now - since;
        }
        self.polled = now;
        self.retry_if_blameless(progress.chains());
        self.deliver(now);

        let join = |(chain, tag)| Job { chain, tag };
        match progress {
            Progress::Ended { mut engine, mut chains } => {
                // The answers are on their way meanwhile. Jobs that go back to the queue must not wait for this.
                if self.answered == chains.len() {
                    engine.prepare();
                }
                let jobs = chains.drain(self.answered..).zip(self.tags.drain(self.answered..));
                let returned = jobs.map(join).collect();
                chains.clear();
                self.tags.clear();
                (self.engines[backend], self.chains) = (Some(engine), chains);
                (self.answered, self.stalled) = (0, Duration::ZERO);
                (None, returned)
            }
            Progress::Running { batch, released } => {
                let tags = self.tags.drain(self.tags.len() - released.len()..);
                let (returned, elapsed) =
                    (released.into_iter().zip(tags).map(join).collect(), batch.elapsed());
                // Aborting a call can cost its context, so one that may be nearly done is left to finish.
                let aborts = elapsed >= POLL_INTERVAL / 2
                    && self.tags.get(self.answered).is_some_and(Tag::is_cancelled);
                self.state =
                    if aborts { State::Continuing(batch.abort()) } else { State::Running(batch) };
                (Some(elapsed), returned)
            }
        }
    }

    fn reorder(&mut self, ranks: Vec<usize>) {
        let jobs = self.chains.drain(..).zip(self.tags.drain(..));
        let mut ranked = Vec::from_iter(ranks.into_iter().zip(jobs));
        ranked.sort_by_cached_key(|&(rank, _)| rank);
        (self.chains, self.tags) = ranked.into_iter().map(|(_, job)| job).unzip();
    }

    /// Withdraws the last report if its failure may not be the call's fault: the engine was lost, the
    /// deadline passed while the worker stood still, or idle contexts held the memory. Calls are pure, so
    /// that one simply runs again.
    fn retry_if_blameless(&mut self, chains: &[Chain]) {
        let count = self.reports.len();
        let Some(last) = self.reports.last_mut() else { return };
        let index = self.answered + count - 1;
        let tag = &mut self.tags[index];
        let is_blameless = match last.failure.as_ref().map(|failure| failure.kind) {
            Some(FailureKind::Lost) => true,
            Some(FailureKind::HostFull { .. }) => {
                self.needs_memory = tag.retries == 0;
                self.needs_memory
            }
            Some(FailureKind::Timeout) => chains[index]
                .get(last.records.len())
                .is_some_and(|call| self.stalled > call.function.timeout() / 10),
            _ => false,
        };
        if is_blameless {
            if !last.records.is_empty() {
                // The run submits the rest of a chain that has stopped short.
                last.failure = None;
            } else if tag.retries < MAX_RETRIES {
                tag.retries += 1;
                self.reports.pop();
            }
        }
    }

    fn deliver(&mut self, now: Instant) {
        let tags = &self.tags[self.answered..][..self.reports.len()];
        self.answered += tags.len();
        // The chains ran one after another, and the last has just ended.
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
