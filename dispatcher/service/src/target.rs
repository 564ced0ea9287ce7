//! A name that has been looked up, and can be invoked.

use std::time::Duration;

use dandelion_data::{Error, Outputs, Set};
use dandelion_dsl::graph::Port;
use dandelion_dsl::outline::Outline;
use dandelion_executor::trace::Tracing;
use dandelion_executor::{Outcome, RunSpec};
use dandelion_registry::Body;
use dandelion_run::Callable;
use dandelion_store::state::RunId;
use futures_util::future::Either;

use crate::dispatcher::{Dispatcher, DispatcherExt};

/// A function or composition, and all that it calls, as they were when it was looked up.
#[derive(Clone)]
pub struct Target {
    pub(crate) spec: RunSpec,
    pub(crate) dispatcher: Dispatcher,
}

/// What the worker's own crates can do with a [`Target`].
pub trait TargetExt {
    /// The target that runs `spec` on `dispatcher`.
    fn new(dispatcher: &Dispatcher, spec: RunSpec) -> Self;

    /// What it runs, and how.
    fn spec(&self) -> &RunSpec;

    /// Sets whether every call reads its code again and gets a new context, to measure cold starts.
    #[must_use]
    fn cold(self, is_cold: bool) -> Self;

    /// Sets how its runs are traced.
    #[must_use]
    fn traced(self, tracing: Tracing) -> Self;

    /// Says that its caller stops its next run after `time`, and returns the id of the trace which that leaves.
    fn stop_after(&mut self, time: Duration) -> u64;

    /// As [`Target::invoke`], on inputs in their declared order.
    fn run(&self, inputs: Outputs) -> impl Future<Output = Result<Outcome, Error>> + Send;

    /// Whether it is an I/O function, and not something that was registered.
    fn is_built_in(&self) -> bool;

    /// A composition's graph, for drawing.
    fn outline(&self) -> Option<Outline>;

    /// Waits for a durable run of it, and gives what [`Target::invoke`] would have.
    fn outcome_of(&self, id: RunId) -> impl Future<Output = Result<Outcome, Error>> + Send;
}

impl Dispatcher {
    /// Runs a function or composition on the named input sets. Short for [`Self::target`] and
    /// [`Target::invoke`].
    pub async fn invoke<N: AsRef<str>>(
        &self,
        name: &str,
        inputs: impl IntoIterator<Item = (N, Set)>,
    ) -> Result<Outcome, Error> {
        self.target(name)?.invoke(inputs).await
    }

    /// What `name` is now, together with all that it calls.
    pub fn target(&self, name: &str) -> Result<Target, Error> {
        let spec = RunSpec::named(self.executor().registry.catalog(), name)?;
        Ok(Target { spec, dispatcher: self.clone() })
    }
}

impl Target {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.spec.entry.name
    }

    /// Its inputs, in order. Those of a function are all sets.
    pub fn inputs(&self) -> &[Port] {
        &self.spec.entry.inputs
    }

    /// Its outputs, in order. Those of a function are all sets.
    pub fn outputs(&self) -> &[Port] {
        &self.spec.entry.outputs
    }

    /// The media type declared for an output: by the function itself, or by the function whose
    /// result a composition gives back as it is.
    pub fn content_type(&self, output: &str) -> Option<&str> {
        let producer = match &self.spec.entry.body {
            Body::Composition(composition) => {
                let index = self.outputs().iter().position(|port| port.name == output)?;
                self.spec.catalog.get(composition.plan.as_ref().ok()?.output_callee(index)?)?
            }
            _ => &self.spec.entry,
        };
        producer.function()?.config.content_type.as_deref()
    }

    /// Whether runs keep [the time of each step](Outcome::steps).
    #[must_use]
    pub fn timed(mut self, is_timed: bool) -> Self {
        self.spec.is_timed = is_timed;
        self
    }

    /// Has a run refused as overload, before it does anything, if it looks set to take longer than this
    /// for want of engines. One that has begun is not stopped: drop its future for that.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.spec.deadline = Some(deadline);
        self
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
        self.run(self.spec.arrange(inputs)?).await
    }

    /// Starts a durable run, and returns once that is on disk. [`Dispatcher::work`] makes it, and goes on
    /// with it after a restart.
    ///
    /// If a run that is still kept was started with the same `key` and inputs, this only gives its id.
    pub async fn start<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Set)>,
        key: Option<&str>,
    ) -> Result<RunId, Error> {
        self.dispatcher.durable().start(&self.spec, self.spec.arrange(inputs)?, key).await
    }
}

impl TargetExt for Target {
    #[inline]
    fn new(dispatcher: &Dispatcher, spec: RunSpec) -> Self {
        Self { spec, dispatcher: dispatcher.clone() }
    }

    fn spec(&self) -> &RunSpec {
        &self.spec
    }

    fn cold(mut self, is_cold: bool) -> Self {
        self.spec.is_cold = is_cold;
        self
    }

    fn traced(mut self, tracing: Tracing) -> Self {
        self.spec.tracing = Some(Box::new(tracing));
        self
    }

    fn stop_after(&mut self, time: Duration) -> u64 {
        self.spec.tracing.get_or_insert_default().stop_after(time)
    }

    #[inline]
    fn run(&self, inputs: Outputs) -> impl Future<Output = Result<Outcome, Error>> + Send {
        let Self { spec, dispatcher } = self;
        // Only a data folder can keep a recording.
        match spec.entry.records_failures() && dispatcher.executor().folder.is_some() {
            true => Either::Left(Box::pin(dispatcher.durable().run_recorded(spec, inputs))),
            false => Either::Right(dispatcher.executor().run(spec, inputs, None)),
        }
    }

    fn is_built_in(&self) -> bool {
        self.spec.entry.io().is_some()
    }

    fn outline(&self) -> Option<Outline> {
        let calls_of =
            |name: &str| Some(&self.spec.catalog.get(name)?.function()?.config.calls[..]);
        Some(Outline::of(&self.spec.entry.plan().ok()?.graph).with_calls(calls_of))
    }

    async fn outcome_of(&self, id: RunId) -> Result<Outcome, Error> {
        self.dispatcher.durable().outcome_of(&self.spec, id).await
    }
}
