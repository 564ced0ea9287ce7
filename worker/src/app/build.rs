//! Builds an app's functions, and registers the app with a dispatcher in this process.

use std::collections::BTreeSet;
use std::iter;

use dandelion_dispatcher::Dispatcher;
use dandelion_registry::Change;
use dandelion_service::DispatcherExt;

use super::{App, Destination, Function};
use crate::binaries::{self, Built, Job};
use crate::failure::Result;
use crate::files::{read_into, walk_with};

impl App {
    /// The binaries to build or read for each function, in order.
    pub fn jobs(&self, destination: Destination<'_>) -> Result<Vec<Vec<Job<'_>>>> {
        let mut all = Vec::new();
        for function @ Function { name, recipe, others, system, .. } in &self.functions {
            let targets = function.targets_for(destination)?;
            let jobs = iter::once(recipe).chain(others).flat_map(|recipe| {
                targets.iter().map(move |&target| Job { name, recipe, target, system })
            });
            all.push(jobs.collect());
        }
        Ok(all)
    }

    /// The binaries and files of each function, in order, built where they are not up to date.
    pub fn build(&self, destination: Destination<'_>) -> Result<Vec<Built>> {
        let jobs = self.jobs(destination)?;
        let mut flat =
            binaries::all(&self.folder, &jobs.concat(), !self.is_standalone)?.into_iter();
        let gather = |jobs: &Vec<_>| {
            let mut own = flat.by_ref().take(jobs.len());
            let first = own.next()?;
            Some(Built { others: own.collect(), ..first })
        };
        let mut all: Vec<_> = jobs.iter().filter_map(gather).collect();
        for (function, built) in self.functions.iter().zip(&mut all) {
            for path in &function.files {
                for file in walk_with(&self.folder, path, &|_| true, true)? {
                    read_into(&mut built.files, &file, &self.folder.join(&file))?;
                }
            }
        }
        Ok(all)
    }

    /// Registers it, with the binaries that [`Self::build`] gave.
    pub fn register(&self, built: impl AsRef<[Built]>, dispatcher: &Dispatcher) -> Result {
        self.register_with(dandelion_dispatcher::App::default(), built, dispatcher)
    }

    /// Registers it for a single call of `entry`. Returns `false` unless that is a script which then starts sooner.
    pub fn register_for_one_call(
        &self,
        entry: &str,
        built: impl AsRef<[Built]>,
        dispatcher: &Dispatcher,
    ) -> bool {
        let is_lone_script = |Function { name, config, .. }: &Function| {
            name == entry
                && config.runtime.is_some()
                && config.backend.is_none()
                && config.calls.is_empty()
                && !config.server
        };
        let mut parts = dandelion_dispatcher::App::default();
        parts.set_called_once(entry);
        self.functions.iter().any(is_lone_script)
            && self.register_with(parts, built, dispatcher).is_ok()
    }

    fn register_with(
        &self,
        mut parts: dandelion_dispatcher::App,
        built: impl AsRef<[Built]>,
        dispatcher: &Dispatcher,
    ) -> Result {
        for (Function { name, config, .. }, built) in self.functions.iter().zip(built.as_ref()) {
            parts.add_function(name, built.bundle(), config.clone());
            built.others.iter().for_each(|other| parts.add_implementation(name, other.bundle()));
            built.interpreter.iter().for_each(|it| parts.set_interpreter(name, it.clone()));
            built.archive()?.into_iter().for_each(|archive| parts.set_files(name, archive));
        }
        for flow in &self.flows {
            parts.add_composition_with(&flow.name, flow.text(), flow.config.clone());
        }
        for (route, archive) in self.packed_routes()? {
            parts.add_route(route, archive);
        }
        let change =
            if self.is_standalone { Change::Put(parts) } else { Change::PutApp(&self.name, parts) };
        Ok(dispatcher.executor().register(change).map(drop)?)
    }
}

/// What was left out of the layers of `built`, each once.
pub fn notes(built: &[Built]) -> BTreeSet<String> {
    built.iter().flat_map(Built::implementations).flat_map(|it| it.notes.clone()).collect()
}
