//! One activation of a block: the values of its variables, and how far each step has got.

use std::mem::take;
use std::sync::Arc;

use dandelion_data::{Outputs, Set};
use dandelion_dsl::graph::{Argument, Block, Callee, Step};
use smallvec::SmallVec;

use crate::Ticket;
use crate::callee::Callable;
use crate::charge::Charge;
use crate::path::Path;
use crate::plan::{Plan, Wiring};
use crate::stage::Stage;
use crate::tail::Sequel;

/// What a new frame is given.
pub(crate) type Arguments = SmallVec<[(Set, Charge); 4]>;

pub(crate) struct Frame<'a, C> {
    pub plan: &'a Plan,
    pub block: &'a Block,
    pub wiring: &'a Wiring,
    /// What each of the graph's callees is in this run.
    pub callees: Arc<[&'a C]>,
    pub lineage: Lineage<'a>,
    pub steps: Vec<Progress<'a, C>>,
    pub unfinished: usize,
    /// Whether its tail call is ready, and waits for the other steps to finish.
    pub is_parked: bool,
    values: Vec<Value>,
}

/// Where a frame stands in its run. A tail call inherits it.
pub(crate) struct Lineage<'a> {
    /// The call that gets its results.
    pub caller: Ticket,
    /// What the frames that it has replaced would have done with those.
    pub sequel: Option<Sequel<'a>>,
    /// How many compositions deep it is.
    pub depth: usize,
    /// Whether `depth` includes it, which is so from the first composition of a line of tail calls.
    pub is_counted: bool,
    /// How many frames above it have made a tail call and could not be replaced.
    pub lingering: usize,
    /// The innermost `or else` that it is tried for.
    pub guard: Option<usize>,
    pub path: Path,
}

pub(crate) struct Progress<'a, C> {
    /// How many mentions of variables it still waits for.
    pub waits: usize,
    pub state: State<'a, C>,
}

#[derive(Default)]
pub(crate) enum State<'a, C> {
    #[default]
    Plain,
    /// A loop or a `reduce` that is under way, or is being fed.
    Stage(Box<Stage>),
    /// An `if` or an `or else` that has settled on this block.
    Branch(usize),
    /// An `or else` whose first block has this guard.
    Trying(usize),
    /// A `system_Call` that has found its callee.
    Named(&'a C),
    /// It has handed its arguments over to the frame that it opened.
    Away,
}

struct Value {
    set: Set,
    charge: Charge,
    uses: usize,
}

impl<'a, C: Callable> Frame<'a, C> {
    pub fn new(plan: &'a Plan, block: usize, callees: Arc<[&'a C]>, lineage: Lineage<'a>) -> Self {
        let (block, wiring) = (&plan.graph.blocks[block], &plan.wiring[block]);
        let value = |&uses| Value { set: Set::default(), charge: Charge::default(), uses };
        let progress = |&waits| Progress { waits, state: State::Plain };
        Self {
            plan,
            block,
            wiring,
            callees,
            lineage,
            steps: wiring.waits.iter().map(progress).collect(),
            unfinished: block.steps.len(),
            is_parked: false,
            values: wiring.uses.iter().map(value).collect(),
        }
    }

    /// A measure of its own memory.
    pub fn size(&self) -> usize {
        1 + self.block.variables.len() + self.block.steps.len()
    }

    pub fn value(&self, variable: usize) -> &Set {
        &self.values[variable].set
    }

    /// Keeps `set` if anything will use it, and otherwise gives the weight that is freed.
    #[must_use]
    pub fn store(&mut self, variable: usize, set: Set, charge: Charge) -> usize {
        let value = &mut self.values[variable];
        if value.uses == 0 {
            return charge.end();
        }
        (value.set, value.charge) = (set, charge);
        0
    }

    /// Ends a step's uses of variables, frees each after its last, and gives the weight that is freed.
    #[must_use]
    pub fn release(&mut self, step: usize) -> usize {
        let release = |variable: usize| {
            let value = &mut self.values[variable];
            value.uses -= 1;
            if value.uses > 0 {
                return 0;
            }
            value.set = Set::default();
            take(&mut value.charge).end()
        };
        self.block.steps[step].reads().map(release).sum()
    }

    pub fn stage(&self, step: usize) -> Option<&Stage> {
        if let State::Stage(stage) = &self.steps[step].state { Some(stage) } else { None }
    }

    pub fn stage_mut(&mut self, step: usize) -> Option<&mut Stage> {
        if let State::Stage(stage) = &mut self.steps[step].state { Some(stage) } else { None }
    }

    pub fn step(&self, step: usize) -> &'a Step {
        &self.block.steps[step]
    }

    /// What a step calls, if that has a name.
    pub fn callee(&self, step: usize) -> Option<&'a C> {
        match (self.step(step).callee, &self.steps[step].state) {
            (Callee::Named(callee) | Callee::Reduce(callee), _) => Some(self.callees[callee]),
            (_, State::Named(entry)) => Some(entry),
            _ => None,
        }
    }

    /// What a step's calls pass.
    pub fn passed(&self, step: usize) -> &'a [Argument] {
        const PAIR: [Argument; 2] = [Argument::Part(0), Argument::Part(1)];
        let step = self.step(step);
        if matches!(step.callee, Callee::Reduce(_)) { &PAIR } else { step.passed() }
    }

    /// Their values in the given turn.
    pub fn arguments(&self, step: usize, turn: usize) -> impl Iterator<Item = Set> {
        let parts = self.stage(step).map(|stage| stage.parts(turn)).unwrap_or_default();
        self.passed(step).iter().map(move |argument| match *argument {
            Argument::Whole(variable) => self.value(variable).clone(),
            Argument::Part(part) => parts[part].clone(),
        })
    }

    /// A part in the charge for a variable, or all of it if no other use is left.
    pub fn share(&mut self, variable: usize) -> Charge {
        let value = &mut self.values[variable];
        if value.uses == 1 { take(&mut value.charge) } else { value.charge.share() }
    }

    /// The block's results.
    pub fn results(&self) -> Outputs {
        self.block.results.iter().map(|&variable| self.value(variable).clone()).collect()
    }

    /// Its lineage, and the weight that its variables still had.
    pub fn end(self) -> (Lineage<'a>, usize) {
        (self.lineage, self.values.into_iter().map(|value| value.charge.end()).sum())
    }
}
