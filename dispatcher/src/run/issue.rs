//! Hands out a run's ready calls, a straight stretch of the graph at a time.

use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::{Call, Chain, Input, Outputs};
use dandelion_dsl::graph::{Argument, Shape};
use smallvec::SmallVec;

use super::stage::{Stage, Work};
use super::{DIRECT, Place, Run, Site, Ticket};
use crate::registry::{Body, Entry, Io};

/// The most calls in a chain.
const MAX_CHAIN: usize = 1024;

impl<'a> Run<'a> {
    /// A ready call of a function, with its backend. It is followed by the calls that only wait for
    /// it, for as long as they are likely to take less than an `allowance` in all.
    pub fn next_chain(&mut self, allowance: Option<Duration>) -> Option<(Ticket, usize, Chain)> {
        let mut chain = Chain::new();
        if let Some(backend) = self.root.backend() {
            let inputs = self.direct.take()?.into_iter().map(Input::Set);
            self.add_call(&mut chain, self.root, |all| all.extend(inputs))?;
            return Some((DIRECT, backend, chain));
        }
        let ticket = self.next_claimed().or_else(|| self.next_call())?;
        let frame = &self.frames[ticket.frame];
        let first = frame.callee(ticket.step)?;
        let backend = first.backend()?;
        let inputs = frame.arguments(ticket.step, ticket.turn).map(Input::Set);
        self.add_call(&mut chain, first, |all| all.extend(inputs))?;

        let spend = |left: Duration, entry: &Entry| {
            // A result that is to be cached must come back by itself.
            let compute = entry.function().filter(|compute| !compute.config.memoize)?;
            left.checked_sub(compute.function.estimate()?)
        };
        let (mut step, mut left) = (ticket.step, allowance.and_then(|left| spend(left, first)));
        while let Some(link) =
            frame.wiring.links[step].filter(|link| frame.steps[link.step].waits == link.waits)
            && let Some(next) =
                frame.callee(link.step).filter(|next| next.backend() == Some(backend))
            && let Some(rest) = left.and_then(|left| spend(left, next))
            && chain.len() < MAX_CHAIN
        {
            let results = &frame.step(step).results;
            self.add_call(&mut chain, next, |inputs| {
                for argument in &frame.step(link.step).arguments {
                    let &Argument::Whole(variable) = argument else { continue };
                    let is_item = frame.block.variables[variable].shape == Shape::Item;
                    match results.iter().position(|&result| result == Some(variable)) {
                        Some(output) => inputs.push(Input::Previous { output, is_item }),
                        None => inputs.push(Input::Set(frame.value(variable).clone())),
                    }
                }
            })?;
            (step, left) = (link.step, Some(rest));
        }
        Some((ticket, backend, chain))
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
    pub fn next_io(&mut self) -> Option<(Ticket, &'a str, &'a Io, Outputs)> {
        if let Body::Io(function) = &self.root.body {
            return Some((DIRECT, &self.root.name, function, self.direct.take()?));
        }
        let place = self.frames.first_live(&mut self.io)?;
        let (ticket, is_last) = self.issue(place);
        if is_last {
            self.io.pop_front();
        }
        let frame = &self.frames[ticket.frame];
        let Entry { name, body: Body::Io(function), .. } = frame.callee(ticket.step)? else {
            return None;
        };
        Some((ticket, name, function, frame.arguments(ticket.step, ticket.turn).collect()))
    }

    /// Where a call that is under way was made.
    pub fn site(&self, Ticket { frame, step, turn }: Ticket) -> Site<'_> {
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
    pub fn sites(&self, first: Ticket) -> impl Iterator<Item = Site<'_>> {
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
    pub(super) fn issue(&mut self, place @ (frame, step): Place) -> (Ticket, bool) {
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

    /// The call is filled in where it lies, since moving it would take as long as all the rest.
    #[inline(always)]
    fn add_call(
        &self,
        chain: &mut Chain,
        entry: &Entry,
        add_inputs: impl FnOnce(&mut SmallVec<[Input; 2]>),
    ) -> Option<()> {
        let compute = entry.function()?;
        let (function, fixed) = (&compute.function, &compute.config.reference.fixed);
        let function = if self.is_cold { Arc::new(function.cold()) } else { function.clone() };
        chain.push(Call { function, inputs: SmallVec::new(), preset: None });
        let inputs = &mut chain.last_mut()?.inputs;
        add_inputs(inputs);
        inputs.truncate(entry.inputs.len());
        for (input, port) in inputs.iter_mut().zip(&entry.inputs) {
            if let Some(set) = fixed.get(&port.name) {
                *input = Input::Set(set.clone());
            }
        }
        Some(())
    }
}
