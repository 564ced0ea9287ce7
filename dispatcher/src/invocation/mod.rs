//! Drives one run: hands its ready calls to engines and I/O functions, and their results back.

mod implicit;
mod io;
mod lookups;
mod notes;
mod sleeps;
mod spread;
mod tally;
mod waits;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use dandelion_compute_drivers::{Chain, Outputs, Preset, Report};
use dandelion_data::{Reservation, Set};

use crate::dispatcher::Shared;
use crate::durable::Journal;
use crate::load::{inputs_of, load, load_at_hand};
use crate::objects::Mentioner;
use crate::registry::{Catalog, Entry};
use crate::run::{Run, Ticket};
use crate::scheduler::{Answer, Client, QUANTUM};
use crate::trace::{Timeline, Tracing};
use crate::{Code, Error};
pub(crate) use implicit::Reading;
pub(crate) use io::Errand;
use io::IoResult;
use lookups::Lookups;
pub(crate) use spread::Reach;
use spread::Spread;
use tally::Tally;
use waits::{Waits, count, next, wait};

/// How much bookkeeping a run does before it lets other tasks have the thread.
const FUEL: usize = 1024;

/// How many calls of one run may be waiting for their inputs to be loaded.
const MAX_LOADS: usize = 8;

/// With this many caught failures on their way to the log, no further chain starts.
const MAX_CATCHES: usize = 1024;

/// What has had its references loaded.
enum Loaded {
    /// A chain, for a backend.
    Chain(usize, Chain),
    /// A condition or a name.
    Choice(Set),
}

pub(crate) struct Invocation<'a> {
    shared: &'a Shared,
    run: Run<'a>,
    client: Client<'a>,
    io: Waits<'a, IoResult>,
    /// The sleeps that have ended, and wait for room in their loops.
    woken: VecDeque<(Ticket, IoResult)>,
    loads: Waits<'a, Result<Loaded, Error>>,
    /// Made on first use.
    lookups: Option<Box<Lookups<'a>>>,
    /// Likewise, in a cluster.
    spread: Option<Box<Spread<'a>>>,
    reach: Reach,
    /// For a function that is called on behalf of another run.
    preset: Option<Preset>,
    /// Since when it has had I/O under way.
    io_since: Option<Instant>,
    held: Reservation,
    /// Set if the ids that it is given must keep their objects.
    pub mentioner: Option<Mentioner<'a>>,
    tally: Tally,
    timeline: Option<&'a mut Timeline>,
    tracing: Option<&'a Tracing>,
    /// These three are for a durable run: its log, the caught failures that are on their way there,
    /// and in a replay the inputs of its calls.
    journal: Option<&'a Journal<'a>>,
    catches: Waits<'a, Result<(), Error>>,
    watched: BTreeMap<Ticket, Vec<Set>>,
}

impl<'a> Invocation<'a> {
    pub fn new(
        shared: &'a Shared,
        client: Client<'a>,
        mut run: Run<'a>,
        is_timed: bool,
        journal: Option<&'a Journal<'a>>,
    ) -> Self {
        if let Some(journal) = journal {
            client.never_shed();
            run.remember(journal.caught.clone());
        }
        Self {
            shared,
            run,
            client,
            io_since: None,
            mentioner: None,
            io: None,
            woken: VecDeque::new(),
            loads: None,
            lookups: None,
            spread: None,
            reach: Reach::Anywhere,
            preset: None,
            held: shared.budget.reservation(),
            tally: Tally::new(is_timed),
            timeline: None,
            tracing: None,
            journal,
            catches: None,
            watched: BTreeMap::new(),
        }
    }

    /// Runs `entry` on behalf of a run that has been admitted. The outer error is one that keeps it
    /// from beginning.
    pub async fn within(
        shared: &'a Shared,
        catalog: &'a Catalog,
        entry: &'a Entry,
        inputs: Outputs,
        reach: Reach,
        preset: Option<Preset>,
    ) -> Result<(Result<Outputs, Error>, Tally), Error> {
        let client = shared.scheduler.admit(Default::default(), None)?;
        client.never_shed();
        let run =
            Run::new(catalog, entry, inputs, false, shared.most_shards, shared.budget.limit())?;
        let mut this = Self { reach, preset, ..Self::new(shared, client, run, false, None) };
        Ok((this.drive().await.inspect_err(|error| this.give_up(error)), this.tally))
    }

