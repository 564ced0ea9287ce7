//! The start and the end of a run: it is admitted, driven, and then counted and traced.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_data::{Code, Error, Outputs, Reservation, Set};
use dandelion_registry::Entry;
use dandelion_run::{Run, Ticket};
use dandelion_scheduler::Client;

use crate::executor::Executor;
use crate::invocation::{Invocation, Journal};
use crate::outcome::Outcome;
use crate::spec::RunSpec;
use crate::statistics::Statistics;
use crate::trace::{Ending, Identity, RunSpan};

impl Executor {
    /// Makes a run, on inputs in their declared order. With a `journal`, it is recorded, or is one attempt at a durable run.
    /// Dropping the future stops it.
    pub async fn run<'a>(
        self: &'a Arc<Self>,
        spec: &'a RunSpec,
        inputs: Outputs,
        journal: Option<&'a dyn Journal>,
    ) -> Result<Outcome, Error> {
        let (RunSpec { catalog, entry, .. }, tracing) = (spec, spec.tracing.as_deref());
        let (statistics, meter) = Statistics::of(entry, &self.tracer);
        let identity = Identity::new(&entry.name, tracing, journal.and_then(Journal::durable_run));
        let mut span = RunSpan::begin(&self.tracer, meter, identity);
        let mut permit = self.runs.reservation();
        let result = {
            let may_use_ids = self.objects.has_had_any() && catalog.may_use_object_ids(entry);
            let references = may_use_ids.then(|| self.references.begin(&inputs));
            let (client, run) =
                self.admit(spec, statistics, &mut permit, inputs, journal).map_err(|error| {
                    error.clone().with_trace(span.end(Ending::Failed(&error, None)))
                })?;
            let mut invocation = Invocation::new(self, spec, client, run, journal);
            invocation.references = references;
            invocation.trace(span.timeline.as_deref_mut(), &span.identity);
            invocation.finish().await
        };
        let (outputs, tally) = match result {
            Ok(ended) => ended,
            Err(error) => return Err(Box::pin(end_in_error(&mut span, error, journal)).await),
        };
        // The caller still gets a server's own error page.
        let trace = match entry.failure_in(&outputs) {
            None => span.end(Ending::Succeeded),
            Some(error) => Box::pin(end_in_error(&mut span, error, journal)).await.trace(),
        };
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
        let (_, meter) = Statistics::of(entry, &self.tracer);
        RunSpan::begin(&self.tracer, meter, Identity::new(&entry.name, None, None))
            .end(Ending::Succeeded);
    }

    /// Adds a run with these `inputs` to the tenant's usage. A durable one is added once, when it is accepted.
    pub fn add_to_usage(&self, inputs: &[Set]) {
        self.meters.runs.fetch_add(1, Relaxed);
        self.meters.bytes_in.count(inputs);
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
        if journal.and_then(Journal::durable_run).is_none() {
            self.add_to_usage(&inputs);
        }
        let shards = journal.map_or(self.max_shards, Journal::shards);
        let RunSpec { catalog, entry, is_cold, .. } = spec;
        Ok((client, Run::new(&**catalog, entry, inputs, *is_cold, shards, self.budget.limit())?))
    }
}

/// Ends the span of a run that has failed or is suspended, and adds the id of its trace to `error`.
async fn end_in_error(
    span: &mut RunSpan<'_>,
    error: Error,
    journal: Option<&dyn Journal>,
) -> Error {
    let trace = match journal {
        None => span.end(Ending::Failed(&error, None)),
        Some(journal) if journal.is_suspended() => span.end(Ending::Suspended),
        Some(journal) => {
            let recording = journal.keep_failure(&error).await;
            span.end(Ending::Failed(&error, recording))
        }
    };
    error.with_trace(trace)
}
