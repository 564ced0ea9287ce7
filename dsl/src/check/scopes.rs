//! The loops around an expression, and the outer variables that each captures. A pair of branches counts as
//! a loop without variables.

use std::collections::HashMap;

use super::resolved::Parameter;
use crate::graph::Argument;
use crate::limits::MAX_CAPTURES;
use crate::span::Span;

/// The open loops, outermost first.
#[derive(Default)]
pub struct Scopes<'a> {
    loops: Vec<Scope<'a>>,
    /// The variables of all open loops, so that finding one does not depend on the depth.
    bound: HashMap<&'a str, Bound>,
    captures: usize,
}

#[derive(Default)]
struct Scope<'a> {
    parameters: Vec<Parameter<'a>>,
    /// The outer variables among the parameters.
    captured: HashMap<&'a str, usize>,
}

/// A variable as it is numbered inside `depth` loops.
#[derive(Clone, Copy)]
pub struct Slot {
    pub depth: usize,
    pub index: usize,
}

/// A loop variable.
#[derive(Clone, Copy)]
pub struct Bound {
    pub name: Span,
    pub slot: Slot,
}

impl<'a> Scopes<'a> {
    /// Opens a loop with these variables. Of two with one name, the earlier stays visible.
    pub fn enter(&mut self, variables: impl Iterator<Item = (&'a str, Span)>) {
        let depth = self.loops.len() + 1;
        let mut scope = Scope::default();
        for (index, (name, span)) in variables.enumerate() {
            self.bound.entry(name).or_insert(Bound { name: span, slot: Slot { depth, index } });
            scope.parameters.push(Parameter { name, argument: Argument::Part(index) });
        }
        self.loops.push(scope);
    }

    /// Closes the innermost loop, and returns what its body needs.
    pub fn leave(&mut self) -> Vec<Parameter<'a>> {
        let depth = self.loops.len();
        let parameters = self.loops.pop().unwrap_or_default().parameters;
        for Parameter { name, .. } in &parameters {
            if self.find(name).is_some_and(|bound| bound.slot.depth == depth) {
                self.bound.remove(name);
            }
        }
        parameters
    }

    pub fn find(&self, name: &str) -> Option<Bound> {
        self.bound.get(name).copied()
    }

    /// The variables of the open loops.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let parameters = self.loops.iter().flat_map(|scope| &scope.parameters);
        parameters.filter(|each| matches!(each.argument, Argument::Part(_))).map(|each| each.name)
    }

    /// Has every loop inside a variable's `home` capture it, and returns its number in the innermost one.
    pub fn capture(&mut self, name: &'a str, home: Slot) -> usize {
        let between = &mut self.loops[home.depth..];
        let nearest = between.iter().enumerate().rev().find_map(|(depth, scope)| {
            scope.captured.get(name).map(|&index| Slot { depth: depth + 1, index })
        });
        let Slot { depth, mut index } = nearest.unwrap_or(Slot { depth: 0, ..home });
        for scope in &mut between[depth..] {
            scope.parameters.push(Parameter { name, argument: Argument::Whole(index) });
            index = scope.parameters.len() - 1;
            scope.captured.insert(name, index);
            self.captures += 1;
        }
        index
    }

    /// Whether more variables have been captured than a composition may capture.
    pub fn is_exhausted(&self) -> bool {
        self.captures > MAX_CAPTURES
    }
}