    /// By reference, or its future would have room for it twice.
    pub async fn finish(&mut self) -> Result<(Outputs, Tally), Error> {
        let result = self.drive().await.inspect_err(|error| self.give_up(error));
        let result = result.map_err(|error| error.after_effects(self.tally.effects > 0));
        Ok((result?, std::mem::take(&mut self.tally)))
    }

    /// Whether no call is under way.
    fn is_idle(&self) -> bool {
        count(&self.io) == 0 && self.waits_only_for_io()
    }

    fn waits_only_for_io(&self) -> bool {
        self.client.is_idle()
            && self.spread.as_ref().is_none_or(|it| it.is_idle())
            && count(&self.loads) + count(&self.catches) + self.count_lookups() == 0
    }

    async fn drive(&mut self) -> Result<Outputs, Error> {
        loop {
            let is_idle = self.is_idle();
            let has_more = self.run.advance(FUEL, is_idle)? | self.take_settled()?;
            self.held.resize(self.run.held()).map_err(Error::from)?;
            if let Some(mut outputs) = self.run.take_outputs() {
                if !load_at_hand(&mut outputs) {
                    Box::pin(load(outputs.iter_mut().collect(), &self.shared.buffers)).await?;
                }
                return Ok(outputs);
            }
            let sleeps = self.run.sleeps();
            let has_new_io = self.start_io() | self.start_lookups(is_idle);
            self.start_choices();
            self.start_chains();
            // Each new sleep makes room for more frames.
            let has_more = has_more | self.place()? | (self.run.sleeps() > sleeps);
            let has_more = has_more | self.tend_sleeps(is_idle && !has_more && self.is_idle())?;
            if is_idle && !has_more && self.is_idle() {
                self.check_for_a_circle()?;
            }
            if let Some(promise) = self.client.submit() {
                if promise.expects_company || has_more || has_new_io {
                    // Meanwhile other tasks on this thread add their calls, and one trip takes them all.
                    yield_now().await;
                }
                promise.keep();
            } else if has_more || has_new_io {
                // An I/O function may never wait, and so never let go of the thread itself.
                yield_now().await;
            }
            poll_fn(|context| match self.take_results(context) {
                Ok(false) if !has_more => match self.journal.filter(|_| self.waits_only_for_io()) {
                    Some(journal) => journal
                        .check_awake(count(&self.io))
                        .map_or_else(|it| Poll::Ready(Err(it)), |()| Poll::Pending),
                    None => Poll::Pending,
                },
                result => Poll::Ready(result),
            })
            .await?;
        }
    }

    /// Loads the conditions and names that are references.
    fn start_choices(&mut self) {
        while count(&self.loads) < MAX_LOADS
            && let Some((ticket, mut set)) = self.run.next_load()
        {
            let buffers = &self.shared.buffers;
            let loading =
                async move { load(vec![&mut set], buffers).await.map(|()| Loaded::Choice(set)) };
            self.loads.get_or_insert_default().push(wait(&self.run, ticket, loading));
        }
    }

    /// Hands the scheduler the chains that are ready, each once its inputs are loaded.
    fn start_chains(&mut self) {
        // A replay shows what passes between calls, so that must leave the engine.
        let allowance = Some(QUANTUM).filter(|_| !self.is_watched());
        // Calls that may go elsewhere are looked at ahead of this worker's own need.
        let mut looks_ahead = self.spread.as_ref().is_some_and(|it| !it.is_idle());
        while (looks_ahead || self.client.has_room() && count(&self.loads) < MAX_LOADS)
            && count(&self.catches) < MAX_CATCHES
            && self.spread.as_ref().is_none_or(|it| !it.is_full())
            && let Some((ticket, backend, mut chain)) = self.run.next_chain(allowance)
        {
            self.watch(ticket, || inputs_of(&mut chain).map(|set| set.clone()).collect());
            self.note_ready(ticket, || notes::size_of(spread::inputs(&chain)));
            self.preset(ticket, &mut chain);
            let chain = self.offer(ticket, backend, chain);
            looks_ahead = chain.is_none();
            chain.into_iter().for_each(|chain| self.start_here(ticket, backend, chain));
        }
    }

