//! Tail calls: a frame whose results are all those of one call makes way for that call's frame.

use dandelion_data::{Error, Outputs};
use dandelion_dsl::graph::{Block, Callee, Position, Shape, Step, Variable};
use smallvec::{SmallVec, smallvec};

use crate::Plan;
use crate::callee::{Callable, Kind};
use crate::frame::Frame;
use crate::site::locate;
use crate::steps::check_shape;

/// A frame with other steps under way cannot be replaced. Its tail call starts all the same, unless this
/// many such frames are above it: then the call waits for those steps, which keeps memory constant.
const MAX_LINGERING: usize = 16;

/// The step of a block that gives all its results, and that no other step waits for.
pub(crate) struct Tail {
    pub step: usize,
    /// For each result of the block, which of the step's outputs it is.
    sources: Vec<usize>,
}

/// What is left to do of any number of replaced frames.
pub(crate) struct Sequel<'a> {
    /// For each result that their caller gets, which of the live frame's it is.
    picks: SmallVec<[usize; 2]>,
    /// For each result of the live frame, the last variable on its way that is declared an item.
    checks: Checks<'a>,
}

type Checks<'a> = SmallVec<[Option<(&'a Plan, &'a Variable, &'a Position)>; 2]>;

impl Tail {
    /// `own` is the composition's place among its callees, if it calls itself.
    pub fn find(block: &Block, readers: &[Vec<usize>], own: Option<usize>) -> Option<Self> {
        let mut result_of = vec![None; block.variables.len()];
        (0..)
            .zip(&block.results)
            .for_each(|(result, &variable)| result_of[variable] = Some(result));
        let is_tail = |step: &Step| {
            let written = || step.results.iter().flatten();
            step.is_plain()
                && !matches!(step.callee, Callee::Identity | Callee::Latest | Callee::Reduce(_))
                && written().all(|&variable| readers[variable].is_empty())
                && written().filter_map(|&variable| result_of[variable]).count()
                    == block.results.len()
        };
        // Only a block without results can have several. The likeliest to recurse is taken.
        let may_recurse =
            |step: &Step| !matches!(step.callee, Callee::Named(it) if Some(it) != own);
        let tails = block.steps.iter().enumerate().filter(|(_, step)| is_tail(step));
        let (index, step) = tails.max_by_key(|(_, step)| may_recurse(step))?;
        let mut sources = vec![0; block.results.len()];
        for (output, variable) in step.results.iter().enumerate() {
            if let Some(result) = variable.and_then(|variable| result_of[variable]) {
                sources[result] = output;
            }
        }
        Some(Self { step: index, sources })
    }
}

impl<C: Callable> Frame<'_, C> {
    /// Whether a step is a tail call that has to wait for the frame's other steps.
    pub(crate) fn must_park(&self, step: usize) -> bool {
        self.lineage.lingering >= MAX_LINGERING
            && self.unfinished > 1
            && self.wiring.tail.as_ref().is_some_and(|tail| tail.step == step)
            && self.callee(step).is_none_or(|callee| callee.kind() == Kind::Composition)
    }
}

impl<'a> Sequel<'a> {
    /// That of the frame which replaces `frame`, whose own was `earlier`.
    pub fn of<C: Callable>(
        earlier: Option<Self>,
        frame: &Frame<'a, C>,
        Tail { step, sources }: &Tail,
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

    /// What the caller gets of the live frame's `results`.
    pub fn apply(self, results: &Outputs) -> Result<Outputs, Error> {
        for (check, set) in self.checks.into_iter().zip(results) {
            if let Some((plan, variable, position)) = check {
                check_shape(plan, variable, set).map_err(|error| locate(error, plan, *position))?;
            }
        }
        Ok(self.picks.into_iter().map(|pick| results[pick].clone()).collect())
    }
}
