//! Builds an app's functions, and registers the app with a dispatcher in this process.

use std::iter;

use dandelion_dispatcher::Dispatcher;
use dandelion_libc::bundle::cache;

use super::{App, Destination, Function};
use crate::binaries::{self, Built, Job};
use crate::failure::{Failure, Result};
use crate::files::{read_into, walk};

impl App {
    /// The binaries to build or read for each function, in order.
    pub fn jobs(&self, destination: Destination<'_>) -> Result<Vec<Vec<Job<'_>>>> {
        let mut all = Vec::new();
        for function @ Function { name, recipe, others, .. } in &self.functions {
            let targets = function.targets_for(destination)?;
            let jobs = iter::once(recipe)
                .chain(others)
                .flat_map(|recipe| targets.iter().map(move |&target| Job { name, recipe, target }));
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
                for file in walk(&self.folder, path, &|_| true)? {
                    read_into(&mut built.files, &file, &self.folder.join(&file))?;
                }
            }
        }
        Ok(all)
    }

    /// Registers it, with the binaries that [`Self::build`] gave.
    pub fn register(&self, built: impl AsRef<[Built]>, dispatcher: &Dispatcher) -> Result {
        let mut functions = self.functions.iter().zip(built.as_ref());
        if !self.is_standalone {
            let mut whole = dandelion_dispatcher::App::default();
            for (Function { name, config, .. }, built) in functions {
                whole.add_function(name, built.binary.clone(), config.clone());
                for other in &built.others {
                    whole.add_implementation(name, other.binary.clone());
                }
                if !built.files.is_empty() {
                    whole.set_files(
                        name,
                        cache::layer(&built.files, "app").map_err(Failure::failed)?,
                    );
                }
            }
            for flow in &self.flows {
                whole.add_composition_with(&flow.name, flow.text(), flow.config.clone());
            }
            dispatcher.put_app(&self.name, whole)?;
        } else if let Some((function, built)) = functions.next() {
            dispatcher.put_function(&self.name, built.binary.clone(), function.config.clone())?;
        } else if let Some(flow) = self.flows.first() {
            dispatcher.put_composition_with(&self.name, flow.text(), flow.config.clone())?;
        }
        Ok(())
    }
}
