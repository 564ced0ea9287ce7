//! Tail-call elimination. A frame whose results all come from one call is replaced by that call's
//! frame, and leaves only a [`Continuation`] of constant size.

use dandelion_data::{Error, Outputs};
use dandelion_dsl::graph::{Position, Shape, Variable};
use smallvec::{SmallVec, smallvec};

use super::Frame;
use crate::callee::{Callable, Kind};
use crate::errors::{check_shape, locate};
use crate::plan::{Plan, TailCall};

/// A frame with other unfinished steps cannot be replaced. Its tail call starts anyway, unless this
/// many callers are already retained. Then the call waits for those steps, which bounds memory.
const MAX_RETAINED_CALLERS: usize = 16;

/// The work that remains of any number of replaced frames: checking shapes and reordering results.
pub(crate) struct Continuation<'a> {
    /// For each result that the original caller receives, its index among the live frame's results.
    picks: SmallVec<[usize; 2]>,
    /// For each result of the live frame, the innermost variable that it would have passed through
    /// and that is declared an `item`.
    checks: Checks<'a>,
}

type Checks<'a> = SmallVec<[Option<(&'a Plan, &'a Variable, &'a Position)>; 2]>;

impl<C: Callable> Frame<'_, C> {
    /// Whether a step is a tail call that has to wait for the frame's other steps.
    pub(crate) fn must_park(&self, step: usize) -> bool {
        self.linkage.retained_callers >= MAX_RETAINED_CALLERS
            && self.unfinished > 1
            && self.wiring.tail.as_ref().is_some_and(|tail| tail.step == step)
            && self.callee(step).is_none_or(|callee| callee.kind() == Kind::Composition)
    }
}

impl<'a> Continuation<'a> {
    /// The continuation for the frame that replaces `frame`, whose own continuation was `earlier`.
    pub fn of<C: Callable>(
        earlier: Option<Self>,
        frame: &Frame<'a, C>,
        TailCall { step, sources }: &TailCall,
    ) -> Self {
        let step = frame.step(*step);
        let Self { mut picks, checks: outer } = earlier
            .unwrap_or_else(|| Self { picks: (0..sources.len()).collect(), checks: smallvec![] });
        picks.iter_mut().for_each(|pick| *pick = sources[*pick]);
        let check = |variable: &Option<usize>| {
            let variable = &frame.block.variables[(*variable)?];
            (variable.shape == Shape::Item).then_some((frame.plan, variable, &step.position))
        };
        let mut checks: Checks = step.results.iter().map(check).collect();
        for (check, &output) in outer.into_iter().zip(sources) {
            checks[output] = checks[output].or(check);
        }
        Self { picks, checks }
    }

    /// Turns the live frame's `results` into those that the original caller receives.
    pub fn apply(self, results: &Outputs) -> Result<Outputs, Error> {
        for (check, set) in self.checks.into_iter().zip(results) {
            if let Some((plan, variable, position)) = check {
                check_shape(plan, variable, set).map_err(|error| locate(error, plan, *position))?;
            }
        }
        Ok(self.picks.into_iter().map(|pick| results[pick].clone()).collect())
    }
}
