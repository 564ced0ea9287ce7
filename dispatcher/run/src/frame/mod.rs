//! Activation frames. A frame holds the variables of one call of a block, and the state of each of
//! its steps. Variables are reference-counted by their uses, and freed after the last.

mod charge;
mod continuation;
mod table;

use std::mem::take;
use std::sync::Arc;

use dandelion_data::{Outputs, Set};
use dandelion_dsl::graph::{Argument, Block, Callee, Step};
use smallvec::SmallVec;

use crate::callee::Callable;
use crate::ids::{CallId, Ticket};
use crate::plan::{Plan, Wiring};
use crate::stage::Stage;
pub(crate) use charge::Charge;
pub(crate) use continuation::Continuation;
pub(crate) use table::Frames;

/// The arguments of a new frame, each with its charge against the budget.
pub(crate) type Arguments = SmallVec<[(Set, Charge); 4]>;

pub(crate) struct Frame<'a, C> {
    pub plan: &'a Plan,
    pub block: &'a Block,
    pub wiring: &'a Wiring,
    /// The graph's callees, resolved by name.
    pub callees: Arc<[&'a C]>,
    pub linkage: Linkage<'a>,
    pub steps: Vec<Progress<'a, C>>,
    /// How many steps have not finished.
    pub unfinished: usize,
    /// Whether its tail call is ready, and waits for the other steps to finish.
    pub is_parked: bool,
    values: Vec<Value>,
}

/// How a frame is linked to its callers. A tail call inherits the linkage of the frame that it
/// replaces.
pub(crate) struct Linkage<'a> {
    /// The call that receives the frame's results.
    pub caller: Ticket,
    /// What the frames that it replaced would have done with those results.
    pub continuation: Option<Continuation<'a>>,
    /// The depth of nested composition calls, for the recursion limit.
    pub depth: usize,
    /// Whether `depth` already counts this frame. A sequence of tail calls counts once, at its
    /// first composition.
    pub counts_in_depth: bool,
    /// How many of its callers made a tail call but could not be replaced.
    pub retained_callers: usize,
    /// The innermost `or else` that would catch its failure.
    pub scope: Option<usize>,
    /// The id of the call that opened it. Only a durable run computes this.
    pub call_id: CallId,
    /// Whether its results are the reply to a request that `caller` has made from its code.
    pub is_request: bool,
    /// Whether that is so of this frame or of one of its callers.
    pub is_within_request: bool,
}

impl Linkage<'_> {
    /// That of the run's first frame.
    pub const ROOT: Self = Self {
        caller: Ticket::ROOT,
        continuation: None,
        depth: 0,
        counts_in_depth: false,
        retained_callers: 0,
        scope: None,
        call_id: CallId(0),
        is_request: false,
        is_within_request: false,
    };
}

/// The progress of one step of a frame.
pub(crate) struct Progress<'a, C> {
    /// How many reads of variables it still waits for.
    pub waits: usize,
    pub state: State<'a, C>,
}

#[derive(Default)]
pub(crate) enum State<'a, C> {
    #[default]
    Plain,
    /// A loop or a `reduce` that has started, or that is collecting streamed items.
    Stage(Box<Stage>),
    /// An `if` or an `or else` that has selected this block.
    Branch(usize),
    /// An `or else` whose first block is running in this try scope.
    Trying(usize),
    /// A `system_Call` that has resolved its callee.
    Dynamic(&'a C),
    /// Its arguments now belong to the frame that it opened.
    ArgumentsMoved,
}

struct Value {
    set: Set,
    charge: Charge,
    uses: usize,
}

impl<'a, C: Callable> Frame<'a, C> {
    pub fn new(plan: &'a Plan, block: usize, callees: Arc<[&'a C]>, linkage: Linkage<'a>) -> Self {
        let (block, wiring) = (&plan.graph.blocks[block], &plan.wiring[block]);
        let value = |&uses| Value { set: Set::default(), charge: Charge::default(), uses };
        let progress = |&waits| Progress { waits, state: State::Plain };
        Self {
            plan,
            block,
            wiring,
            callees,
            linkage,
            steps: wiring.waits.iter().map(progress).collect(),
            unfinished: block.steps.len(),
            is_parked: false,
            values: wiring.uses.iter().map(value).collect(),
        }
    }

    /// Its number of slots: one for each variable and step, and one for itself.
    pub fn size(&self) -> usize {
        1 + self.block.variables.len() + self.block.steps.len()
    }

    pub fn value(&self, variable: usize) -> &Set {
        &self.values[variable].set
    }

    /// Stores `set` if anything will use it. Returns the weight that is freed otherwise.
    #[must_use]
    pub fn store(&mut self, variable: usize, set: Set, charge: Charge) -> usize {
        let value = &mut self.values[variable];
        if value.uses == 0 {
            return charge.release();
        }
        (value.set, value.charge) = (set, charge);
        0
    }

    /// Ends a step's uses of variables, and frees those that have no use left. Returns the weight
    /// that is freed.
    #[must_use]
    pub fn release(&mut self, step: usize) -> usize {
        let release = |variable: usize| {
            let value = &mut self.values[variable];
            value.uses -= 1;
            if value.uses > 0 {
                return 0;
            }
            value.set = Set::default();
            take(&mut value.charge).release()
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

    /// The callee of a step, unless it calls a block or an operator of the language.
    pub fn callee(&self, step: usize) -> Option<&'a C> {
        match (self.step(step).callee, &self.steps[step].state) {
            (Callee::Named(callee) | Callee::Reduce(callee), _) => Some(self.callees[callee]),
            (_, State::Dynamic(callee)) => Some(callee),
            _ => None,
        }
    }

    /// The arguments that a step's calls pass.
    pub fn passed(&self, step: usize) -> &'a [Argument] {
        const PAIR: [Argument; 2] = [Argument::Part(0), Argument::Part(1)];
        let step = self.step(step);
        if matches!(step.callee, Callee::Reduce(_)) { &PAIR } else { step.passed() }
    }

    /// The values of those arguments in one iteration.
    pub fn arguments(&self, step: usize, iteration: usize) -> impl Iterator<Item = Set> {
        let parts = self.stage(step).map(|stage| stage.parts(iteration)).unwrap_or_default();
        self.passed(step).iter().map(move |argument| match *argument {
            Argument::Whole(variable) => self.value(variable).clone(),
            Argument::Part(part) => parts[part].clone(),
        })
    }

    /// A share of a variable's charge, or the whole charge if this is its last use.
    pub fn share(&mut self, variable: usize) -> Charge {
        let value = &mut self.values[variable];
        if value.uses == 1 { take(&mut value.charge) } else { value.charge.share() }
    }

    /// The block's results.
    pub fn results(&self) -> Outputs {
        self.block.results.iter().map(|&variable| self.value(variable).clone()).collect()
    }

    /// Consumes the frame, and returns its linkage and the weight that is freed.
    pub fn end(self) -> (Linkage<'a>, usize) {
        (self.linkage, self.values.into_iter().map(|value| value.charge.release()).sum())
    }
}
