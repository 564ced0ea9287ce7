//! Registered functions, compositions and apps as JSON.

use std::collections::BTreeMap;

use dandelion_dispatcher::{
    AppInfo, CompositionInfo, FunctionConfig, FunctionInfo, ImplementationInfo, Port, RouteConfig,
    Shape, Target,
};
use dandelion_registry::settings::{Config, changed_texts};
use serde::{Deserialize, Serialize};

use super::JsonSettings;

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
    /// Its other settings, except `backend`.
    #[serde(flatten)]
    pub settings: JsonSettings,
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

impl FunctionView {
    /// What its code may call.
    pub fn calls(&self) -> Vec<String> {
        let calls = self.settings.0.iter().find(|(name, _)| name == "calls");
        calls.and_then(|(_, names)| Vec::deserialize(names).ok()).unwrap_or_default()
    }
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
    /// What else it is stored with: its layers, its files, and a script's interpreter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerView>,
}

/// A stored file that a binary needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LayerView {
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
    /// Its routes, if it has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteConfig>,
}

impl From<FunctionInfo> for FunctionView {
    fn from(info: FunctionInfo) -> Self {
        let FunctionInfo {
            name, app, config, blake3, size, backend, note, implementations, ..
        } = info;
        let has_own_field = |name| matches!(name, "inputs" | "outputs" | "backend");
        let others = FunctionConfig::SETTINGS.iter().filter(|it| !has_own_field(it.name()));
        let settings = JsonSettings::of(&config, others);
        Self {
            name,
            app,
            inputs: config.inputs,
            outputs: config.outputs,
            settings,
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
    fn from(ImplementationInfo { machine, size, blake3, layers, .. }: ImplementationInfo) -> Self {
        let layers = layers.into_iter().map(|(blake3, size)| LayerView { size, blake3 }).collect();
        Self { machine: machine.into(), size, blake3, layers }
    }
}

impl From<CompositionInfo> for CompositionView {
    fn from(
        CompositionInfo { name, app, inputs, outputs, calls, text, config, .. }: CompositionInfo,
    ) -> Self {
        let [inputs, outputs] =
            [inputs, outputs].map(|ports| ports.into_iter().map(PortView::from).collect());
        let settings = changed_texts(&config)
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
    fn from(AppInfo { name, functions, compositions, routes, .. }: AppInfo) -> Self {
        Self { name, functions, compositions, routes }
    }
}
