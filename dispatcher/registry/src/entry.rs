//! The entries of a catalog, and the view that a run has of them.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use blake3::Hash;
use dandelion_compute_drivers::Determinism;
use dandelion_data::{Code, Error, Set};
use dandelion_dsl::Source;
use dandelion_dsl::graph::{Port, Shape, Step};
use dandelion_io_functions::{IoFunction, Properties};
use dandelion_run::{Bindings, Callable, Kind, Plan};

use crate::composition::CompositionConfig;
use crate::function::ComputeFunction;
use crate::placement::backends_for;

/// One version of a registered name. It is immutable, and catalogs share it.
pub struct Entry {
    /// Its name.
    pub name: String,
    /// The app that it belongs to.
    pub app: Option<String>,
    /// Its inputs, in order.
    pub inputs: Vec<Port>,
    /// Its outputs, in order.
    pub outputs: Vec<Port>,
    /// What it is.
    pub body: Body,
    /// See [`Self::statistics`].
    statistics: OnceLock<Box<dyn Any + Send + Sync>>,
    /// Its part of a cache key, computed on first use.
    pub(crate) digest: OnceLock<Hash>,
    request_plan: OnceLock<Box<Plan>>,
}

/// What a name stands for.
pub enum Body {
    /// A compute function.
    Function(Box<ComputeFunction>),
    /// A composition.
    Composition(Box<Composition>),
    /// An I/O function.
    Io(Io),
}

/// An I/O function.
pub struct Io {
    /// Makes its calls.
    pub function: Arc<dyn IoFunction>,
    /// Its properties, read once when it was added.
    pub properties: Properties,
}

/// A registered composition.
pub struct Composition {
    /// Its source text.
    pub text: String,
    /// Its settings.
    pub config: CompositionConfig,
    /// Its plan. This is an error only if it was registered on a worker with other I/O functions.
    pub plan: Result<Plan, Error>,
}

impl Entry {
    fn new(name: &str, app: Option<String>, [inputs, outputs]: [Vec<Port>; 2], body: Body) -> Self {
        let (statistics, digest, request_plan) = Default::default();
        Self { name: name.into(), app, inputs, outputs, body, statistics, digest, request_plan }
    }

    pub(crate) fn of_function(name: &str, app: Option<String>, compute: ComputeFunction) -> Self {
        let ports = [sets(&compute.config.inputs), sets(&compute.config.outputs)];
        Self::new(name, app, ports, Body::Function(Box::new(compute)))
    }

    /// A composition. `plan` is the result of checking `source`.
    pub fn of_composition(
        name: &str,
        app: Option<String>,
        source: &Source,
        config: CompositionConfig,
        plan: Result<Plan, Error>,
    ) -> Self {
        let composition = Box::new(Composition { text: source.text().into(), config, plan });
        Self::new(name, app, [source.inputs(), source.outputs()], Body::Composition(composition))
    }

    pub(crate) fn of_io(function: Arc<dyn IoFunction>) -> Self {
        let ports = [sets(function.inputs()), sets(function.outputs())];
        let io = Io { properties: function.properties(), function: function.clone() };
        Self::new(function.name(), None, ports, Body::Io(io))
    }

    /// What the executor keeps about the runs of this version of the name. The registry only holds it, and
    /// drops it with the entry.
    ///
    /// # Panics
    /// If it is asked for as two different types.
    #[inline]
    #[expect(clippy::expect_used, reason = "the executor is the one caller, and has one type")]
    pub fn statistics<T: Any + Default + Send + Sync>(&self) -> &T {
        let statistics = self.statistics.get_or_init(|| Box::new(T::default()));
        statistics.downcast_ref().expect("an entry has one type of statistics")
    }

    /// The function, if it is one.
    #[inline]
    pub fn function(&self) -> Option<&ComputeFunction> {
        if let Body::Function(compute) = &self.body { Some(compute) } else { None }
    }

    /// The composition, if it is one.
    #[inline]
    pub fn composition(&self) -> Option<&Composition> {
        if let Body::Composition(composition) = &self.body { Some(composition) } else { None }
    }

    /// The I/O function, if it is one.
    #[inline]
    pub fn io(&self) -> Option<&Io> {
        if let Body::Io(io) = &self.body { Some(io) } else { None }
    }

    /// The failure that `outputs` stand for. A server catches its own exceptions, and answers with a status of 5xx.
    #[inline]
    pub fn failure_in(&self, outputs: &[Set]) -> Option<Error> {
        self.function().filter(|it| it.config.server)?;
        let response = outputs.first()?.first()?.data();
        let status = response.get("HTTP/1.1 ".len()..)?.first_chunk::<3>()?;
        (status[0] == b'5').then(|| {
            let detail = format!("`{}` answered with status {}", self.name, status.escape_ascii());
            Error::new(Code::FunctionExit, detail).of_function(&self.name)
        })
    }

