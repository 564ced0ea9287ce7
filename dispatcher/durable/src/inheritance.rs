//! Which steps of a failed delivery the next one inherits.
//!
//! It inherits every effect that succeeded, and all that such an effect may have depended on: whatever
//! was logged before it began. It also inherits the reads that a failed or abandoned effect may have
//! depended on, so that it asks for the same again, under the same key. All else is made again, as
//! that may come out better. So one number describes it, the *cut*: from that step of the log on, only
//! effects that succeeded are inherited.
//!
//! The log has the order in which steps ended. Where the order in which they began gives another cut, a
//! failing run logs that as its last step.

use std::collections::HashMap;

use dandelion_io_functions::effects;
use dandelion_io_functions::effects::word;
use dandelion_io_functions::state::AWAIT;
use dandelion_store::state::{
    PUT_BACK, RunId, StateError, Step, StoredContent, StoredItem, StoredSets, View,
};

use crate::markers::{CATCH, DEADLINE, IMPLICIT};

/// What stands for the function in the step that holds a cut.
const CUT: &str = "next delivery";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It has changed something.
    Effect,
    /// It has succeeded, and changed nothing.
    Read,
    Sleep,
    /// A failure that the run went on from: one that was caught, or a response with an error status.
    Handled {
        may_have_acted: bool,
    },
    Failed {
        may_have_acted: bool,
    },
    /// What functions have read of the clock and of random bytes.
    Implicit,
    /// A note of this delivery's waits for signals. The next one has its own time-outs.
    Note,
    Cut(u64),
}

/// A run's log, without the data.
pub(crate) struct Log {
    pub steps: Vec<Summary>,
}

pub(crate) struct Summary {
    pub id: u128,
    pub function: String,
    kind: Kind,
}

impl Log {
    pub fn read(view: &View, run: RunId) -> Result<Self, StateError> {
        let summary = |index| {
            let (id, step) = view.nth_step(run, index)?;
            Ok(Summary { id, kind: kind(&step), function: step.function })
        };
        let steps = (0..view.count_steps(run)?).map(summary);
        Ok(Self { steps: steps.collect::<Result<_, StateError>>()? })
    }

    /// For each step, whether the next delivery inherits it.
    pub fn inherited(&self) -> impl Iterator<Item = bool> {
        let cut = match self.steps.last() {
            Some(&Summary { kind: Kind::Cut(cut), .. }) => cut,
            _ => self.cut(HashMap::new()),
        };
        (0..).zip(&self.steps).map(move |(index, step)| match step.kind {
            Kind::Effect => true,
            Kind::Read | Kind::Implicit | Kind::Sleep | Kind::Handled { .. } => index < cut,
            Kind::Failed { .. } | Kind::Note | Kind::Cut(_) => false,
        })
    }

    /// The step to end it with, and its id, if it needs one. `begun` has the ids of the effects of the last
    /// attempt, each with the number of steps that were logged when it began.
    pub fn last_step(&self, begun: HashMap<u128, u64>) -> Option<(u128, Step)> {
        let cut = Some(self.cut(begun)).filter(|&cut| cut != self.cut(HashMap::new()))?;
        let inputs = StoredSets::of([vec![cut.to_string().into()]]);
        let id = u128::from_be_bytes(*b"next delivery\0\0\0") ^ self.steps.len() as u128;
        Some((id, Step { function: CUT.into(), inputs, result: Ok(StoredSets::default()) }))
    }

    fn cut(&self, mut begun: HashMap<u128, u64>) -> u64 {
        // How much of the log the effects that succeeded may depend on, and how much the others.
        let (mut done, mut tried) = (0, 0);
        for (index, step) in (0..).zip(&self.steps) {
            let start = begun.remove(&step.id).unwrap_or(index);
            match step.kind {
                Kind::Effect => done = start.max(done),
                Kind::Handled { may_have_acted: true } | Kind::Failed { may_have_acted: true } => {
                    tried = start.max(tried);
                }
                Kind::Sleep => tried = index + 1,
                _ => {}
            }
        }
        let tried = begun.into_values().fold(tried, u64::max);
        // What follows a failure that is tried again may be asked for with other inputs.
        let is_retried = |&(index, step): &(u64, &Summary)| {
            index >= done && matches!(step.kind, Kind::Handled { .. })
        };
        let retried = (0..).zip(&self.steps).find(is_retried).map_or(u64::MAX, |(index, _)| index);
        done.max(tried.min(retried))
    }
}

impl Summary {
    /// Whether an attempt can use it in the place of a call.
    pub fn is_answer(&self) -> bool {
        !matches!(self.kind, Kind::Cut(_))
    }

    /// Whether it records implicit inputs, which are valid whatever the code is.
    pub fn is_implicit(&self) -> bool {
        self.kind == Kind::Implicit
    }
}

pub(crate) fn is_effect(function: &str, inputs: &StoredSets) -> bool {
    function != IMPLICIT && effects::is_effect(function, inputs.sets.iter().flatten().map(bytes))
}

fn kind(Step { function, inputs, result }: &Step) -> Kind {
    let may_have_acted = is_effect(function, inputs);
    let Ok(outputs) = result else {
        return match function == CATCH {
            true => Kind::Handled { may_have_acted: false },
            false => Kind::Failed { may_have_acted },
        };
    };
    match function.as_str() {
        CUT => Kind::Cut(
            inputs
                .sets
                .iter()
                .flatten()
                .find_map(|it| word(bytes(it), 0)?.parse().ok())
                .unwrap_or(0),
        ),
        IMPLICIT => Kind::Implicit,
        DEADLINE | PUT_BACK => Kind::Note,
        "system_Sleep" => Kind::Sleep,
        "system_HTTP" => kind_of_requests(may_have_acted, outputs.sets.get(1)),
        "system_HTTPEach" => kind_of_requests(may_have_acted, outputs.sets.first()),
        "system_QueuePop" | "system_LogAppendIf" | AWAIT
            if outputs.sets.iter().all(Vec::is_empty) =>
        {
            Kind::Read
        }
        _ if may_have_acted => Kind::Effect,
        _ => Kind::Read,
    }
}

/// The requests of one call are made again together or not at all, so one success makes it an effect.
fn kind_of_requests(is_effect: bool, heads: Option<&Vec<StoredItem>>) -> Kind {
    let status = |head| word(bytes(head), 1).and_then(|it| it.parse::<u16>().ok()).unwrap_or(200);
    let statuses = || heads.into_iter().flatten().map(status);
    match statuses().max() {
        _ if is_effect && statuses().any(|status| status < 400) => Kind::Effect,
        Some(worst @ 400..) => Kind::Handled { may_have_acted: is_effect && worst >= 500 },
        _ => Kind::Read,
    }
}

/// Empty for an item that is kept in an object.
fn bytes(item: &StoredItem) -> &[u8] {
    if let StoredContent::Bytes(bytes) = &item.content { bytes } else { &[] }
}
