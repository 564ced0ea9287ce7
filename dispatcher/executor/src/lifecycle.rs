//! The start and the end of a run: it is admitted, driven, and then counted and traced.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_data::{Code, Error, Outputs, Reservation};
use dandelion_registry::Entry;
use dandelion_run::{Run, Ticket};
use dandelion_scheduler::Client;

use crate::executor::Executor;
use crate::invocation::{Invocation, Journal};
use crate::outcome::Outcome;
use crate::spec::RunSpec;
use crate::statistics::Statistics;
use crate::trace::RunSpan;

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
        let mut span = RunSpan::begin(&self.tracer, &entry.name, &statistics.meter, tracing, id);
        let mut permit = self.runs.reservation();
        let result = {
            let may_use_ids = self.objects.has_had_any() && catalog.may_use_object_ids(entry);
            let references = may_use_ids.then(|| self.references.begin(&inputs));
            let (client, run) = self
                .admit(spec, statistics, &mut permit, inputs, journal)
                .map_err(|error| error.clone().with_trace(span.end(Some(&error))))?;
            let mut invocation = Invocation::new(self, spec, client, run, journal);
            invocation.references = references;
            invocation.trace(span.timeline.as_deref_mut(), tracing);
            invocation.finish().await
        };
        // An attempt that is suspended for a long sleep has not failed.
        let is_suspended = journal.is_some_and(Journal::is_suspended);
        let trace = span.end(result.as_ref().err().filter(|_| !is_suspended));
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
        RunSpan::begin(&self.tracer, &entry.name, &Statistics::of(entry).meter, None, None)
            .end(None);
    }

    /// Admission control: takes a `permit` to run, and asks the scheduler whether it would wait too long.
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
        let shards = journal.map_or(self.max_shards, Journal::shards);
        let RunSpec { catalog, entry, is_cold, .. } = spec;
        Ok((client, Run::new(&**catalog, entry, inputs, *is_cold, shards, self.budget.limit())?))
    }
}
