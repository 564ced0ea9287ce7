//! Turns checked calls into a block of steps. This cannot fail.

use std::collections::{HashMap, HashSet, VecDeque};

use dandelion_data::Set;

use super::resolve::Call;
use super::tree::{Header, Split};
use crate::graph::{
    Argument, Axis, Block, Callee, GroupBy, Position, Shape, Sharding, Step, Variable,
};
use crate::span::Locator;

struct Builder<'a> {
    text: &'a str,
    block: Block,
    /// The variable that currently holds each set.
    sets: HashMap<&'a str, usize>,
    /// The empty variable that is passed for an input which is not bound.
    empty: usize,
}

pub fn block<'a>(text: &'a str, header: &Header, calls: &[Call<'a>]) -> Block {
    let block = Block {
        variables: Vec::new(),
        parameters: header.inputs.len(),
        results: Vec::new(),
        steps: Vec::new(),
    };
    let mut builder = Builder { text, block, sets: HashMap::new(), empty: header.inputs.len() };
    for name in header.inputs.iter().map(|name| name.of(text)) {
        let variable = builder.variable(name, None);
        builder.sets.insert(name, variable);
    }
    builder.variable("", Some(Set::default()));

    let locator = Locator::new(text);
    for call in needed(text, header, order(text, header, calls)) {
        builder.call(call, locator.position(call.at));
    }
    for name in header.outputs.iter().map(|name| name.of(text)) {
        let written = builder.sets.get(name).copied();
        let variable = written.unwrap_or_else(|| builder.variable(name, Some(Set::default())));
        builder.block.results.push(variable);
    }
    builder.block
}

fn reads<'a>(text: &'a str, call: &Call<'a>) -> impl Iterator<Item = &'a str> {
    call.inputs.iter().flatten().map(|input| input.set.of(text))
}

/// The calls that can ever start, each after the first that writes each of its sets. Those that wait on
/// a cycle, or on an output that nothing writes, are left out.
fn order<'a, 'c>(text: &'a str, header: &Header, calls: &'c [Call<'a>]) -> Vec<&'c Call<'a>> {
    let inputs: HashSet<_> = header.inputs.iter().map(|name| name.of(text)).collect();
    let (mut waits, mut readers) = (vec![0; calls.len()], HashMap::<_, Vec<_>>::new());
    for (index, call) in calls.iter().enumerate() {
        for set in reads(text, call).filter(|set| !inputs.contains(set)) {
            waits[index] += 1;
            readers.entry(set).or_default().push(index);
        }
    }
    let mut ready: VecDeque<_> = (0..calls.len()).filter(|&index| waits[index] == 0).collect();
    let mut ordered = Vec::new();
    while let Some(call) = ready.pop_front().map(|index| &calls[index]) {
        ordered.push(call);
        for reader in call.outputs.iter().filter_map(|(_, set)| readers.remove(set)).flatten() {
            waits[reader] -= 1;
            ready.extend((waits[reader] == 0).then_some(reader));
        }
    }
    ordered
}

/// Leaves out the lazy calls whose results nothing uses.
fn needed<'a, 'c>(
    text: &'a str,
    header: &Header,
    mut calls: Vec<&'c Call<'a>>,
) -> Vec<&'c Call<'a>> {
    let mut used: HashSet<_> = header.outputs.iter().map(|name| name.of(text)).collect();
    calls.reverse();
    calls.retain(|call| {
        let is_needed = !call.is_lazy || call.outputs.iter().any(|(_, set)| used.contains(set));
        used.extend(reads(text, call).filter(|_| is_needed));
        is_needed
    });
    calls.reverse();
    calls
}

impl<'a> Builder<'a> {
    fn variable(&mut self, name: &str, constant: Option<Set>) -> usize {
        self.block.variables.push(Variable { name: name.into(), shape: Shape::Set, constant });
        self.block.variables.len() - 1
    }

    fn call(&mut self, call: &Call<'a>, position: Position) {
        let variable = |input: usize| {
            call.inputs[input].map_or(self.empty, |input| self.sets[input.set.of(self.text)])
        };
        let bound =
            || call.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, (*input)?)));
        let required = bound()
            .filter(|(_, input)| !input.is_optional)
            .map(|(index, _)| variable(index))
            .collect();

        // Joins vary slowest, then the other keyed inputs, then the rest.
        let is_joined = |index: usize| call.joins.iter().any(|&(_, joined)| joined == index);
        let alone = |split| {
            bound().filter(move |&(index, input)| input.split == split && !is_joined(index))
        };
        let parts = alone(Split::Keyed).chain(alone(Split::Each)).map(|(index, _)| (None, index));
        let mut arguments: Vec<_> =
            (0..call.inputs.len()).map(|index| Argument::Whole(variable(index))).collect();
        let (mut axes, mut may_merge) = (Vec::new(), Vec::new());
        for (part, (join, index)) in call.joins.iter().copied().chain(parts).enumerate() {
            arguments[index] = Argument::Part(part);
            if let (Some(join), Some(Axis::Groups { joined, .. })) = (join, axes.last_mut()) {
                joined.push((join, variable(index)));
            } else if let Some(input) = call.inputs[index] {
                may_merge.push(input.may_merge);
                axes.push(match input.split {
                    Split::Keyed => Axis::Groups {
                        by: GroupBy::Key,
                        first: variable(index),
                        joined: Vec::new(),
                    },
                    Split::Each | Split::All => Axis::Items(variable(index)),
                });
            }
        }

        let mut results =
            vec![None; call.outputs.iter().map(|&(output, _)| output + 1).max().unwrap_or(0)];
        for &(output, name) in &call.outputs {
            results[output] = results[output].or_else(|| Some(self.variable(name, None)));
        }
        let written: Vec<_> = call
            .outputs
            .iter()
            .filter_map(|&(output, name)| Some((name, results[output]?)))
            .collect();
        let (callee, sharding) =
            (Callee::Named(call.callee), Some(Box::new(Sharding { required, may_merge })));
        self.block.steps.push(Step {
            callee,
            axes,
            arguments,
            after: Vec::new(),
            results,
            position,
            sharding,
        });
        written.into_iter().for_each(|(name, variable)| self.write(name, variable, position));
    }

    /// An output may be written again. The later result counts, unless its call gave nothing.
    fn write(&mut self, name: &'a str, variable: usize, position: Position) {
        if let Some(earlier) = self.sets.insert(name, variable) {
            let latest = self.variable(name, None);
            self.sets.insert(name, latest);
            self.block.steps.push(Step {
                callee: Callee::Latest,
                axes: Vec::new(),
                arguments: [earlier, variable].map(Argument::Whole).into(),
                after: Vec::new(),
                results: vec![Some(latest)],
                position,
                sharding: None,
            });
        }
    }
}
