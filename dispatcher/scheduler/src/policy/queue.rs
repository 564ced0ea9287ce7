//! One tenant's queued jobs. Runs that have begun go on before others begin.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Decision, Engines, Job, POLL_INTERVAL};

/// The most jobs in one batch.
const MAX_BATCH: usize = 512;

/// After this many batches in a row have overtaken the normal jobs, one does not, so that none starves.
const MAX_OVERTAKES: u32 = 15;

#[derive(Clone, Copy)]
pub(crate) enum Priority {
    /// The only outstanding job of a run that has begun.
    NextStep,
    /// A run's first job, or one of several. Iterations of a loop are here, or one loop would hold up all.
    Normal,
}

pub(super) struct Queue<J> {
    /// Next steps, behind the jobs that batches have returned.
    next_steps: VecDeque<J>,
    /// Each with the time at which shedding first saw it. A submission reads no clock.
    normal: VecDeque<(J, Option<Instant>)>,
    /// How many batches in a row have begun with a next step while normal jobs waited.
    overtakes: u32,
    /// The sum of the jobs' submitted costs.
    backlog: Duration,
    last_shed: Option<Instant>,
}

impl<J: Job> Queue<J> {
    pub fn new() -> Self {
        let (next_steps, normal) = Default::default();
        Self { next_steps, normal, overtakes: 0, backlog: Duration::ZERO, last_shed: None }
    }

    pub fn is_empty(&self) -> bool {
        self.next_steps.is_empty() && self.normal.is_empty()
    }

    /// How long all the jobs would take on one slot.
    pub fn backlog(&self) -> Duration {
        self.backlog
    }

    /// The job that goes next.
    pub fn head(&self) -> Option<&J> {
        match self.is_next_step_first() {
            true => self.next_steps.front(),
            false => self.normal.front().map(|(job, _)| job),
        }
    }

    fn pop_head(&mut self) -> Option<J> {
        let job = match self.is_next_step_first() {
            true => self.next_steps.pop_front()?,
            false => self.normal.pop_front()?.0,
        };
        self.backlog -= job.submitted_cost();
        Some(job)
    }

    fn is_next_step_first(&self) -> bool {
        self.normal.is_empty() || !self.next_steps.is_empty() && self.overtakes < MAX_OVERTAKES
    }

    pub fn extend(&mut self, jobs: impl Iterator<Item = J>, priority: Priority) {
        let jobs = jobs.inspect(|job| self.backlog += job.submitted_cost());
        match priority {
            Priority::NextStep => self.next_steps.extend(jobs),
            Priority::Normal => self.normal.extend(jobs.map(|job| (job, None))),
        }
    }

    /// Puts the jobs that a batch did not get to ahead of all others.
    pub fn requeue(&mut self, jobs: Vec<J>) {
        for job in jobs.into_iter().rev() {
            self.backlog += job.submitted_cost();
            self.next_steps.push_front(job);
        }
    }

    /// Moves jobs of one backend from the head into the empty batch of `engines`, while it `accepts` them
    /// and they cost no more than `budget` together. The first job may cost more.
    pub fn fill<E: Engines<Job = J>>(
        &mut self,
        engines: &mut E,
        budget: Duration,
        accepts: impl Fn(&E, &J) -> bool,
        decisions: &mut VecDeque<Decision<J>>,
    ) {
        let (mut spent, mut backend) = (Duration::ZERO, None);
        while let Some(job) = self.head() {
            if job.is_cancelled() {
                decisions.extend(self.pop_head().map(Decision::Discard));
                continue;
            }
            // The estimate may have risen since the job was submitted.
            spent += job.cost();
            let fits = backend.is_none_or(|backend| backend == job.backend() && spent <= budget);
            if !fits || engines.jobs() == MAX_BATCH || !accepts(engines, job) {
                return;
            }
            let is_first = backend.replace(job.backend()).is_none();
            let overtakes = self.is_next_step_first() && !self.normal.is_empty();
            self.pop_head().into_iter().for_each(|job| engines.push(job));
            self.overtakes = if overtakes { self.overtakes + u32::from(is_first) } else { 0 };
        }
    }

    /// Sheds the runs that have not begun, and will not within `max_wait` or their own limit. `wait` says
    /// how long it takes to get through an amount of work.
    ///
    /// No job counts for more than `max_cost`, so that one slow call of a function does not condemn a
    /// crowd of quick ones.
    pub fn shed(
        &mut self,
        now: Instant,
        max_cost: Duration,
        wait: impl Fn(Duration) -> Duration,
        max_wait: Duration,
        decisions: &mut VecDeque<Decision<J>>,
    ) {
        if self.last_shed.is_some_and(|last| now.saturating_duration_since(last) < POLL_INTERVAL) {
            return;
        }
        self.last_shed = Some(now);
        let mut ahead = self.next_steps.iter().map(|job| job.submitted_cost().min(max_cost)).sum();
        // One rotation of the queue keeps the survivors in their order.
        for _ in 0..self.normal.len() {
            let Some((job, since)) = self.normal.pop_front() else { break };
            let since = since.unwrap_or(now);
            let total_wait = now.saturating_duration_since(since).saturating_add(wait(ahead));
            let exceeded = job.max_wait().map(|it| it.min(max_wait)).filter(|&it| total_wait > it);
            if let Some(limit) = exceeded {
                self.backlog -= job.submitted_cost();
                decisions.push_back(Decision::Shed(job, limit));
            } else if job.is_cancelled() {
                self.backlog -= job.submitted_cost();
                decisions.push_back(Decision::Discard(job));
            } else {
                ahead += if job.is_measured() { job.cost().min(max_cost) } else { max_cost };
                self.normal.push_back((job, Some(since)));
            }
        }
    }
}