    fn start_here(&mut self, ticket: Ticket, backend: usize, mut chain: Chain) {
        if load_at_hand(inputs_of(&mut chain)) {
            return self.client.push(ticket, self.run.cancel(ticket), backend, chain);
        }
        let buffers = &self.shared.buffers;
        self.loads.get_or_insert_default().push(wait(&self.run, ticket, async move {
            let loaded = load(inputs_of(&mut chain).collect(), buffers).await;
            loaded.map(|()| Loaded::Chain(backend, chain))
        }));
    }

    /// Feeds the run the results that have arrived, and says whether there were any.
    fn take_results(&mut self, context: &mut Context<'_>) -> Result<bool, Error> {
        let answers = self.client.answers(context.waker());
        let mut any = !answers.is_empty();
        for (ticket, answer) in answers {
            self.spread.iter_mut().for_each(|spread| spread.end(ticket));
            match answer {
                Answer::Ran(report) => self.take_report(ticket, report)?,
                Answer::Dropped => {}
                Answer::Refused(error) => return Err(error),
            }
        }
        any |= self.take_lookups(context)? | self.take_answers(context)?;
        while let Some((_, logged)) = next(&mut self.catches, context) {
            logged.transpose()?;
            any = true;
        }
        while let Some((ticket, loaded)) = next(&mut self.loads, context) {
            let loaded = loaded.filter(|_| self.run.wants(ticket));
            if !matches!(loaded, Some(Ok(_))) {
                self.spread.iter_mut().for_each(|spread| spread.end(ticket));
            }
            match loaded {
                Some(Ok(Loaded::Chain(backend, chain))) => {
                    self.client.push(ticket, self.run.cancel(ticket), backend, chain);
                }
                Some(Ok(Loaded::Choice(set))) => self.run.loaded(ticket, &set)?,
                Some(Err(error)) => self.run.fail(ticket, self.run.site(ticket).blame(error))?,
                None => {}
            }
            any = true;
        }
        while let Some((ticket, result)) = next(&mut self.io, context) {
            let since = self.io_since.take_if(|_| count(&self.io) == 0);
            self.tally.work.io += since.map_or(Duration::ZERO, |since| since.elapsed());
            if let Some((_, Ok(outputs))) = result.as_ref().filter(|_| self.run.wants(ticket)) {
                let name = &self.run.site(ticket).callee.name;
                self.shared.mentions.add(&mut self.mentioner, name, outputs);
            }
            self.end_io(ticket, result)?;
            // Its own reservation has just ended.
            self.held.resize(self.run.held()).map_err(Error::from)?;
            any = true;
        }
        Ok(any)
    }

    /// Takes the failure of a function, which is `blamed` on its place.
    fn take_failure(&mut self, ticket: Ticket, blamed: Error, error: &Error) -> Result<(), Error> {
        if error.code() == Code::Timeout && self.journal.is_some_and(Journal::doubts_timeouts) {
            return Err(blamed);
        }
        self.show(ticket, || Err(error.clone()));
        self.share_failure(ticket, error)?;
        self.run.fail(ticket, blamed)
    }

    fn take_report(&mut self, ticket: Ticket, mut report: Report) -> Result<(), Error> {
        let calls = report.records.len();
        self.tally.work.engines += report.elapsed();
        if !self.run.wants(ticket) {
            return Ok(());
        }
        self.note_readings(ticket, &report);
        if let Some(failure) = report.failure.take() {
            let site = self.run.sites(ticket).nth(calls).unwrap_or_else(|| self.run.site(ticket));
            let error = failure.into_error(&site.callee.name);
            let blamed = site.blame(error.clone());
            self.note_report(ticket, &report, Some(&error));
            return self.take_failure(ticket, blamed, &error);
        }
        self.note_report(ticket, &report, None);
        self.show(ticket, || Ok(report.outputs.to_vec()));
        self.run.complete(ticket, calls, report.outputs)
    }
}

/// Goes to the back of the executor's queue, whichever executor that is.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
