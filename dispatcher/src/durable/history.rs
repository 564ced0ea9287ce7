//! The steps that a run is answered from: those in its own log, and those that it inherits from the
//! earlier deliveries of its message.
//!
//! It inherits the steps that succeeded, so that only what failed is tried again. A caught failure is
//! inherited if a step succeeded after it, as that may be the fallback undoing what was tried.

use std::collections::HashSet;

use dandelion_store::state::{Run, RunId, StateError, View};

use super::journal::CATCH;
use crate::Error;
use crate::dispatcher::Shared;

/// A step, and where it is logged.
pub(super) struct PastStep {
    pub id: u128,
    pub function: String,
    pub run: RunId,
    pub index: u64,
    has_succeeded: bool,
}

/// Those of a run, in the order in which they were logged. This blocks.
pub(super) fn history(shared: &Shared, id: RunId) -> Result<Vec<PastStep>, Error> {
    let (runs, catalog) =
        (shared.state.read_now(|view| view.deliveries(id))?, shared.registry.catalog());
    let Some(((_, run), earlier)) = runs.split_last() else { return Ok(Vec::new()) };
    let mut steps = shared.state.read_now(|view| log_of(view, id))?;
    let mut ids: HashSet<_> = steps.iter().map(|step| step.id).collect();
    steps.reverse();
    let (mut has_same_code, mut has_same_graph) = (true, true);
    for (id, other) in earlier.iter().rev() {
        has_same_code &= other.edition == run.edition;
        has_same_graph &= has_same_code || have_one_graph(shared, run, other)?;
        let mut is_built_on = false;
        for step in shared.state.read_now(|view| log_of(view, *id))?.into_iter().rev() {
            let is_call = catalog.get(&step.function).is_some();
            is_built_on |= is_call && step.has_succeeded;
            let is_inherited = match step.function == CATCH {
                true => is_built_on && has_same_graph,
                // With other code, an id may stand for another call. `Deliveries` finds those by content.
                false => step.has_succeeded && (has_same_code || !is_call),
            };
            if is_inherited && ids.insert(step.id) {
                steps.push(step);
            }
        }
    }
    steps.reverse();
    Ok(steps)
}

fn log_of(view: &View, run: RunId) -> Result<Vec<PastStep>, StateError> {
    let past = |index| {
        let (id, step) = view.nth_step(run, index)?;
        Ok(PastStep { id, has_succeeded: step.result.is_ok(), function: step.function, run, index })
    };
    (0..view.count_steps(run)?).map(past).collect()
}

/// Whether two runs have the same compositions, so that each `or else` has the same id in both.
fn have_one_graph(shared: &Shared, run: &Run, other: &Run) -> Result<bool, Error> {
    let editions = &shared.durable.editions;
    let (one, other) = (editions.get(shared, &run.edition)?, editions.get(shared, &other.edition)?);
    Ok(one.catalog.entries().all(|entry| {
        let earlier = other.catalog.get(&entry.name).and_then(|it| it.composition());
        entry.composition().zip(earlier).is_none_or(|(now, earlier)| now.text == earlier.text)
    }))
}
