//! The event loop of one run. It starts whatever is ready, waits for engines and for its queue of
//! completions, and feeds the results back.

mod chains;
mod completions;
mod implicit;
mod io;
mod journal;
mod lookups;
mod observe;
mod offload;
mod printed;
mod request;
mod sleeps;
mod tally;
mod waits;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use dandelion_compute_drivers::Preset;
use dandelion_data::{Error, Outputs, Reservation, Set};
use dandelion_registry::Entry;
use dandelion_run::{Run, Ticket};
use dandelion_scheduler::{Answer, Client};
use futures_lite::future::yield_now;

use crate::executor::Executor;
use crate::load::{load, load_at_hand};
use crate::peers::{Offload, Reading};
use crate::references::RunReferences;
use crate::spec::RunSpec;
use crate::trace::{Identity, Timeline};
use completions::{Completion, Completions, IoResult, Kind};
pub use journal::{Delivery, Journal, StepLog, diverged};
use lookups::Lookups;
use printed::HeldLines;
pub use request::IoRequest;
use tally::Tally;
use waits::Waits;

/// How much bookkeeping a run does before it lets other tasks have the thread.
const FUEL: usize = 1024;

/// Which workers a run's calls may go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Whichever would start them first.
    Anywhere,
    /// Another only if this one has no backend for them.
    HereIfAble,
    /// This one.
    Here,
}

/// What came of [`Executor::subrun`].
pub struct Subrun {
    /// Its outputs, or its failure.
    pub result: Result<Outputs, Error>,
    /// The backend of its first call.
    pub backend: Option<&'static str>,
    /// How long it had engines for.
    pub engine_time: Duration,
    /// Set if it has read its implicit inputs.
    pub reading: Option<Reading>,
    /// What it has printed, for the log of the run that it is a part of.
    pub printed: Option<Box<str>>,
}

pub(crate) struct Invocation<'a> {
    executor: &'a Arc<Executor>,
    spec: &'a RunSpec,
    run: Run<'a, Entry>,
    /// Submits chains to the scheduler, and has their answers.
    client: Client<'a, Ticket>,
    /// Everything else that is in flight.
    completions: Completions<'a>,
    /// The sleeps that have ended, and wait for room in their loops. In a durable run, each has its id.
    woken: VecDeque<(Ticket, IoResult, Option<u128>)>,
    /// The calls of functions that have `calls`.
    waits: Waits,
    /// Made on first use.
    lookups: Option<Box<Lookups<'a>>>,
    /// Made on first use, in a cluster.
    offload: Option<Box<dyn Offload<'a> + 'a>>,
    reach: Reach,
    /// The implicit inputs of a function that is called on behalf of another run.
    preset: Option<Preset>,
    /// Since when it has had I/O under way.
    io_since: Option<Instant>,
    /// What its items take of the data budget.
    held: Reservation,
    /// Set if the ids that it is given must keep their objects from being collected.
    pub references: Option<RunReferences<'a>>,
    tally: Tally,
    timeline: Option<&'a mut Timeline>,
    /// Not set for a call of another worker's run.
    identity: Option<&'a Identity<'a>>,
    /// Set for a run that is durable or recorded.
    journal: Option<&'a dyn Journal>,
    held_lines: HeldLines,
    /// In a replay, the inputs of the calls that are under way.
    replay_inputs: BTreeMap<Ticket, Vec<Set>>,
}

impl Executor {
    /// Makes a call on behalf of a run that has been admitted already, here or on another worker. So it is
    /// neither counted nor shed. An error of this function itself means that the call has not begun.
    pub async fn subrun(
        self: &Arc<Self>,
        spec: &RunSpec,
        inputs: Outputs,
        reach: Reach,
        preset: Option<Preset>,
    ) -> Result<Subrun, Error> {
        self.subrun_as(spec, inputs, reach, preset, None).await
    }

    /// With an `identity`, what its calls print goes to the log under that.
    async fn subrun_as(
        self: &Arc<Self>,
        spec: &RunSpec,
        inputs: Outputs,
        reach: Reach,
        preset: Option<Preset>,
        identity: Option<&Identity<'_>>,
    ) -> Result<Subrun, Error> {
        let client = self.scheduler.admit(Default::default(), None)?;
        client.never_shed();
        let RunSpec { catalog, entry, .. } = spec;
        let run = Run::new(&**catalog, entry, inputs, false, self.max_shards, self.budget.limit())?;
        let mut call = Invocation {
            reach,
            preset,
            identity,
            ..Invocation::new(self, spec, client, run, None)
        };
        let result = call.drive().await.inspect_err(|error| call.abandon_lookups(error));
        let Tally { backends, work, reading, printed, .. } = call.tally;
        Ok(Subrun {
            result,
            backend: backends.first().copied(),
            engine_time: work.engines,
            reading,
            printed,
        })
    }
}

