//! The steps that a run is answered from: those in its own log, and those that it inherits from the
//! earlier deliveries of its message.

use std::collections::HashSet;

use dandelion_data::Error;
use dandelion_executor::Executor;
use dandelion_store::state::{Run, RunId};

use crate::inheritance::{Log, Summary};
use crate::markers::CATCH;

/// A step, and where it is logged.
pub(crate) struct PastStep {
    pub id: u128,
    pub function: String,
    pub run: RunId,
    pub index: u64,
}

/// A run's past steps, in the order in which they were logged. This blocks.
pub(crate) fn history(executor: &Executor, id: RunId) -> Result<Vec<PastStep>, Error> {
    let runs = executor.state.read_local(|view| view.deliveries(id))?;
    let Some((_, own)) = runs.last() else { return Ok(Vec::new()) };
    let (mut steps, mut ids) = (Vec::new(), HashSet::new());
    let (mut has_same_code, mut has_same_graph) = (true, true);
    for &(run, ref other) in runs.iter().rev() {
        has_same_code &= other.pinned_version == own.pinned_version;
        has_same_graph &= has_same_code || have_one_graph(executor, own, other)?;
        let log = executor.state.read_local(|view| Log::read(view, run))?;
        // With other code, an id may stand for another call. `Deliveries` finds those by content.
        let fits = |step: &Summary| {
            has_same_code || step.is_implicit() || has_same_graph && step.function == CATCH
        };
        let start = steps.len();
        for ((index, step), is_inherited) in (0..).zip(&log.steps).zip(log.inherited()) {
            let is_used = if run == id { step.is_answer() } else { is_inherited && fits(step) };
            if is_used && ids.insert(step.id) {
                steps.push(PastStep { id: step.id, function: step.function.clone(), run, index });
            }
        }
        steps[start..].reverse();
    }
    steps.reverse();
    Ok(steps)
}

/// Whether two runs have the same compositions, so that each `or else` has the same id in both.
fn have_one_graph(executor: &Executor, run: &Run, other: &Run) -> Result<bool, Error> {
    let versions = &executor.versions;
    let (one, other) = (versions.get(&run.pinned_version)?, versions.get(&other.pinned_version)?);
    Ok(one.catalog.entries().all(|entry| {
        let earlier = other.catalog.get(&entry.name).and_then(|it| it.composition());
        entry.composition().zip(earlier).is_none_or(|(now, earlier)| now.text == earlier.text)
    }))
}
