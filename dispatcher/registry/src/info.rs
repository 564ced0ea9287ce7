//! The public descriptions of what is registered.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dandelion_compute_drivers::Machine;
use dandelion_data::wording::{quoted, suggestion};
use dandelion_data::{Code, Error};
use dandelion_dsl::graph::Port;
use dandelion_run::Kind;

use crate::catalog::Catalog;
use crate::composition::CompositionConfig;
use crate::config::FunctionConfig;
use crate::entry::Entry;
use crate::implementation::Implementation;
use crate::routes::RouteConfig;
use crate::version::About;

/// A registered function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// Its name.
    pub name: String,
    /// The app that it belongs to.
    pub app: Option<String>,
    /// Its settings.
    pub config: FunctionConfig,
    /// The BLAKE3 hash of its script or binary, in hex: the one in use, or else the first.
    pub blake3: String,
    /// The size of that script or binary, in bytes.
    pub size: usize,
    /// The backend that it runs on; `None` if this worker has none that can hold it.
    pub backend: Option<&'static str>,
    /// Why it does not run on a faster backend, or on any.
    pub note: Option<String>,
    /// Its binaries, at most one for each machine, in the order that they were added.
    pub implementations: Vec<ImplementationInfo>,
}

/// A function's binary for one machine, or its script.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImplementationInfo {
    /// What it, or its interpreter, is built for: `x86_64`, `aarch64` or `wasm`.
    pub machine: &'static str,
    /// Its BLAKE3 hash, in hex.
    pub blake3: String,
    /// Its size.
    pub size: usize,
    /// The hash and size of what else it is stored with: its layers, its files, and a script's interpreter.
    /// The system layer is not among them.
    pub layers: Vec<(String, usize)>,
}

/// A registered composition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompositionInfo {
    /// Its name.
    pub name: String,
    /// The app that it belongs to.
    pub app: Option<String>,
    /// Its inputs, in order.
    pub inputs: Vec<Port>,
    /// Its outputs, in order.
    pub outputs: Vec<Port>,
    /// The names that it calls.
    pub calls: Vec<String>,
    /// Its text.
    pub text: String,
    /// Its settings.
    pub config: CompositionConfig,
}

/// A registered app.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AppInfo {
    /// Its name.
    pub name: String,
    /// The names of its functions, sorted.
    pub functions: Vec<String>,
    /// The names of its compositions, sorted.
    pub compositions: Vec<String>,
    /// Its routes, in the order that they were given.
    pub routes: Vec<RouteConfig>,
}

/// One deployment of an app.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VersionInfo {
    /// Its number, from 1.
    pub version: u32,
    /// When it was deployed, unless that was by the first release.
    pub deployed: Option<SystemTime>,
    /// The version that it is a rollback to.
    pub restores: Option<u32>,
    /// The functions and compositions that it has added, changed or removed.
    pub changed: Vec<String>,
    /// Whether its routes or their files differ from those before.
    pub has_changed_routes: bool,
}

impl Catalog {
    /// Describes the versions of an app, the present one first.
    pub fn history(&self, app: &str) -> Result<Vec<VersionInfo>, Error> {
        let describe = |About { number, time, restores, changed, has_changed_routes }| {
            let deployed = time.map(|it| UNIX_EPOCH + Duration::from_millis(it));
            VersionInfo { version: number, deployed, restores, changed, has_changed_routes }
        };
        self.app(app)
            .map(|_| self.versions(app).iter().rev().map(|it| describe(it.about.clone())).collect())
    }

    /// Describes the function with this name.
    pub fn function(&self, name: &str) -> Result<FunctionInfo, Error> {
        function(self.get_as(Kind::Function, name)?).ok_or_else(|| self.not_found("function", name))
    }

    /// Describes the composition with this name.
    pub fn composition(&self, name: &str) -> Result<CompositionInfo, Error> {
        composition(self.get_as(Kind::Composition, name)?)
            .ok_or_else(|| self.not_found("composition", name))
    }

    /// Describes the app with this name.
    pub fn app(&self, name: &str) -> Result<AppInfo, Error> {
        if self.has_app(name) {
            return Ok(self.describe_app(name));
        }
        let hint = suggestion(name, self.app_names());
        Err(Error::new(Code::NotFound, format!("there is no app called {}{hint}", quoted(name))))
    }

    /// Describes every function, sorted by name.
    pub fn functions(&self) -> Vec<FunctionInfo> {
        self.sorted().filter_map(function).collect()
    }

    /// Describes every composition, sorted by name.
    pub fn compositions(&self) -> Vec<CompositionInfo> {
        self.sorted().filter_map(composition).collect()
    }

    /// Describes every app, sorted by name.
    pub fn apps(&self) -> Vec<AppInfo> {
        let names: BTreeSet<&str> = self.app_names().collect();
        names.into_iter().map(|name| self.describe_app(name)).collect()
    }

    fn describe_app(&self, name: &str) -> AppInfo {
        let is_function = |name: &String| self.get(name).is_some_and(|it| it.function().is_some());
        let (functions, compositions) = self.members(name).cloned().partition(is_function);
        let routes = self.sites().get(name).into_iter().flat_map(|site| &site.routes);
        let routes = routes.map(|route| route.config.clone()).collect();
        AppInfo { name: name.into(), functions, compositions, routes }
    }

    fn sorted(&self) -> impl Iterator<Item = &Entry> {
        let mut entries: Vec<&Entry> = self.entries().collect();
        entries.sort_unstable_by_key(|&entry| &entry.name);
        entries.into_iter()
    }
}

fn function(entry: &Entry) -> Option<FunctionInfo> {
    let compute = entry.function()?;
    let (backend, note) = (compute.backend().map(|(_, name)| name), compute.note());
    let ImplementationInfo { blake3, size, .. } = implementation(compute.in_use());
    Some(FunctionInfo {
        name: entry.name.clone(),
        app: entry.app.clone(),
        config: compute.config.clone(),
        blake3,
        size,
        backend,
        note,
        implementations: compute.implementations.iter().map(implementation).collect(),
    })
}

fn implementation(implementation: &Implementation) -> ImplementationInfo {
    let machine = match implementation.machine() {
        Machine::X86_64 => "x86_64",
        Machine::Aarch64 => "aarch64",
        Machine::Wasm => "wasm",
    };
    let it = &implementation.description;
    let ((hash, size), interpreter) = (it.source(), it.script.map(|_| (it.hash, it.size)));
    let layers = interpreter.iter().chain(&it.layers).chain(&it.archives);
    let layers = layers.map(|(hash, size)| (hash.to_string(), *size)).collect();
    ImplementationInfo { machine, blake3: hash.to_string(), size, layers }
}

fn composition(entry: &Entry) -> Option<CompositionInfo> {
    let composition = entry.composition()?;
    Some(CompositionInfo {
        name: entry.name.clone(),
        app: entry.app.clone(),
        inputs: entry.inputs.clone(),
        outputs: entry.outputs.clone(),
        calls: entry.callees().into(),
        text: composition.text.clone(),
        config: CompositionConfig { since: None, ..composition.config.clone() },
    })
}