impl<'a> Invocation<'a> {
    pub fn new(
        executor: &'a Arc<Executor>,
        spec: &'a RunSpec,
        client: Client<'a, Ticket>,
        mut run: Run<'a, Entry>,
        journal: Option<&'a dyn Journal>,
    ) -> Self {
        if let Some(journal) = journal {
            journal.durable_run().inspect(|_| client.never_shed());
            run.track_catches(journal.caught());
        }
        Self {
            executor,
            spec,
            run,
            client,
            completions: Completions::default(),
            woken: VecDeque::new(),
            waits: Waits::default(),
            lookups: None,
            offload: None,
            reach: Reach::Anywhere,
            preset: None,
            io_since: None,
            held: executor.budget.reservation(),
            references: None,
            tally: Tally::new(spec.is_timed),
            timeline: None,
            identity: None,
            journal,
            held_lines: HeldLines::default(),
            replay_inputs: BTreeMap::new(),
        }
    }

    /// Drives the run to its end. It takes `self` by reference, or its future would hold two copies of it.
    pub async fn finish(&mut self) -> Result<(Outputs, Tally), Error> {
        let result = self.drive().await.inspect_err(|error| self.abandon_lookups(error));
        self.release_held_lines();
        let result = result.map_err(|error| error.after_effects(self.tally.effects > 0));
        Ok((result?, std::mem::take(&mut self.tally)))
    }

    async fn drive(&mut self) -> Result<Outputs, Error> {
        loop {
            let was_idle = self.is_idle();
            let has_more = self.run.advance(FUEL, was_idle)? | self.take_settled()?;
            let has_more = has_more | self.take_replies()?;
            self.held.resize(self.run.held())?;
            if let Some(mut outputs) = self.run.take_outputs() {
                if !load_at_hand(&mut outputs) {
                    Box::pin(load(outputs.iter_mut().collect(), &self.executor.buffers)).await?;
                }
                return Ok(outputs);
            }
            let sleeps = self.run.sleep_count();
            let has_new_io = self.start_io() | self.start_lookups(was_idle);
            self.start_choices();
            self.resume_waiters();
            self.start_chains()?;
            // An iteration that sleeps may leave its loop room to start another.
            let has_more = has_more | self.place()? | (self.run.sleep_count() > sleeps);
            let has_more =
                has_more | self.wake_sleepers(was_idle && !has_more && self.is_idle())?;
            if was_idle && !has_more && self.is_idle() {
                self.check_for_cycle()?;
            }
            if let Some(permit) = self.client.submit() {
                if permit.should_yield_first() || has_more || has_new_io {
                    // Meanwhile other tasks on this thread add their calls, and one batch takes them all.
                    yield_now().await;
                    self.client.drain_unless_served(permit);
                } else {
                    permit.drain();
                }
            } else if has_more || has_new_io {
                // An I/O function may never wait, and so never let go of the thread itself.
                yield_now().await;
            }
            poll_fn(|context| {
                if self.take_results(context)? || has_more {
                    return Poll::Ready(Ok::<_, Error>(()));
                }
                let io = self.completions.count(Kind::Io);
                if let Some(journal) = self.journal.filter(|_| self.waits_only_for(io)) {
                    journal.on_idle(io)?;
                }
                Poll::Pending
            })
            .await?;
        }
    }

    /// Feeds the run the results that have arrived, and says whether there were any.
    fn take_results(&mut self, context: &mut Context<'_>) -> Result<bool, Error> {
        let answers = self.client.answers(context.waker());
        let (mut any, is_only_one) = (!answers.is_empty(), answers.len() == 1);
        for (ticket, answer) in answers {
            self.end_placement(ticket);
            match answer {
                Answer::Ran(report) => self.take_report(ticket, report, is_only_one)?,
                Answer::Dropped => {}
                Answer::Refused(error) => return Err(error),
            }
        }
        while let Some((ticket, completion)) = self.completions.next(context) {
            match completion {
                Completion::Io(result) => self.complete_io(ticket, result)?,
                Completion::Load(loaded) => self.complete_load(ticket, loaded)?,
                Completion::Lookup(lookup) => self.complete_lookup(ticket, lookup)?,
                Completion::Log(logged) => logged.unwrap_or(Ok(()))?,
                Completion::Remote(answer) => self.complete_remote(ticket, answer)?,
                Completion::Wait(event) => self.complete_wait(ticket, event)?,
            }
            any = true;
        }
        Ok(any)
    }

    /// Starts `future` for the call `ticket`. An `or else` that gives up on the call cancels it.
    fn wait<T: 'a>(
        &mut self,
        ticket: Ticket,
        variant: fn(Option<T>) -> Completion<'a>,
        future: impl Future<Output = T> + Send + 'a,
    ) {
        self.completions.push((ticket, self.run.cancel_token(ticket)), variant, future);
    }

    fn is_durable(&self) -> bool {
        self.journal.and_then(Journal::durable_run).is_some()
    }

    /// Whether nothing is in flight.
    fn is_idle(&self) -> bool {
        self.waits_only_for(0)
    }

    /// Whether all that is in flight is this many completions.
    fn waits_only_for(&self, completions: usize) -> bool {
        self.client.is_idle()
            && self.waits.has_none_ready()
            && self.completions.len() == completions
            && self.offload.as_ref().is_none_or(|it| it.is_empty())
    }
}
