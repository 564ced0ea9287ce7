//! An app, as it is given to the registry.

use std::collections::BTreeMap;

use dandelion_data::archive::Files;
use dandelion_data::{Bytes, Code, Error};

use crate::composition::CompositionConfig;
use crate::config::FunctionConfig;

/// Functions and compositions that are registered together, all or nothing.
#[derive(Clone, Debug, Default)]
pub struct App {
    pub(crate) functions: Vec<(String, Bytes, FunctionConfig)>,
    pub(crate) compositions: Vec<(String, Bytes, CompositionConfig)>,
    pub(crate) files: BTreeMap<String, Files>,
    pub(crate) implementations: BTreeMap<String, Vec<Bytes>>,
}

impl App {
    /// Adds a function.
    pub fn add_function(&mut self, name: &str, binary: impl Into<Bytes>, config: FunctionConfig) {
        self.functions.push((name.into(), binary.into(), config));
    }

    /// Gives one of the app's functions a binary for another machine, with the same settings and files.
    pub fn add_implementation(&mut self, function: &str, binary: impl Into<Bytes>) {
        self.implementations.entry(function.into()).or_default().push(binary.into());
    }

    /// Gives one of the app's programs a read-only file, at a relative `path` in its working folder.
    pub fn add_file(
        &mut self,
        function: &str,
        path: &str,
        bytes: impl Into<Bytes>,
    ) -> Result<(), Error> {
        let added = self.files.entry(function.into()).or_default().add(path, bytes);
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

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let functions = self.functions.iter().map(|(name, ..)| name.as_str());
        functions.chain(self.compositions.iter().map(|(name, ..)| name.as_str()))
    }
}
