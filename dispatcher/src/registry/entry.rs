//! What one name stands for.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use blake3::Hash;
use dandelion_compute_drivers::{Code as Binary, Determinism, Facts, Function, Machine};
use dandelion_data::Bytes;
use dandelion_dsl::{Diagnostics, Source};

use super::deployment::{self, Deployment};
use super::io::{Io, IoSignature};
use super::placement::{Backends, Placement};
use crate::run::Plan;
use crate::scheduler::Expectation;
use crate::trace::NameMeter;
use crate::{Code, CompositionConfig, Error, FunctionConfig, Port, Shape};

pub(crate) struct Entry {
    pub name: String,
    /// The app that it belongs to.
    pub app: Option<String>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub body: Body,
    /// What its runs have been taking, when it is invoked by name.
    pub expected: Expectation,
    pub meter: NameMeter,
    /// Worked out when a cached result first needs it.
    pub(super) digest: OnceLock<Hash>,
}

pub(crate) enum Body {
    Function(Box<Compute>),
    Composition(Box<Composition>),
    Io(Io),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Function,
    Composition,
    Io,
}

pub(crate) struct Compute {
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
}

/// A function's binary for one machine.
#[derive(Clone)]
pub(crate) struct Implementation {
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
pub(crate) struct Description {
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

pub(crate) struct Composition {
    pub text: String,
    pub config: CompositionConfig,
    /// An error only if it was registered on a worker with other I/O functions.
    pub plan: Result<Plan, Error>,
}

impl Entry {
    pub(super) fn of_function(name: &str, app: Option<String>, compute: Compute) -> Self {
        let (inputs, outputs) = (sets(&compute.config.inputs), sets(&compute.config.outputs));
        Self {
            name: name.into(),
            expected: Expectation::default(),
            meter: NameMeter::default(),
            digest: OnceLock::new(),
            app,
            inputs,
            outputs,
            body: Body::Function(Box::new(compute)),
        }
    }

    pub fn of_composition(
        name: &str,
        app: Option<String>,
        source: &Source,
        config: CompositionConfig,
        plan: Result<Plan, Error>,
    ) -> Self {
        let body =
            Body::Composition(Box::new(Composition { text: source.text().into(), config, plan }));
        Self {
            name: name.into(),
            expected: Expectation::default(),
            meter: NameMeter::default(),
            digest: OnceLock::new(),
            app,
            inputs: source.inputs(),
            outputs: source.outputs(),
            body,
        }
    }

    pub(super) fn of_io(function: Io) -> Self {
        let IoSignature { name, inputs, outputs, .. } = function.signature();
        let (inputs, outputs) = (sets(&inputs), sets(&outputs));
        Self {
            name,
            app: None,
            expected: Expectation::default(),
            meter: NameMeter::default(),
            digest: OnceLock::new(),
            inputs,
            outputs,
            body: Body::Io(function),
        }
    }

    pub fn kind(&self) -> Kind {
        match self.body {
            Body::Function(_) => Kind::Function,
            Body::Composition(_) => Kind::Composition,
            Body::Io(_) => Kind::Io,
        }
    }

    pub fn function(&self) -> Option<&Compute> {
        if let Body::Function(compute) = &self.body { Some(compute) } else { None }
    }

    pub fn composition(&self) -> Option<&Composition> {
        if let Body::Composition(composition) = &self.body { Some(composition) } else { None }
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

    /// The index of a function's backend.
    pub fn backend(&self) -> Option<usize> {
        self.function()?.placement.as_ref().ok().map(|placement| placement.index)
    }

    pub fn plan(&self) -> Result<&Plan, Error> {
        let not_one =
            || Error::new(Code::Internal, format!("`{}` is not a composition", self.name));
        self.composition().ok_or_else(not_one)?.plan.as_ref().map_err(Error::clone)
    }

    pub fn check_runnable(&self) -> Result<(), Error> {
        let problem = match &self.body {
            Body::Function(compute) => compute.placement.as_ref().err(),
            Body::Composition(composition) => composition.plan.as_ref().err(),
            Body::Io(_) => None,
        };
        problem.cloned().map_or(Ok(()), Err)
    }
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Composition => "composition",
            Self::Io => "built-in function",
        }
    }
}

impl Compute {
    pub(super) fn new(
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
        Self { config, deployment, stand_ins, implementations, archives, function, placement }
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

pub(super) fn invalid_function(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidFunction, format!("cannot use the function `{name}`: {reason}"))
        .of_function(name)
}

pub(crate) fn invalid_composition(name: &str, diagnostics: &Diagnostics) -> Error {
    Error::new(Code::InvalidComposition, diagnostics.render(&format!("{name}.flow")))
        .at(diagnostics.position().line, diagnostics.position().column)
}

fn sets(names: &[impl AsRef<str>]) -> Vec<Port> {
    names.iter().map(|name| Port::new(name.as_ref(), Shape::Set)).collect()
}
