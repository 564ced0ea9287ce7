//! The start and the end of a run: its inputs are checked, it is admitted, and its outcome is counted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dandelion_data::wording::{listed, quoted, suggestion};
use dandelion_data::{Code, Error, Outputs, Reservation, Set};
use dandelion_dsl::graph::{Port, Shape};
use dandelion_registry::{Catalog, Entry};
use dandelion_run::{Run, Ticket};
use dandelion_scheduler::Client;

use crate::executor::Executor;
use crate::invocation::{Invocation, Journal};
use crate::outcome::Outcome;
use crate::statistics::Statistics;
use crate::trace::{Tracing, Watch};

/// What to run, and how.
#[derive(Clone)]
pub struct RunSpec {
    /// The version of every name that the run may call.
    pub catalog: Arc<Catalog>,
    /// What is invoked.
    pub entry: Arc<Entry>,
    /// Whether the time of each step is kept.
    pub is_timed: bool,
    /// Whether every call reads its code again and gets a new context, to measure cold starts.
    pub is_cold: bool,
    /// The run is refused if it looks set to take longer than this for want of engines.
    pub deadline: Option<Duration>,
    /// How it is traced, if not by sampling.
    pub tracing: Option<Box<Tracing>>,
}

impl RunSpec {
    /// A run of `entry` with the default options.
    pub fn new(catalog: Arc<Catalog>, entry: Arc<Entry>) -> Self {
        Self { catalog, entry, is_timed: false, is_cold: false, deadline: None, tracing: None }
    }

    /// The same, by name.
    pub fn named(catalog: Arc<Catalog>, name: &str) -> Result<Self, Error> {
        let not_found = || catalog.not_found("function or composition", name);
        let entry = catalog.get(name).ok_or_else(not_found)?.clone();
        Ok(Self::new(catalog, entry))
    }

    /// The outcome of a run of it that has ended earlier with these `outputs`.
    pub fn past_outcome(&self, outputs: Outputs, trace: Option<u64>) -> Outcome {
        let (entry, (backends, steps, is_cache_hit)) = (self.entry.clone(), Default::default());
        Outcome { entry, outputs, backends, steps, is_cache_hit, trace, has_effects: false }
    }

    /// Puts the inputs in their declared order.
    pub fn arrange<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Set)>,
    ) -> Result<Outputs, Error> {
        let (ports, target) = (&self.entry.inputs, &self.entry.name);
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

impl Executor {
    /// Makes a run, on inputs in their declared order. With a `journal`, it is one attempt at a durable run.
    /// Dropping the future stops it.
    pub async fn run<'a>(
        self: &'a Arc<Self>,
        spec: &'a RunSpec,
        inputs: Outputs,
        journal: Option<&'a dyn Journal>,
    ) -> Result<Outcome, Error> {
        let (RunSpec { catalog, entry, .. }, tracing) = (spec, spec.tracing.as_deref());
        let statistics = Statistics::of(entry);
        let id = journal.map(Journal::run);
        let mut watch = Watch::begin(&self.tracer, &entry.name, &statistics.meter, tracing, id);
        let mut permit = self.runs.reservation();
        let result = {
            let may_use_ids = self.objects.has_had_any() && catalog.may_use_ids(entry);
            let references = may_use_ids.then(|| self.references.begin(&inputs));
            let (client, run) = self
                .admit(spec, statistics, &mut permit, inputs, journal)
                .map_err(|error| error.clone().with_trace(watch.end(Some(&error))))?;
            let mut invocation = Invocation::new(self, spec, client, run, journal);
            invocation.references = references;
            invocation.trace(watch.timeline.as_deref_mut(), tracing);
            invocation.finish().await
        };
        // An attempt that is suspended for a long sleep has not failed.
        let is_suspended = journal.is_some_and(Journal::is_suspended);
        let trace = watch.end(result.as_ref().err().filter(|_| !is_suspended));
        let (outputs, tally) = result.map_err(|error| error.with_trace(trace))?;
        self.meters.bytes_out.count(&outputs);
        statistics.expected.observe(tally.work);
        Ok(Outcome {
            entry: entry.clone(),
            outputs,
            backends: tally.backends,
            steps: tally.steps,
            is_cache_hit: tally.is_cache_hit,
            trace,
            has_effects: tally.effects > 0,
        })
    }

    /// Counts and traces a run of `entry` without making it, so that a benchmark can time that alone.
    pub fn observe_empty_run(&self, entry: &Entry) {
        Watch::begin(&self.tracer, &entry.name, &Statistics::of(entry).meter, None, None).end(None);
    }

    /// Admission control: takes a `permit` to run, and asks the scheduler whether there is time for it.
    fn admit<'a>(
        &'a self,
        spec: &'a RunSpec,
        statistics: &Statistics,
        permit: &mut Reservation,
        inputs: Outputs,
        journal: Option<&dyn Journal>,
    ) -> Result<(Client<'a, Ticket>, Run<'a, Entry>), Error> {
        permit.grow(1).map_err(|full| {
            let detail = format!(
                "{} runs are under way, which is the limit; try again shortly, or raise --max-runs or the \
                 tenant's `concurrency`",
                full.limit
            );
            Error::new(Code::Overloaded, detail)
        })?;
        let client = self.scheduler.admit(statistics.expected.get(), spec.deadline)?;
        self.meters.runs.fetch_add(1, Relaxed);
        self.meters.bytes_in.count(&inputs);
        let shards = journal.map_or(self.most_shards, Journal::shards);
        let RunSpec { catalog, entry, is_cold, .. } = spec;
        Ok((client, Run::new(&**catalog, entry, inputs, *is_cold, shards, self.budget.limit())?))
    }
}
