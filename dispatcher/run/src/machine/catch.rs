//! Exception handling for `or else`. A failure unwinds to the innermost try scope: the frames in
//! that scope are dropped, their calls are cancelled, and the fallback runs.

use std::collections::{BTreeSet, HashSet};

use dandelion_data::{Cancel, Error, Outputs};
use dandelion_dsl::graph::Callee;

use super::Run;
use crate::callee::Callable;
use crate::frame::State;
use crate::ids::{FrameId, StepId, Ticket};

/// An `or else` whose first block is running, or a function's request that is under way.
pub(super) struct TryScope {
    handler: Handler,
    /// The frames whose innermost scope this is.
    pub frames: BTreeSet<FrameId>,
    /// Cancels the calls of those frames.
    cancel: Cancel,
}

/// What takes the failure of a scope.
#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// The `or else` at this step.
    Fallback(StepId),
    /// The function that has made the request with this number.
    Waiter { waiter: Ticket, number: usize, catch_id: u128 },
}

/// The failures that a durable run has caught, by the id of their `or else`.
pub(super) struct CatchLog {
    /// Those from before a restart. The run takes their fallbacks again without trying the first
    /// block, so that it follows its log.
    earlier: HashSet<u128>,
    /// Those that the driver has yet to log.
    unlogged: Vec<(u128, Error)>,
}

impl<C: Callable> Run<'_, C> {
    /// Makes the run durable: it computes call ids, reports each caught failure through
    /// [`Self::next_catch`], and goes straight to the fallback of each `or else` in `earlier`. Call
    /// this before the first [`Self::advance`].
    pub fn track_catches(&mut self, earlier: HashSet<u128>) {
        self.catch_log = Some(Box::new(CatchLog { earlier, unlogged: Vec::new() }));
    }

    /// A caught failure, with the id of its `or else`. Log it before any further I/O starts.
    pub fn next_catch(&mut self) -> Option<(u128, Error)> {
        self.catch_log.as_mut()?.unlogged.pop()
    }

    /// Takes the failure of a call. Returns the error unless an `or else` catches it or the call is
    /// no longer wanted.
    pub fn fail(&mut self, ticket: Ticket, error: Error) -> Result<(), Error> {
        if self.wants(ticket) { self.catch(self.scope_of(ticket.frame), error) } else { Ok(()) }
    }

    /// The token that is set if an `or else` drops this call. `None` outside any `or else`.
    pub fn cancel_token(&self, ticket: Ticket) -> Option<Cancel> {
        self.scope_of(ticket.frame).map(|scope| self.scopes[scope].cancel.clone())
    }

    pub(super) fn enter_try(&mut self, step @ (id, index): StepId) {
        self.frames[id].steps[index].state =
            State::Trying(self.open_scope(Handler::Fallback(step)));
    }

    pub(super) fn open_scope(&mut self, handler: Handler) -> usize {
        self.scopes.insert(TryScope { handler, frames: BTreeSet::new(), cancel: Cancel::default() })
    }

    /// Gives the outputs of the request that has this `scope` to its waiter.
    pub(super) fn close_request(&mut self, scope: usize, outputs: Outputs) {
        if let Handler::Waiter { waiter, number, .. } = self.scopes.remove(scope).handler {
            self.requests.reply(waiter, number, Ok(outputs));
        }
    }

    /// Does `work` for a frame, unless the frame has been dropped. An error unwinds from that
    /// frame.
    pub(super) fn try_in_frame(
        &mut self,
        id: FrameId,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(scope) = self.frames.get(id).map(|frame| frame.linkage.scope) else {
            return Ok(());
        };
        work(self).or_else(|error| self.catch(scope, error))
    }

    /// Unwinds to `scope` and queues its fallback, or returns an error that cannot be caught.
    pub(super) fn catch(&mut self, scope: Option<usize>, error: Error) -> Result<(), Error> {
        let Some(scope) = scope.filter(|_| error.code().is_caught()) else { return Err(error) };
        self.memo.note_caught(&error);
        let handler = self.scopes[scope].handler;
        self.drop_scopes(vec![scope]);
        let step_id @ (id, step) = match handler {
            Handler::Fallback(step_id) => step_id,
            Handler::Waiter { waiter, number, catch_id } => {
                self.note_catch(catch_id, error.clone());
                self.requests.reply(waiter, number, Err(error));
                return Ok(());
            }
        };
        self.note_catch(self.catch_id(step_id), error);
        let frame = &mut self.frames[id];
        if let Callee::OrElse { fallback, .. } = frame.step(step).callee {
            frame.steps[step].state = State::Branch(fallback);
        }
        self.queue_call(step_id)
    }

    /// Frees scopes with all that is within them, and cancels their calls.
    pub(super) fn drop_scopes(&mut self, mut to_drop: Vec<usize>) {
        while let Some(scope) = to_drop.pop() {
            self.scopes[scope].cancel.set();
            while let Some(id) = self.scopes[scope].frames.pop_last() {
                self.drop_frame(id, &mut to_drop);
            }
            self.scopes.remove(scope);
        }
    }

    /// Frees an unfinished frame, and adds the scopes that its own steps opened to `inner`.
    fn drop_frame(&mut self, id: FrameId, inner: &mut Vec<usize>) {
        for (step, progress) in self.frames[id].steps.iter().enumerate() {
            match &progress.state {
                State::Trying(scope) => inner.push(*scope),
                State::Stage(stage) => {
                    self.held -= stage.weight();
                    self.paused.remove(&(id, step));
                }
                _ => {}
            }
        }
        self.memo.drop_frame(id);
        self.requests.drop_frame(id, inner);
        self.remove_frame(id);
    }

    fn scope_of(&self, id: FrameId) -> Option<usize> {
        self.frames.get(id)?.linkage.scope
    }

    pub(super) fn has_caught_earlier(&self, step_id: StepId) -> bool {
        self.catch_log.as_ref().is_some_and(|it| it.earlier.contains(&self.catch_id(step_id)))
    }

    fn note_catch(&mut self, id: u128, error: Error) {
        if let Some(catch_log) = &mut self.catch_log {
            catch_log.unlogged.push((id, error));
        }
    }

    fn catch_id(&self, (frame, step): StepId) -> u128 {
        self.call_id(Ticket { frame, step, iteration: 0 })
    }
}
