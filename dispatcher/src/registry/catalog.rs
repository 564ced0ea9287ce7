//! Every name at one moment.

use std::collections::HashMap;
use std::sync::Arc;

use dandelion_data::{NAME_RULE, is_name};
use dandelion_dsl::{Callees, Signature, Source};
use dandelion_io_functions::IoFunction;

use super::entry::{Entry, Kind, invalid_composition};
use crate::error::{quoted, suggestion};
use crate::run::Plan;
use crate::{Code, Error, Port};

/// Whatever a composition in it calls is in it too, with the inputs and outputs that it was checked
/// against.
#[derive(Clone, Default)]
pub(crate) struct Catalog(HashMap<Arc<str>, Arc<Entry>>);

impl Catalog {
    pub(super) fn with_io(functions: Vec<Arc<dyn IoFunction>>) -> Result<Self, Error> {
        let mut catalog = Self::default();
        for entry in functions.into_iter().map(Entry::of_io) {
            check_name(&entry.name)?;
            if catalog.get(&entry.name).is_some() {
                return Err(Error::new(
                    Code::Conflict,
                    format!("two I/O functions are called `{}`", entry.name),
                ));
            }
            catalog.insert(entry);
        }
        Ok(catalog)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        self.0.get(name)
    }

    pub(super) fn get_as(&self, kind: Kind, name: &str) -> Result<&Entry, Error> {
        match self.get(name) {
            Some(entry) if entry.kind() == kind => Ok(entry),
            Some(entry) => Err(Error::new(
                Code::NotFound,
                format!("`{name}` is a {}, not a {}", entry.kind().noun(), kind.noun()),
            )),
            None => Err(self.not_found(kind.noun(), name)),
        }
    }

    pub fn not_found(&self, noun: &str, name: &str) -> Error {
        let hint = Some(suggestion(name, self.0.keys().map(|name| &**name)))
            .filter(|hint| !hint.is_empty());
        let hint = hint.unwrap_or_else(|| "; `dandelion list` shows what is registered".into());
        Error::new(Code::NotFound, format!("there is no {noun} called {}{hint}", quoted(name)))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values().map(|entry| &**entry)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.0.insert(entry.name.as_str().into(), Arc::new(entry));
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Adds compositions that may call each other. Those with mistakes are added as not runnable.
    pub(super) fn insert_compositions(
        &mut self,
        compositions: Vec<(&str, Option<String>, Source)>,
    ) {
        for (name, app, source) in &compositions {
            let unchecked = Err(Error::new(Code::Internal, "the composition has not been checked"));
            self.insert(Entry::of_composition(name, app.clone(), source, unchecked));
        }
        for (name, app, source) in compositions {
            let graph =
                source.check(self).map_err(|diagnostics| invalid_composition(name, &diagnostics));
            self.insert(Entry::of_composition(
                name,
                app,
                &source,
                graph.map(|graph| Plan::new(name, graph)),
            ));
        }
    }
}

impl Callees for Catalog {
    fn signature(&self, name: &str) -> Option<Signature> {
        let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect();
        self.get(name)
            .map(|entry| Signature { inputs: names(&entry.inputs), outputs: names(&entry.outputs) })
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.0.keys().map(|name| name.to_string()).collect();
        names.sort_unstable();
        names
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Error> {
    let invalid = || {
        Error::new(Code::InvalidRequest, format!("{} cannot be a name: {NAME_RULE}", quoted(name)))
    };
    is_name(name).then_some(()).ok_or_else(invalid)
}
