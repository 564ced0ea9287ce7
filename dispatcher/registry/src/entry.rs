//! What one name stands for.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use blake3::Hash;
use dandelion_compute_drivers::{Code as Binary, Determinism, Facts, Function, Machine};
use dandelion_data::{Bytes, Code, Error};
use dandelion_dsl::graph::{Port, Shape};
use dandelion_dsl::{Diagnostics, Source};
use dandelion_io_functions::{IoFunction, Properties};
use dandelion_run::{Bindings, Callable, Kind, Plan};

use crate::composition::CompositionConfig;
use crate::config::FunctionConfig;
use crate::deployment;
use crate::deployment::Deployment;
use crate::placement::{Backends, Placement};

pub struct Entry {
    pub name: String,
    /// The app that it belongs to.
    pub app: Option<String>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub body: Body,
    /// See [`Self::statistics`].
    statistics: OnceLock<Box<dyn Any + Send + Sync>>,
    /// Worked out when a cached result first needs it.
    pub(crate) digest: OnceLock<Hash>,
}

pub enum Body {
    Function(Box<Compute>),
    Composition(Box<Composition>),
    Io(Io),
}

/// An I/O function.
pub struct Io {
    /// Makes its calls.
    pub function: Arc<dyn IoFunction>,
    /// What it said of itself when it was added.
    pub properties: Properties,
}

pub struct Compute {
    pub config: FunctionConfig,
    /// `None` in a run that the first release began.
    pub deployment: Option<Deployment>,
    /// Those that it has in the place of secrets.
    pub stand_ins: Vec<String>,
    /// At least one, and at most one for each machine. All have the same archives.
    pub implementations: Vec<Implementation>,
    /// Those archives, unless they are in the data folder.
    pub archives: Vec<Bytes>,
    /// The implementation in use, as engines see it.
    pub function: Arc<Function>,
    /// An error only if it was registered on a worker with other backends or secrets.
    pub placement: Result<Placement, Error>,
    bindings: Option<Bindings>,
}

/// A function's binary for one machine.
#[derive(Clone)]
pub struct Implementation {
    pub description: Description,
    /// Keeps its files in the data folder, also while another implementation is in use.
    pub code: Arc<dyn Binary>,
}

impl Implementation {
    pub fn machine(&self) -> Machine {
        self.description.facts.machine
    }
}

/// What is known of a binary without reading it.
#[derive(Clone)]
pub struct Description {
    pub hash: Hash,
    pub size: usize,
    pub facts: Facts,
    /// The hash and size of each archive of read-only files.
    pub archives: Vec<(Hash, usize)>,
    /// The hash and size of the script, if the binary is an interpreter. It lies in an archive.
    pub script: Option<(Hash, usize)>,
}

impl Description {
    /// The hash and size of what its author gave.
    pub fn source(&self) -> (Hash, usize) {
        self.script.unwrap_or((self.hash, self.size))
    }

    /// Picks its addresses, so scripts that share an interpreter must differ in it.
    pub fn fingerprint(&self) -> usize {
        usize::from_le_bytes(self.source().0.as_bytes().as_chunks().0[0])
    }
}

pub struct Composition {
    pub text: String,
    pub config: CompositionConfig,
    /// An error only if it was registered on a worker with other I/O functions.
    pub plan: Result<Plan, Error>,
}

impl Entry {
    fn new(name: &str, app: Option<String>, [inputs, outputs]: [Vec<Port>; 2], body: Body) -> Self {
        let (statistics, digest) = Default::default();
        Self { name: name.into(), app, inputs, outputs, body, statistics, digest }
    }

    pub(crate) fn of_function(name: &str, app: Option<String>, compute: Compute) -> Self {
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
    pub fn function(&self) -> Option<&Compute> {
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

    /// When a composition's schedule was registered, unless the first release did that.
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

    /// Whether it is a function that can read the real clock and real random bytes.
    pub fn has_implicit_inputs(&self) -> bool {
        self.function().is_some_and(|compute| {
            compute.function.interface().determinism == Determinism::Off
                && compute.implementations.iter().any(|each| each.description.facts.is_program)
        })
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
    fn backend(&self) -> Option<usize> {
        self.function()?.placement.as_ref().ok().map(|placement| placement.index)
    }

    #[inline]
    fn estimate(&self) -> Option<Duration> {
        self.function()?.function.estimate()
    }

    #[inline]
    fn bindings(&self) -> Option<&Bindings> {
        self.function()?.bindings.as_ref()
    }
}

impl Compute {
    pub(crate) fn new(
        name: &str,
        config: FunctionConfig,
        deployment: Option<Deployment>,
        implementations: Vec<Implementation>,
        archives: Vec<Bytes>,
        backends: &Backends,
    ) -> Self {
        let mut interface = deployment::interface(name, &config, deployment.as_ref());
        let filled = backends
            .secrets
            .fill(name, &mut interface)
            .map_err(|reason| invalid_function(name, reason));
        let stand_ins = filled.clone().unwrap_or_default();
        let placement = filled.and_then(|_| backends.place(name, &config, &implementations));
        let code = in_use(&implementations, &placement).code.clone();
        let function = Arc::new(
            Function::new(code, interface, config.timeout)
                .in_pool(backends.pool.clone())
                .with_buffers(backends.buffers.clone()),
        );
        let bindings = config.reference.bindings(&config.inputs);
        Self {
            config,
            deployment,
            stand_ins,
            implementations,
            archives,
            function,
            placement,
            bindings,
        }
    }

    /// The implementation that runs here, or the first if none does.
    pub fn in_use(&self) -> &Implementation {
        in_use(&self.implementations, &self.placement)
    }
}

fn in_use<'a>(
    all: &'a [Implementation],
    placement: &Result<Placement, Error>,
) -> &'a Implementation {
    &all[placement.as_ref().map_or(0, |placement| placement.implementation)]
}

pub(crate) fn invalid_function(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidFunction, format!("cannot use the function `{name}`: {reason}"))
        .of_function(name)
}

pub fn invalid_composition(name: &str, diagnostics: &Diagnostics) -> Error {
    Error::new(Code::InvalidComposition, diagnostics.render(&format!("{name}.flow")))
        .at(diagnostics.position().line, diagnostics.position().column)
}

fn sets(names: &[impl AsRef<str>]) -> Vec<Port> {
    names.iter().map(|name| Port::new(name.as_ref(), Shape::Set)).collect()
}
