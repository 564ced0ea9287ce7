//! Reports the calls of a replay, one by one.

use dandelion_data::{Error, Set};
use dandelion_dsl::graph::Port;
use dandelion_registry::Entry;
use dandelion_run::Site;

/// One call of a replay.
pub struct ReplayedStep {
    /// What was called.
    pub function: String,
    /// The composition and the line.
    pub caller: Option<(String, usize)>,
    /// Whether its result is the recorded one, and was not worked out again.
    pub is_recorded: bool,
    /// Its inputs, with their names.
    pub inputs: Vec<(String, Set)>,
    /// What it has printed, if it has succeeded. A failure has that in its error.
    pub printed: String,
    /// Its outputs with their names, or its failure.
    pub result: Result<Vec<(String, Set)>, Error>,
}

pub(crate) struct Watcher<'a>(pub &'a (dyn Fn(ReplayedStep) + Sync));

impl Watcher<'_> {
    pub fn show(
        &self,
        site: &Site<'_, Entry>,
        inputs: Vec<Set>,
        result: Result<Vec<Set>, Error>,
        printed: &str,
    ) {
        let caller = site.caller.map(|(plan, position)| (plan.name.clone(), position.line));
        self.0(ReplayedStep {
            caller,
            printed: printed.into(),
            ..step(&site.callee.name, Some(site.callee), inputs, result)
        });
    }
}

pub(crate) fn step(
    name: &str,
    callee: Option<&Entry>,
    inputs: Vec<Set>,
    result: Result<Vec<Set>, Error>,
) -> ReplayedStep {
    let named = |ports: Option<&Vec<Port>>, sets: Vec<Set>| {
        ports.into_iter().flatten().map(|port| port.name.clone()).zip(sets).collect()
    };
    ReplayedStep {
        function: name.into(),
        caller: None,
        printed: String::new(),
        is_recorded: callee.is_none_or(|it| it.function().is_none()),
        inputs: named(callee.map(|it| &it.inputs), inputs),
        result: result.map(|sets| named(callee.map(|it| &it.outputs), sets)),
    }
}
