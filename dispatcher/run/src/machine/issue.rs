//! Issues ready calls to the driver, and describes the calls in flight.
//!
//! Calls of compute functions are issued in chains: a straight stretch of the graph goes to one
//! engine in a single request.

use std::iter::successors;
use std::time::Duration;

use dandelion_data::{Outputs, Set};
use dandelion_dsl::graph::{Argument, Shape};

use super::Run;
use crate::callee::{Bindings, Callable, Kind};
use crate::ids::{CallId, StepId, Ticket};
use crate::site::Site;
use crate::stage::{Stage, Work};

/// The most calls in a chain.
const MAX_CHAIN: usize = 1024;

/// Where an input of a ready call comes from.
pub enum Input {
    /// A set that the run already has.
    Set(Set),
    /// An output of the previous call in the chain.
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
    /// Adds a ready call of a function to `chain`, and returns its ticket and its backend.
    ///
    /// The calls that wait only for that one are added after it, for as long as their estimates add
    /// up to no more than `allowance`. With no allowance, a chain has one call.
    pub fn next_chain(
        &mut self,
        allowance: Option<Duration>,
        chain: &mut impl ChainBuilder<C>,
    ) -> Option<(Ticket, usize)> {
        if let Some(backend) = self.root.backend()
            && let Some(inputs) = self.direct_inputs.take()
        {
            add_call(chain, self.root, inputs.into_iter().map(Input::Set));
            if self.root.may_wait() {
                self.requests.begin(Ticket::ROOT);
            }
            return Some((Ticket::ROOT, backend));
        }
        let ticket =
            self.next_claimed().or_else(|| self.next_call()).or_else(|| self.next_waiter())?;
        let frame = &self.frames[ticket.frame];
        let first = frame.callee(ticket.step)?;
        let backend = first.backend()?;
        add_call(chain, first, frame.arguments(ticket.step, ticket.iteration).map(Input::Set));
        if first.may_wait() {
            self.requests.begin(ticket);
        }

        let spend = |left: Duration, callee: &C| {
            // These are never chained, since a result must come back to be cached, and a wait to be served.
            left.checked_sub(
                callee.estimate().filter(|_| !callee.is_memoized() && !callee.may_wait())?,
            )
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
        std::iter::from_fn(|| self.memo.claimed_calls.pop_front())
            .find(|ticket| self.frames.get(ticket.frame).is_some())
    }

    fn next_call(&mut self) -> Option<Ticket> {
        let step_id = self.frames.first_live(&mut self.compute_queue)?;
        let (ticket, is_last) = self.issue(step_id);
        if is_last {
            self.compute_queue.pop_front();
        }
        Some(ticket)
    }

    fn next_waiter(&mut self) -> Option<Ticket> {
        let step_id = self
            .frames
            .first_live(&mut self.requests.queue)
            .filter(|_| self.has_room_for_a_waiter())?;
        let (ticket, is_last) = self.issue(step_id);
        if is_last {
            self.requests.queue.pop_front();
        }
        Some(ticket)
    }

    /// Issues a ready call of an I/O function, with its callee and its inputs.
    pub fn next_io(&mut self) -> Option<(Ticket, &'a C, Outputs)> {
        if self.root.kind() == Kind::Io {
            return Some((Ticket::ROOT, self.root, self.direct_inputs.take()?));
        }
        let step_id = self.frames.first_live(&mut self.io_queue)?;
        let (ticket, is_last) = self.issue(step_id);
        if is_last {
            self.io_queue.pop_front();
        }
        let frame = &self.frames[ticket.frame];
        let inputs = frame.arguments(ticket.step, ticket.iteration).collect();
        Some((ticket, frame.callee(ticket.step)?, inputs))
    }

    /// The stable id of a call in flight, which is the same each time that a durable run restarts.
    /// It needs [`Self::track_catches`] to have been called.
    pub fn call_id(&self, ticket: Ticket) -> u128 {
        self.id_of(ticket).0
    }

    pub(super) fn id_of(&self, Ticket { frame, step, iteration }: Ticket) -> CallId {
        let Some(frame) = self.frames.get(frame) else { return CallId::default() };
        let call_id = frame.linkage.call_id.child(step);
        frame.stage(step).map_or(call_id, |stage| call_id.combine(stage.local_id(iteration)))
    }

    /// The callee of a call in flight.
    pub fn callee(&self, Ticket { frame, step, .. }: Ticket) -> &'a C {
        self.frames.get(frame).and_then(|frame| frame.callee(step)).unwrap_or(self.root)
    }

    /// Where a call in flight was made.
    pub fn site(&self, Ticket { frame, step, iteration }: Ticket) -> Site<'_, C> {
        let Some(frame) = self.frames.get(frame) else {
            return Site::of(self.root);
        };
        Site {
            callee: frame.callee(step).unwrap_or(self.root),
            caller: (!frame.plan.is_request).then(|| (frame.plan, frame.step(step).position)),
            iteration: match frame.stage(step) {
                Some(Stage { work: Work::Loop(iterations), .. }) => Some((iterations, iteration)),
                _ => None,
            },
        }
    }

    /// The site of each call that could be in the chain that starts with `first`.
    pub fn sites(&self, first: Ticket) -> impl Iterator<Item = Site<'_, C>> {
        self.tickets(first).map(|ticket| self.site(ticket))
    }

    /// The tickets that those calls would have if they were issued one by one.
    pub fn tickets(&self, first: Ticket) -> impl Iterator<Item = Ticket> {
        let next = |ticket: &Ticket| {
            Some(Ticket {
                step: self.frames.get(ticket.frame)?.wiring.links[ticket.step]?.step,
                ..*ticket
            })
        };
        successors(Some(first), next)
    }

    /// Issues a step's next call. Returns its ticket, and whether the step must now leave its
    /// queue.
    pub(super) fn issue(&mut self, step_id @ (frame, step): StepId) -> (Ticket, bool) {
        let Some(stage) = self.frames[frame].stage_mut(step) else {
            return (Ticket { frame, step, iteration: 0 }, true);
        };
        self.held -= stage.weight();
        let iteration = stage.issue();
        self.held += stage.weight();
        stage.is_queued = stage.has_call() && !stage.is_throttled();
        if !stage.is_queued && stage.has_call() {
            self.paused.insert(step_id);
        }
        (Ticket { frame, step, iteration }, !stage.is_queued)
    }
}

/// Adds a call to `chain`, with the callee's bound inputs in place of those that were passed.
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
