//! Exception handling for `or else`. A failure unwinds to the innermost try scope: the frames in
//! that scope are dropped, their calls are cancelled, and the fallback runs.

use std::collections::{BTreeSet, HashSet};

use dandelion_data::{Cancel, Error};
use dandelion_dsl::graph::Callee;

use super::Run;
use crate::callee::Callable;
use crate::frame::State;
use crate::ids::{FrameId, StepId, Ticket};

/// An `or else` whose first block is running.
pub(super) struct TryScope {
    step: StepId,
    /// The frames whose innermost scope this is.
    pub frames: BTreeSet<FrameId>,
    /// Cancels the calls of those frames.
    cancel: Cancel,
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
        let scope = TryScope { step, frames: BTreeSet::new(), cancel: Cancel::default() };
        self.frames[id].steps[index].state = State::Trying(self.scopes.insert(scope));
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
        let step_id @ (id, step) = self.scopes[scope].step;
        self.note_catch(step_id, error);
        let mut to_drop = vec![scope];
        while let Some(scope) = to_drop.pop() {
            self.scopes[scope].cancel.set();
            while let Some(id) = self.scopes[scope].frames.pop_last() {
                self.drop_frame(id, &mut to_drop);
            }
            self.scopes.remove(scope);
        }
        let frame = &mut self.frames[id];
        if let Callee::OrElse { fallback, .. } = frame.step(step).callee {
            frame.steps[step].state = State::Branch(fallback);
        }
        self.queue_call(step_id)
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
        self.remove_frame(id);
    }

    fn scope_of(&self, id: FrameId) -> Option<usize> {
        self.frames.get(id)?.linkage.scope
    }

    pub(super) fn has_caught_earlier(&self, step_id: StepId) -> bool {
        self.catch_log.as_ref().is_some_and(|it| it.earlier.contains(&self.catch_id(step_id)))
    }

    fn note_catch(&mut self, step_id: StepId, error: Error) {
        let id = self.catch_id(step_id);
        if let Some(catch_log) = &mut self.catch_log {
            catch_log.unlogged.push((id, error));
        }
    }

    fn catch_id(&self, (frame, step): StepId) -> u128 {
        self.call_id(Ticket { frame, step, iteration: 0 })
    }
}
