//! Registered functions, compositions and apps as JSON.

use std::collections::BTreeMap;

use dandelion_data::units::{Size, Span};
use dandelion_dispatcher::{
    AppInfo, CompositionInfo, FunctionInfo, ImplementationInfo, Join, Port, Runtime, Shape, Target,
};
use serde::{Deserialize, Serialize};

/// The reply to `GET /v1/functions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Functions {
    /// All of them, by name.
    pub functions: Vec<FunctionView>,
}

/// The reply to `GET /v1/compositions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compositions {
    /// All of them, by name.
    pub compositions: Vec<CompositionView>,
}

/// The reply to `GET /v1/apps`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Apps {
    /// All of them, by name.
    pub apps: Vec<AppView>,
}

/// A registered function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FunctionView {
    /// Its name.
    pub name: String,
    /// The app that it came with, if any.
    pub app: Option<String>,
    /// The names of its input sets.
    pub inputs: Vec<String>,
    /// The names of its output sets.
    pub outputs: Vec<String>,
    /// The limit on a call's memory, like `64MiB`.
    pub memory: String,
    /// How long a call may run, like `500ms`.
    pub timeout: String,
    /// The exit codes that count as success.
    pub ok_exit: Vec<u8>,
    /// The media type of its raw output, if one was declared.
    pub content_type: Option<String>,
    /// A program's arguments, from `argv[0]`; if there are none, it gets its name.
    pub args: Vec<String>,
    /// The variables that were set for a program.
    pub env: BTreeMap<String, String>,
    /// How a program reads several items on `stdin`.
    pub join: Option<Join>,
    /// Whether a program's calls may start from a snapshot.
    pub snapshot: bool,
    /// What interprets it, if it is a script.
    pub runtime: Option<Runtime>,
    /// Whether its results are cached.
    #[serde(default)]
    pub memoize: bool,
    /// Whether its clock and random bytes are the same every time.
    pub deterministic: bool,
    /// Where it runs; `None` if no backend of this worker can hold it.
    pub backend: Option<String>,
    /// Whether it was registered for that backend alone.
    pub pinned: bool,
    /// Why it is not on a faster backend, or on any.
    pub note: Option<String>,
    /// The length in bytes of the binary in use, or else of the first.
    pub size: usize,
    /// The BLAKE3 hash of the same, in hex.
    pub blake3: String,
    /// Its binaries, at most one for each machine.
    #[serde(default)]
    pub implementations: Vec<ImplementationView>,
}

/// A function's binary for one machine, or its script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImplementationView {
    /// `x86_64`, `aarch64` or `wasm`.
    pub machine: String,
    /// Its length in bytes.
    pub size: usize,
    /// Its BLAKE3 hash, in hex.
    pub blake3: String,
}

/// A registered composition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CompositionView {
    /// Its name.
    pub name: String,
    /// The app that it came with, if any.
    pub app: Option<String>,
    /// What it takes, in order.
    pub inputs: Vec<PortView>,
    /// What it gives, in order.
    pub outputs: Vec<PortView>,
    /// The functions and compositions that it calls.
    pub calls: Vec<String>,
    /// Its source.
    pub text: String,
    /// Whether its results are cached.
    #[serde(default)]
    pub memoize: bool,
    /// Its other settings, as in a query, unless they are at their defaults.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
}

/// An input or output of a composition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortView {
    /// Its name.
    pub name: String,
    /// `item` or `set`.
    pub shape: String,
}

/// The inputs and outputs of a function or composition: all that a caller needs to know of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortsView {
    /// Its inputs, in order.
    pub inputs: Vec<PortView>,
    /// Its outputs, in order.
    pub outputs: Vec<PortView>,
}

impl PortsView {
    pub(crate) fn of(target: &Target) -> Self {
        let views = |ports: &[Port]| ports.iter().cloned().map(PortView::from).collect();
        Self { inputs: views(target.inputs()), outputs: views(target.outputs()) }
    }
}

/// A registered app.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AppView {
    /// Its name.
    pub name: String,
    /// Its functions, by name.
    pub functions: Vec<String>,
    /// Its compositions, by name.
    pub compositions: Vec<String>,
}

impl From<FunctionInfo> for FunctionView {
    fn from(info: FunctionInfo) -> Self {
        let FunctionInfo {
            name, app, config, blake3, size, backend, note, implementations, ..
        } = info;
        Self {
            name,
            app,
            inputs: config.inputs,
            outputs: config.outputs,
            memory: Size::of(config.memory).to_string(),
            timeout: Span(config.timeout).to_string(),
            ok_exit: config.ok_exit,
            content_type: config.content_type,
            args: config.args,
            env: config.env,
            join: config.join,
            snapshot: config.snapshot,
            runtime: config.runtime,
            memoize: config.memoize,
            deterministic: config.deterministic,
            backend: backend.map(String::from),
            pinned: config.backend.is_some(),
            note,
            size,
            blake3,
            implementations: implementations.into_iter().map(ImplementationView::from).collect(),
        }
    }
}

impl From<ImplementationInfo> for ImplementationView {
    fn from(ImplementationInfo { machine, size, blake3, .. }: ImplementationInfo) -> Self {
        Self { machine: machine.into(), size, blake3 }
    }
}

impl From<CompositionInfo> for CompositionView {
    fn from(
        CompositionInfo { name, app, inputs, outputs, calls, text, config, .. }: CompositionInfo,
    ) -> Self {
        let [inputs, outputs] =
            [inputs, outputs].map(|ports| ports.into_iter().map(PortView::from).collect());
        let settings = config
            .changed()
            .filter(|it| it.0 != "memoize")
            .map(|(key, text)| (key.into(), text))
            .collect();
        Self { name, app, inputs, outputs, calls, text, memoize: config.memoize, settings }
    }
}

impl From<Port> for PortView {
    fn from(Port { name, shape, .. }: Port) -> Self {
        let shape = match shape {
            Shape::Item => "item",
            Shape::Set => "set",
        };
        Self { name, shape: shape.into() }
    }
}

impl From<PortView> for Port {
    fn from(PortView { name, shape }: PortView) -> Self {
        Self::new(name, if shape == "item" { Shape::Item } else { Shape::Set })
    }
}

impl From<AppInfo> for AppView {
    fn from(AppInfo { name, functions, compositions, .. }: AppInfo) -> Self {
        Self { name, functions, compositions }
    }
}
