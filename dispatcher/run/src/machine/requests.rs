//! The calls that functions make from their own code.
//!
//! A call of such a function is a *waiter*: it stays in flight while it makes *requests*. Each request gets a frame with
//! one step, inside a try scope of its own. So it is made like any other call, and its failure goes to the waiter.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dandelion_data::limits::{MAX_DEPTH, MAX_SLEEPS};
use dandelion_data::{Code, Error, Outputs};

use super::Run;
use super::catch::Handler;
use crate::callee::Callable;
use crate::frame::{Frame, Linkage};
use crate::ids::{CallId, FrameId, StepId, Ticket};
use crate::plan::Plan;
use crate::stage::BUDGET_DIVISOR;

/// A call that a function asks for.
pub struct Request<'a, C> {
    /// The call of that function.
    pub waiter: Ticket,
    /// Which of its requests this is.
    pub number: usize,
    /// In a durable run, a hash of what it asks for.
    pub digest: u128,
    /// What it calls.
    pub callee: &'a C,
    /// [`Plan::of_request`] for that callee.
    pub plan: &'a Plan,
    /// A set for each of the callee's inputs.
    pub inputs: Outputs,
}

/// What the driver is to know of a waiter.
pub enum WaiterEvent {
    /// Its request with this number has ended.
    Reply(usize, Result<Outputs, Error>),
    /// An `or else` has dropped it.
    Dropped,
}

#[derive(Default)]
pub(super) struct Requests {
    /// Steps with waiters to start. They have a queue of their own, since they are held back while others wait.
    pub queue: VecDeque<StepId>,
    /// Whether the next one starts regardless, since nothing else can move.
    pub is_forced: bool,
    waiters: BTreeMap<Ticket, Waiter>,
    /// The sum of their weights.
    pub weight: usize,
    events: VecDeque<(Ticket, WaiterEvent)>,
}

#[derive(Default)]
struct Waiter {
    weight: usize,
    /// The try scope of each request that is under way.
    scopes: BTreeMap<usize, usize>,
}

impl Requests {
    pub fn begin(&mut self, waiter: Ticket) {
        self.waiters.insert(waiter, Waiter::default());
    }

    /// Takes the end of a request, whose scope the caller drops.
    pub fn reply(&mut self, waiter: Ticket, number: usize, result: Result<Outputs, Error>) {
        self.waiters.get_mut(&waiter).and_then(|it| it.scopes.remove(&number));
        self.events.push_back((waiter, WaiterEvent::Reply(number, result)));
    }

    /// Forgets the waiters of a frame, and adds the scopes of their requests to `to_drop`.
    pub fn drop_frame(&mut self, frame: FrameId, to_drop: &mut Vec<usize>) {
        for (ticket, waiter) in self.waiters.extract_if(Ticket::all_of(frame), |_, _| true) {
            self.weight -= waiter.weight;
            to_drop.extend(waiter.scopes.into_values());
            self.events.push_back((ticket, WaiterEvent::Dropped));
        }
    }
}

impl<'a, C: Callable> Run<'a, C> {
    /// Starts a request. Its end comes as a [`WaiterEvent`].
    pub fn request(&mut self, request: Request<'a, C>) -> Result<(), Error> {
        let Request { waiter, number, digest, callee, plan, inputs } = request;
        let depth = 1 + self.frames.get(waiter.frame).map_or(0, |frame| frame.linkage.depth);
        if depth > MAX_DEPTH {
            let detail = format!(
                "functions call each other more than {MAX_DEPTH} deep; make the recursion end sooner"
            );
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        callee.check_runnable()?;
        let catch_id = self.request_catch_id(waiter, number, digest);
        let scope = self.open_scope(Handler::Waiter { waiter, number, catch_id });
        self.requests.waiters.entry(waiter).or_default().scopes.insert(number, scope);
        let linkage = Linkage {
            caller: waiter,
            depth,
            counts_in_depth: true,
            scope: Some(scope),
            call_id: self.id_of(waiter).request(number),
            is_request: true,
            is_within_request: true,
            ..Linkage::ROOT
        };
        let arguments = self.charge_all(inputs);
        self.open_frame(Frame::new(plan, 0, Arc::new([callee]), linkage), arguments);
        Ok(())
    }

    /// Cancels a request, if it is still under way. No event tells of its end.
    pub fn cancel_request(&mut self, waiter: Ticket, number: usize) {
        let scope = self.requests.waiters.get_mut(&waiter).and_then(|it| it.scopes.remove(&number));
        self.drop_scopes(scope.into_iter().collect());
    }

    /// The next thing that has happened to a waiter.
    #[inline]
    pub fn next_waiter_event(&mut self) -> Option<(Ticket, WaiterEvent)> {
        self.requests.events.pop_front()
    }

    /// Sets the bytes that the driver holds for a waiter, which count as the run's until it ends.
    pub fn set_waiter_weight(&mut self, waiter: Ticket, weight: usize) {
        if let Some(waiter) = self.requests.waiters.get_mut(&waiter) {
            self.requests.weight += weight;
            self.requests.weight -= std::mem::replace(&mut waiter.weight, weight);
        }
    }

    /// The [id](Self::call_id) that a request has, if it calls an I/O function.
    pub fn request_id(&self, waiter: Ticket, number: usize) -> u128 {
        self.id_of(waiter).request(number).child(0).0
    }

    /// The id under which the failure of a request is [logged](Self::next_catch). It covers the `digest`, so that no
    /// other request is given that failure.
    pub fn request_catch_id(&self, waiter: Ticket, number: usize, digest: u128) -> u128 {
        self.id_of(waiter).request(number).combine(CallId(digest)).0
    }

    /// Whether a function's code has asked for this call, or for a composition that makes it.
    pub fn is_within_request(&self, ticket: Ticket) -> bool {
        self.frames.get(ticket.frame).is_some_and(|frame| frame.linkage.is_within_request)
    }

    /// The waiter whose code has asked for this call, or for a composition that makes it.
    pub fn requester(&self, mut ticket: Ticket) -> Option<Ticket> {
        loop {
            let linkage =
                &self.frames.get(ticket.frame).filter(|it| it.linkage.is_within_request)?.linkage;
            ticket = linkage.caller;
            if linkage.is_request {
                return Some(ticket);
            }
        }
    }

    /// Cancels what a call has left under way, if it is a waiter.
    #[inline]
    pub(super) fn end_waiter(&mut self, ticket: Ticket) {
        if let Some(Waiter { weight, scopes }) = self.requests.waiters.remove(&ticket) {
            self.requests.weight -= weight;
            self.drop_scopes(scopes.into_values().collect());
        }
    }

    /// Whether another waiter may start. Those that wait take no engine, so only this keeps a loop from starting them all.
    pub(super) fn has_room_for_a_waiter(&mut self) -> bool {
        let Requests { waiters, weight, .. } = &self.requests;
        waiters.len() < MAX_SLEEPS
            && *weight <= self.budget / BUDGET_DIVISOR
            && self.frames.first_live(&mut self.io_queue).is_none()
            || std::mem::take(&mut self.requests.is_forced)
    }
}