    /// When a composition's schedule was registered. The first release did not store this.
    pub fn scheduled_since(&self) -> Option<u64> {
        self.composition()?.config.since
    }

    /// The `retries` and `backoff` of a composition, or else the defaults.
    pub fn retries(entry: Option<&Self>) -> (u32, Duration) {
        let of = |config: &CompositionConfig| (config.retries, config.backoff);
        entry
            .and_then(Self::composition)
            .map_or_else(|| of(&CompositionConfig::default()), |it| of(&it.config))
    }

    /// Whether it has `record = "failures"`.
    #[inline]
    pub fn records_failures(&self) -> bool {
        match &self.body {
            Body::Function(compute) => compute.config.record.is_some(),
            Body::Composition(composition) => composition.config.record.is_some(),
            Body::Io(_) => false,
        }
    }

    /// Whether it is a function that can read the real clock and real random bytes.
    #[inline]
    pub fn has_implicit_inputs(&self) -> bool {
        self.function().is_some_and(|compute| {
            compute.function.interface().determinism == Determinism::Off
                && compute.implementations.iter().any(|each| each.description.facts.is_program)
        })
    }

    /// Whether one of `backends` suits one of a function's binaries. That backend may still refuse
    /// the binary.
    pub fn could_run_on(&self, backends: &[String]) -> bool {
        let Some(compute) = self.function() else { return false };
        let wanted = compute.config.backend.as_deref().filter(|&wanted| wanted != "auto");
        let mut suitable =
            compute.implementations.iter().flat_map(|each| backends_for(each.machine()));
        suitable
            .any(|&name| wanted.is_none_or(|it| it == name) && backends.iter().any(|it| it == name))
    }

    /// The names that it may call, each once.
    #[inline]
    pub fn callees(&self) -> &[String] {
        match &self.body {
            Body::Function(compute) => &compute.config.calls,
            Body::Composition(it) => it.plan.as_ref().map_or(&[], |plan| &plan.graph.callees),
            Body::Io(_) => &[],
        }
    }

    /// The plan by which a function's code calls it.
    pub fn request_plan(&self) -> &Plan {
        self.request_plan
            .get_or_init(|| Box::new(Plan::of_request(self.inputs.len(), self.outputs.len())))
    }

    /// The steps of all of a composition's blocks.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        let plans = self.composition().into_iter().flat_map(|composition| &composition.plan);
        plans.flat_map(|plan| &plan.graph.blocks).flat_map(|block| &block.steps)
    }
}

impl Callable for Entry {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    fn kind(&self) -> Kind {
        match self.body {
            Body::Function(_) => Kind::Function,
            Body::Composition(_) => Kind::Composition,
            Body::Io(_) => Kind::Io,
        }
    }

    #[inline]
    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    #[inline]
    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    #[inline]
    fn check_runnable(&self) -> Result<(), Error> {
        let problem = match &self.body {
            Body::Function(compute) => compute.placement.as_ref().err(),
            Body::Composition(composition) => composition.plan.as_ref().err(),
            Body::Io(_) => None,
        };
        problem.cloned().map_or(Ok(()), Err)
    }

    #[inline]
    fn plan(&self) -> Result<&Plan, Error> {
        let not_one =
            || Error::new(Code::Internal, format!("`{}` is not a composition", self.name));
        self.composition().ok_or_else(not_one)?.plan.as_ref().map_err(Error::clone)
    }

    #[inline]
    fn is_memoized(&self) -> bool {
        match &self.body {
            Body::Function(compute) => compute.config.memoize,
            Body::Composition(composition) => composition.config.memoize,
            Body::Io(_) => false,
        }
    }

    #[inline]
    fn is_timer(&self) -> bool {
        self.io().is_some_and(|io| io.properties.is_timer)
    }

    #[inline]
    fn may_wait(&self) -> bool {
        self.function().is_some_and(|compute| !compute.config.calls.is_empty())
    }

    #[inline]
    fn backend(&self) -> Option<usize> {
        self.function()?.backend().map(|(index, _)| index)
    }

    #[inline]
    fn estimate(&self) -> Option<Duration> {
        self.function()?.function.latest().estimate()
    }

    #[inline]
    fn bindings(&self) -> Option<&Bindings> {
        self.function()?.bindings.as_ref()
    }
}

fn sets(names: &[impl AsRef<str>]) -> Vec<Port> {
    names.iter().map(|name| Port::new(name.as_ref(), Shape::Set)).collect()
}
