//! Something that can be invoked, and the check of what it is invoked with.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dandelion_compute_drivers::Outputs;
use dandelion_data::{Reservation, Set};
use dandelion_dsl::outline::Outline;

use crate::durable::Journal;
use crate::invocation::Invocation;
use crate::objects::Mentions;
use crate::registry::{Body, Catalog, Entry};
use crate::run::Run;
use crate::scheduler::Client;
use crate::trace::{Tracing, Watch};
use crate::{Code, Dispatcher, Error, Outcome, Port, Shape};
use dandelion_data::wording::{listed, quoted, suggestion};

/// A function or composition, and all that it calls, as they were when it was looked up.
#[derive(Clone)]
pub struct Target {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) entry: Arc<Entry>,
    is_timed: bool,
    is_cold: bool,
    deadline: Option<Duration>,
    tracing: Option<Box<Tracing>>,
}

impl Target {
    pub(crate) fn new(dispatcher: Dispatcher, name: &str) -> Result<Self, Error> {
        let catalog = dispatcher.0.registry.catalog();
        let entry = catalog
            .get(name)
            .ok_or_else(|| catalog.not_found("function or composition", name))?
            .clone();
        Ok(Self::of(dispatcher, catalog, entry))
    }

    pub(crate) fn of(dispatcher: Dispatcher, catalog: Arc<Catalog>, entry: Arc<Entry>) -> Self {
        Self {
            dispatcher,
            catalog,
            entry,
            is_timed: false,
            is_cold: false,
            deadline: None,
            tracing: None,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Its inputs, in order. Those of a function are all sets.
    pub fn inputs(&self) -> &[Port] {
        &self.entry.inputs
    }

    /// Its outputs, in order. Those of a function are all sets.
    pub fn outputs(&self) -> &[Port] {
        &self.entry.outputs
    }

    /// The media type declared for an output: by the function itself, or by the function whose
    /// result a composition gives back as it is.
    pub fn content_type(&self, output: &str) -> Option<&str> {
        let producer = match &self.entry.body {
            Body::Composition(composition) => {
                let index = self.outputs().iter().position(|port| port.name == output)?;
                self.catalog.get(composition.plan.as_ref().ok()?.producer(index)?)?
            }
            _ => &self.entry,
        };
        producer.function()?.config.content_type.as_deref()
    }

    /// Whether runs keep [the time of each step](Outcome::steps).
    #[must_use]
    pub fn timed(mut self, is_timed: bool) -> Self {
        self.is_timed = is_timed;
        self
    }

    /// Whether every call reads its code again and gets a new context, to measure cold starts.
    #[must_use]
    #[doc(hidden)]
    pub fn cold(mut self, is_cold: bool) -> Self {
        self.is_cold = is_cold;
        self
    }

    /// Has a run refused as overload, before it does anything, if it looks set to take longer than this
    /// for want of engines. One that has begun is not stopped: drop its future for that.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn traced(mut self, tracing: Tracing) -> Self {
        self.tracing = Some(Box::new(tracing));
        self
    }

    /// The id of the trace that its next run leaves, for a caller who may stop that run.
    #[doc(hidden)]
    pub fn trace_id(&mut self) -> u64 {
        self.tracing.get_or_insert_default().fix_id()
    }

    /// Does what observing one run does, and no more, so that it can be timed.
    #[doc(hidden)]
    pub fn count_a_run(&self) {
        Watch::begin(&self.dispatcher.0.tracer, &self.entry, None, None).end(None);
    }

    /// A composition's graph, for drawing.
    #[doc(hidden)]
    pub fn outline(&self) -> Option<Outline> {
        Some(Outline::of(&self.entry.plan().ok()?.graph))
    }

    /// Runs it on the named input sets. A set that is left out is empty, and one that is named
    /// twice has the items of both.
    ///
    /// The first failure that no `or else` catches ends the run, and so does dropping the future. Calls that are
    /// running then are stopped, and no others start.
    pub async fn invoke<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Set)>,
    ) -> Result<Outcome, Error> {
        self.run(self.arrange(inputs)?, None).await
    }

    /// With a `journal`, it is an attempt at a durable run.
    pub(crate) async fn run<'a>(
        &'a self,
        inputs: Outputs,
        journal: Option<&'a Journal<'a>>,
    ) -> Result<Outcome, Error> {
        let (shared, tracing) = (&*self.dispatcher.0, self.tracing.as_deref());
        let mut watch =
            Watch::begin(&shared.tracer, &self.entry, tracing, journal.map(|it| &it.run));
        let mut place = shared.runs.reservation();
        let result = {
            let mentioner = Mentions::begin(shared, &self.catalog, &self.entry, &inputs);
            let (client, run) = self
                .admit(&mut place, inputs, journal)
                .map_err(|error| error.clone().with_trace(watch.end(Some(&error))))?;
            let mut invocation = Invocation::new(shared, client, run, self.is_timed, journal);
            invocation.mentioner = mentioner;
            invocation.trace(watch.timeline.as_deref_mut(), tracing);
            invocation.finish().await
        };
        // An attempt that ends in a long sleep has not failed.
        let trace = watch.end(
            result.as_ref().err().filter(|_| journal.is_none_or(|it| it.parked_until().is_none())),
        );
        let (outputs, tally) = result.map_err(|error| error.with_trace(trace))?;
        shared.meters.bytes_out.count(&outputs);
        self.entry.expected.observe(tally.work);
        Ok(Outcome {
            entry: self.entry.clone(),
            outputs,
            backends: tally.backends,
            steps: tally.steps,
            is_cache_hit: tally.is_cache_hit,
            trace,
            has_effects: tally.effects > 0,
        })
    }

    /// Takes a `place` among the runs.
    fn admit(
        &self,
        place: &mut Reservation,
        inputs: Outputs,
        journal: Option<&Journal<'_>>,
    ) -> Result<(Client<'_>, Run<'_>), Error> {
        let shared = &*self.dispatcher.0;
        place.grow(1).map_err(|full| {
            let detail = format!(
                "{} runs are under way, which is the limit; try again shortly, or raise --max-runs or the \
                 tenant's `concurrency`",
                full.limit
            );
            Error::new(Code::Overloaded, detail)
        })?;
        let client = shared.scheduler.admit(self.entry.expected.get(), self.deadline)?;
        shared.meters.runs.fetch_add(1, Relaxed);
        shared.meters.bytes_in.count(&inputs);
        let shards = journal.map_or(shared.most_shards, |journal| journal.shards);
        Ok((
            client,
            Run::new(
                &self.catalog,
                &self.entry,
                inputs,
                self.is_cold,
                shards,
                shared.budget.limit(),
            )?,
        ))
    }

    /// Puts the inputs in their declared order.
    pub(crate) fn arrange<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Set)>,
    ) -> Result<Outputs, Error> {
        let (ports, target) = (self.inputs(), self.name());
        let names = || ports.iter().map(|port| port.name.as_str());
        let mut sets: Outputs = ports.iter().map(|_| Set::default()).collect();
        let mut repeated = Vec::new();
        for (given, (name, set)) in inputs.into_iter().enumerate() {
            let name = name.as_ref();
            let in_order = ports.get(given).is_some_and(|port| port.name == name).then_some(given);
            let Some(index) = in_order.or_else(|| names().position(|port| port == name)) else {
                let (name, all, hint) = (quoted(name), listed(names()), suggestion(name, names()));
                return Err(Error::new(
                    Code::InvalidRequest,
                    format!("`{target}` has no input {name}; its inputs are: {all}{hint}"),
                ));
            };
            if sets[index].is_empty() {
                sets[index] = set;
            } else {
                repeated.push((index, set));
            }
        }
        repeated.sort_by_key(|&(index, _)| index);
        for more in repeated.chunk_by(|a, b| a.0 == b.0) {
            let first = &mut sets[more[0].0];
            *first = first.iter().chain(more.iter().flat_map(|(_, set)| set)).cloned().collect();
        }
        match ports
            .iter()
            .zip(&sets)
            .find(|(port, set)| port.shape == Shape::Item && set.len() != 1)
        {
            Some((Port { name, .. }, set)) => Err(Error::new(
                Code::InvalidRequest,
                format!(
                    "the input `{name}` of `{target}` is an item, so give it exactly one; it was given {}",
                    set.len()
                ),
            )),
            None => Ok(sets),
        }
    }
}
