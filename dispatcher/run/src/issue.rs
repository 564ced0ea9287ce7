//! Hands out a run's ready calls, a straight stretch of the graph at a time.

use std::iter::successors;
use std::time::Duration;

use dandelion_data::{Outputs, Set};
use dandelion_dsl::graph::{Argument, Shape};

use crate::callee::{Bindings, Callable, Kind};
use crate::stage::{Stage, Work};
use crate::{Place, Run, Site, Ticket};

/// The most calls in a chain.
const MAX_CHAIN: usize = 1024;

/// Where an input of a ready call comes from.
pub enum Input {
    /// The run has it.
    Set(Set),
    /// It is an output of the previous call in the chain.
    Previous {
        /// The position of that output.
        output: usize,
        /// Whether the chain must stop before this call unless that output is exactly one item.
        is_item: bool,
    },
}

/// Receives the calls of a chain, so that they are written once, in the form that engines take.
pub trait ChainBuilder<C> {
    /// Adds a call, with one input for each of the callee's.
    fn add_call(&mut self, callee: &C, inputs: impl Iterator<Item = Input>);
}

impl<'a, C: Callable> Run<'a, C> {
    /// Adds a ready call of a function to `chain`, and returns its ticket and its backend. The calls that
    /// wait only for that one follow it, for as long as they are likely to take less than `allowance` in all.
    pub fn next_chain(
        &mut self,
        allowance: Option<Duration>,
        chain: &mut impl ChainBuilder<C>,
    ) -> Option<(Ticket, usize)> {
        if let Some(backend) = self.root.backend() {
            add_call(chain, self.root, self.direct.take()?.into_iter().map(Input::Set));
            return Some((Ticket::ROOT, backend));
        }
        let ticket = self.next_claimed().or_else(|| self.next_call())?;
        let frame = &self.frames[ticket.frame];
        let first = frame.callee(ticket.step)?;
        let backend = first.backend()?;
        add_call(chain, first, frame.arguments(ticket.step, ticket.turn).map(Input::Set));

        let spend = |left: Duration, callee: &C| {
            // A result that is to be cached must come back by itself.
            left.checked_sub(callee.estimate().filter(|_| !callee.is_memoized())?)
        };
        let (mut step, mut left) = (ticket.step, allowance.and_then(|left| spend(left, first)));
        let mut length = 1;
        while let Some(link) =
            frame.wiring.links[step].filter(|link| frame.steps[link.step].waits == link.waits)
            && let Some(next) =
                frame.callee(link.step).filter(|next| next.backend() == Some(backend))
            && let Some(rest) = left.and_then(|left| spend(left, next))
            && length < MAX_CHAIN
        {
            let results = &frame.step(step).results;
            let inputs = frame.step(link.step).arguments.iter().filter_map(|argument| {
                let &Argument::Whole(variable) = argument else { return None };
                let is_item = frame.block.variables[variable].shape == Shape::Item;
                Some(match results.iter().position(|&result| result == Some(variable)) {
                    Some(output) => Input::Previous { output, is_item },
                    None => Input::Set(frame.value(variable).clone()),
                })
            });
            add_call(chain, next, inputs);
            (step, left, length) = (link.step, Some(rest), length + 1);
        }
        Some((ticket, backend))
    }

    fn next_claimed(&mut self) -> Option<Ticket> {
        std::iter::from_fn(|| self.memo.calls.pop_front())
            .find(|ticket| self.frames.get(ticket.frame).is_some())
    }

    fn next_call(&mut self) -> Option<Ticket> {
        let place = self.frames.first_live(&mut self.compute)?;
        let (ticket, is_last) = self.issue(place);
        if is_last {
            self.compute.pop_front();
        }
        Some(ticket)
    }

    /// A ready call of an I/O function.
    pub fn next_io(&mut self) -> Option<(Ticket, &'a C, Outputs)> {
        if self.root.kind() == Kind::Io {
            return Some((Ticket::ROOT, self.root, self.direct.take()?));
        }
        let place = self.frames.first_live(&mut self.io)?;
        let (ticket, is_last) = self.issue(place);
        if is_last {
            self.io.pop_front();
        }
        let frame = &self.frames[ticket.frame];
        let inputs = frame.arguments(ticket.step, ticket.turn).collect();
        Some((ticket, frame.callee(ticket.step)?, inputs))
    }

    /// What a call that is under way calls.
    pub fn callee(&self, Ticket { frame, step, .. }: Ticket) -> &'a C {
        self.frames.get(frame).and_then(|frame| frame.callee(step)).unwrap_or(self.root)
    }

    /// Where a call that is under way was made.
    pub fn site(&self, Ticket { frame, step, turn }: Ticket) -> Site<'_, C> {
        let Some(frame) = self.frames.get(frame) else {
            return Site { callee: self.root, caller: None, turn: None };
        };
        Site {
            callee: frame.callee(step).unwrap_or(self.root),
            caller: Some((frame.plan, frame.step(step).position)),
            turn: match frame.stage(step) {
                Some(Stage { work: Work::Loop(turns), .. }) => Some((turns, turn)),
                _ => None,
            },
        }
    }

    /// The same for each call of the chain that it starts.
    pub fn sites(&self, first: Ticket) -> impl Iterator<Item = Site<'_, C>> {
        self.tickets(first).map(|ticket| self.site(ticket))
    }

    /// The tickets that the calls of a chain would have by themselves.
    pub fn tickets(&self, first: Ticket) -> impl Iterator<Item = Ticket> {
        let next = |ticket: &Ticket| {
            Some(Ticket {
                step: self.frames.get(ticket.frame)?.wiring.links[ticket.step]?.step,
                ..*ticket
            })
        };
        successors(Some(first), next)
    }

    /// The ticket of a step's next call, and whether the step leaves its queue with that.
    pub(crate) fn issue(&mut self, place @ (frame, step): Place) -> (Ticket, bool) {
        let Some(stage) = self.frames[frame].stage_mut(step) else {
            return (Ticket { frame, step, turn: 0 }, true);
        };
        self.held -= stage.weight();
        let turn = stage.issue();
        self.held += stage.weight();
        stage.is_queued = stage.has_call() && !stage.is_ahead();
        if !stage.is_queued && stage.has_call() {
            self.paused.insert(place);
        }
        (Ticket { frame, step, turn }, !stage.is_queued)
    }
}

#[inline(always)]
fn add_call<C: Callable>(
    chain: &mut impl ChainBuilder<C>,
    callee: &C,
    inputs: impl Iterator<Item = Input>,
) {
    let inputs = inputs.take(callee.inputs().len());
    match callee.bindings() {
        None => chain.add_call(callee, inputs),
        Some(Bindings { sets, .. }) => {
            let bind =
                |(passed, bound): (_, &Option<Set>)| bound.clone().map_or(passed, Input::Set);
            chain.add_call(callee, inputs.zip(sets).map(bind));
        }
    }
}
