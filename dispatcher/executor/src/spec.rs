//! What a run is to invoke and with which options, and the check of its inputs.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::wording::{listed, quoted, suggestion};
use dandelion_data::{Code, Error, Outputs, Set};
use dandelion_dsl::graph::{Port, Shape};
use dandelion_registry::{Catalog, Entry};

use crate::outcome::Outcome;
use crate::trace::Tracing;

/// What to run, and how.
#[derive(Clone)]
pub struct RunSpec {
    /// The version of every name that the run may call.
    pub catalog: Arc<Catalog>,
    /// What is invoked.
    pub entry: Arc<Entry>,
    /// Whether the time of each step is kept.
    pub is_timed: bool,
    /// Whether every call reads its code again and gets a new context, to measure cold starts.
    pub is_cold: bool,
    /// The run is refused if it looks set to take longer than this for want of engines.
    pub deadline: Option<Duration>,
    /// How it is traced, if not by sampling.
    pub tracing: Option<Box<Tracing>>,
}

impl RunSpec {
    /// A run of `entry` with the default options.
    pub fn new(catalog: Arc<Catalog>, entry: Arc<Entry>) -> Self {
        Self { catalog, entry, is_timed: false, is_cold: false, deadline: None, tracing: None }
    }

    /// The same, by name.
    pub fn named(catalog: Arc<Catalog>, name: &str) -> Result<Self, Error> {
        let not_found = || catalog.not_found("function or composition", name);
        let entry = catalog.get(name).ok_or_else(not_found)?.clone();
        Ok(Self::new(catalog, entry))
    }

    /// The outcome of a run of it that has ended earlier with these `outputs`.
    pub fn past_outcome(&self, outputs: Outputs, trace: Option<u64>) -> Outcome {
        let (entry, (backends, steps, is_cache_hit)) = (self.entry.clone(), Default::default());
        Outcome { entry, outputs, backends, steps, is_cache_hit, trace, has_effects: false }
    }

    /// Turns a server's error page into an error, for a run whose outputs no caller waits for.
    pub fn check(&self, outcome: Outcome) -> Result<Outcome, Error> {
        match self.entry.failure_in(&outcome.outputs) {
            Some(error) => Err(error.with_trace(outcome.trace)),
            None => Ok(outcome),
        }
    }

    /// Puts the inputs in their declared order.
    pub fn arrange<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Set)>,
    ) -> Result<Outputs, Error> {
        let (ports, target) = (&self.entry.inputs, &self.entry.name);
        let names = || ports.iter().map(|port| port.name.as_str());
        let mut sets: Outputs = ports.iter().map(|_| Set::default()).collect();
        let mut repeated = Vec::new();
        for (given, (name, set)) in inputs.into_iter().enumerate() {
            let name = name.as_ref();
            let in_order = ports.get(given).is_some_and(|port| port.name == name).then_some(given);
            let Some(index) = in_order.or_else(|| names().position(|port| port == name)) else {
                let (name, all, hint) = (quoted(name), listed(names()), suggestion(name, names()));
                return Err(Error::new(
                    Code::InvalidRequest,
                    format!("`{target}` has no input {name}; its inputs are: {all}{hint}"),
                ));
            };
            if sets[index].is_empty() {
                sets[index] = set;
            } else {
                repeated.push((index, set));
            }
        }
        repeated.sort_by_key(|&(index, _)| index);
        for more in repeated.chunk_by(|a, b| a.0 == b.0) {
            let first = &mut sets[more[0].0];
            *first = first.iter().chain(more.iter().flat_map(|(_, set)| set)).cloned().collect();
        }
        match ports
            .iter()
            .zip(&sets)
            .find(|(port, set)| port.shape == Shape::Item && set.len() != 1)
        {
            Some((Port { name, .. }, set)) => Err(Error::new(
                Code::InvalidRequest,
                format!(
                    "the input `{name}` of `{target}` is an item, so give it exactly one; it was given {}",
                    set.len()
                ),
            )),
            None => Ok(sets),
        }
    }
}
