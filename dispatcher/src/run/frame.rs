//! One activation of a block: the values of its variables, and which steps still wait.

use std::sync::Arc;

use dandelion_compute_drivers::Outputs;
use dandelion_data::Set;
use dandelion_dsl::graph::{Argument, Block, Step};

use super::Ticket;
use super::plan::{Plan, Wiring};
use super::turns::Turns;
use crate::registry::Entry;

pub(super) struct Frame<'a> {
    pub plan: &'a Plan,
    pub block: &'a Block,
    pub wiring: &'a Wiring,
    /// What each of the graph's callees is in this run.
    pub callees: Arc<[&'a Entry]>,
    /// The call that this frame is; `None` for the run itself.
    pub caller: Option<Ticket>,
    /// How many compositions deep it is.
    pub depth: usize,
    /// For each step, how many mentions of variables it still waits for.
    pub waits: Vec<usize>,
    /// For each step that is a loop under way, its turns. Empty until there is one.
    pub loops: Vec<Option<Box<Turns>>>,
    pub unfinished: usize,
    values: Vec<Value>,
}

struct Value {
    set: Set,
    /// What it counts for in the run's budget.
    weight: usize,
    uses: usize,
}

impl<'a> Frame<'a> {
    pub fn new(
        plan: &'a Plan,
        block: usize,
        callees: Arc<[&'a Entry]>,
        caller: Option<Ticket>,
        depth: usize,
    ) -> Self {
        let (block, wiring) = (&plan.graph.blocks[block], &plan.wiring[block]);
        let values = wiring
            .uses
            .iter()
            .map(|&uses| Value { set: Set::default(), weight: 0, uses })
            .collect();
        let (waits, unfinished) = (wiring.waits.clone(), block.steps.len());
        Self {
            plan,
            block,
            wiring,
            callees,
            caller,
            depth,
            waits,
            loops: Vec::new(),
            unfinished,
            values,
        }
    }

    /// A measure of its own memory.
    pub fn size(&self) -> usize {
        1 + self.block.variables.len() + self.block.steps.len()
    }

    pub fn value(&self, variable: usize) -> &Set {
        &self.values[variable].set
    }

    /// Keeps `set` if anything will use it, and gives the weight that it is charged for.
    pub fn store(&mut self, variable: usize, set: Set, is_charged: bool) -> usize {
        let value = &mut self.values[variable];
        if value.uses > 0 {
            value.weight = if is_charged { set.weight() } else { 0 };
            value.set = set;
        }
        value.weight
    }

    /// Ends one use of a variable, frees it after the last, and gives the weight that was freed.
    pub fn release(&mut self, variable: usize) -> usize {
        let value = &mut self.values[variable];
        value.uses -= 1;
        if value.uses > 0 {
            return 0;
        }
        value.set = Set::default();
        std::mem::take(&mut value.weight)
    }

    pub fn turns(&self, step: usize) -> Option<&Turns> {
        self.loops.get(step)?.as_deref()
    }

    pub fn turns_mut(&mut self, step: usize) -> Option<&mut Turns> {
        self.loops.get_mut(step)?.as_deref_mut()
    }

    pub fn step(&self, step: usize) -> &'a Step {
        &self.block.steps[step]
    }

    /// The arguments of a step's call in the given turn.
    pub fn arguments(&self, step: usize, turn: usize) -> impl Iterator<Item = Set> {
        let parts = self.turns(step).map(|turns| turns.parts(turn)).unwrap_or_default();
        self.step(step).arguments.iter().map(move |argument| match *argument {
            Argument::Whole(variable) => self.value(variable).clone(),
            Argument::Part(part) => parts[part].clone(),
        })
    }

    /// The block's results, and the weight that the frame still had.
    pub fn close(self) -> (Outputs, usize) {
        let results = self.block.results.iter().map(|&variable| self.value(variable).clone());
        (results.collect(), self.values.iter().map(|value| value.weight).sum())
    }
}
