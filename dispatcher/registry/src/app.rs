//! An app, as it is given to the registry.

use std::collections::BTreeMap;

use dandelion_data::archive::Files;
use dandelion_data::{Blob, Bundle, Bytes, Code, Error};

use crate::composition::CompositionConfig;
use crate::config::FunctionConfig;
use crate::routes::RouteConfig;

/// Functions, compositions and routes that are registered together, all or nothing.
#[derive(Clone, Debug, Default)]
pub struct App {
    pub(crate) functions: Vec<(String, Bundle, FunctionConfig)>,
    pub(crate) compositions: Vec<(String, Bytes, CompositionConfig)>,
    pub(crate) extras: BTreeMap<String, Extras>,
    pub(crate) routes: Vec<RouteConfig>,
    /// The static files of the routes, by their hashes in hex.
    pub(crate) archives: BTreeMap<String, Blob>,
}

/// What a function has beside its first binary and its settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    /// Its binaries for other machines.
    pub others: Vec<Bundle>,
    /// The interpreter of a script, in place of the worker's own.
    pub interpreter: Option<Bundle>,
    /// Its files in `/app`, singly or as an archive.
    pub files: Files,
    pub archive: Option<Blob>,
    pub is_called_once: bool,
}

impl App {
    /// Adds a function: the bytes of a binary or a script, or a [`Bundle`] of those with layers of files.
    pub fn add_function(&mut self, name: &str, binary: impl Into<Bundle>, config: FunctionConfig) {
        self.functions.push((name.into(), binary.into(), config));
    }

    /// Gives one of the app's functions a binary for another machine, with the same settings and the same
    /// files in `/app`. Layers belong to one binary.
    pub fn add_implementation(&mut self, function: &str, binary: impl Into<Bundle>) {
        self.extras(function).others.push(binary.into());
    }

    /// Gives one of the app's scripts the interpreter to run on, in place of the one on this machine.
    pub fn set_interpreter(&mut self, function: &str, interpreter: Bundle) {
        self.extras(function).interpreter = Some(interpreter);
    }

    /// Says that one of the app's scripts will be called just once. It is then neither loaded at registration nor
    /// given a snapshot, so its start-up runs only in that call, and counts against the call's timeout.
    pub fn set_called_once(&mut self, function: &str) {
        self.extras(function).is_called_once = true;
    }

    /// Gives one of the app's programs all its read-only files at once, as an archive with paths in `app/`.
    pub fn set_files(&mut self, function: &str, archive: Blob) {
        self.extras(function).archive = Some(archive);
    }

    /// Gives one of the app's programs a read-only file, at a relative `path` in its working folder.
    pub fn add_file(
        &mut self,
        function: &str,
        path: &str,
        bytes: impl Into<Bytes>,
    ) -> Result<(), Error> {
        let added = self.extras(function).files.add(path, bytes);
        added.map_err(|error| {
            Error::new(Code::InvalidFunction, error.to_string()).of_function(function)
        })
    }

    /// Adds a composition, which may call anything else in the app.
    pub fn add_composition(&mut self, name: &str, text: impl Into<Bytes>) {
        self.add_composition_with(name, text, CompositionConfig::default());
    }

    /// The same, with settings.
    pub fn add_composition_with(
        &mut self,
        name: &str,
        text: impl Into<Bytes>,
        config: CompositionConfig,
    ) {
        self.compositions.push((name.into(), text.into(), config));
    }

    /// Adds a route to one of the app's functions or compositions. For static files, give their `archive`
    /// instead, with paths in `app/`.
    pub fn add_route(&mut self, mut route: RouteConfig, archive: Option<Blob>) {
        if let Some(archive) = archive {
            let hash = route.files.insert(archive.hash().to_string());
            self.archives.insert(hash.clone(), archive);
        }
        self.routes.push(route);
    }

    /// The routes that have been added.
    pub fn routes(&self) -> &[RouteConfig] {
        &self.routes
    }

    fn extras(&mut self, function: &str) -> &mut Extras {
        self.extras.entry(function.into()).or_default()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let functions = self.functions.iter().map(|(name, ..)| name.as_str());
        functions.chain(self.compositions.iter().map(|(name, ..)| name.as_str()))
    }
}
