//! What a run gives back.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Outputs, Set};
use dandelion_registry::Entry;
use smallvec::SmallVec;

/// The outputs of a run that succeeded.
#[derive(Clone)]
pub struct Outcome {
    pub(crate) entry: Arc<Entry>,
    pub(crate) outputs: Outputs,
    pub(crate) backends: SmallVec<[&'static str; 2]>,
    pub(crate) steps: Vec<StepTime>,
    pub(crate) is_cache_hit: Option<bool>,
    pub(crate) trace: Option<u64>,
    pub(crate) has_effects: bool,
}

/// All the calls that one place in a composition made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepTime {
    /// What was called.
    pub function: String,
    /// The composition and the line that called it, unless it was invoked directly.
    pub caller: Option<(String, usize)>,
    /// The backend that it ran on; `None` for an I/O function, and `cache` for the calls that did not have
    /// to run.
    pub backend: Option<&'static str>,
    /// How many calls there were.
    pub calls: usize,
    /// The sum of their times: on an engine, or waiting for I/O.
    pub total: Duration,
    /// The end of the standard error of the first call that wrote any.
    pub stderr: Option<String>,
    /// What its calls asked for that a pure function has only in a fixed form (`the clock`, `random
    /// bytes`) or not at all (such as `a socket`).
    pub asked: Vec<String>,
}

impl Outcome {
    /// Every declared output with its name, in order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Set)> {
        self.entry.outputs.iter().map(|port| port.name.as_str()).zip(&self.outputs)
    }

    /// The output called `name`.
    pub fn output(&self, name: &str) -> Option<&Set> {
        self.outputs().find(|&(output, _)| output == name).map(|(_, set)| set)
    }

    /// The backends that ran its calls, in the order of their first results.
    pub fn backends(&self) -> &[&'static str] {
        &self.backends
    }

    /// Whether the run has made an I/O call that may have changed something, which invoking it again would
    /// repeat.
    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    /// The id of its trace, if it has left one or has printed anything.
    pub fn trace(&self) -> Option<u64> {
        self.trace
    }

    /// Whether every call with `memoize` was answered from the cache. `None` if there was no such call.
    pub fn is_cache_hit(&self) -> Option<bool> {
        self.is_cache_hit
    }

    /// The time of each step, in the order of their first results. Empty unless the run was
    /// timed.
    pub fn steps(&self) -> &[StepTime] {
        &self.steps
    }
}

impl std::fmt::Debug for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.outputs()).finish()
    }
}
