//! `or else`: a failure drops the frames that were being tried, and the fallback takes their place.

use std::collections::BTreeSet;

use dandelion_data::{Cancel, Error};
use dandelion_dsl::graph::Callee;

use crate::callee::Callable;
use crate::frame::State;
use crate::{FrameId, Place, Run, Ticket};

/// An `or else` whose first block is under way.
pub(crate) struct Guard {
    step: Place,
    /// The frames that it is the innermost guard of.
    pub frames: BTreeSet<FrameId>,
    /// Stops their calls.
    cancel: Cancel,
}

impl<C: Callable> Run<'_, C> {
    /// Takes the failure of a call, and gives it back unless an `or else` catches it.
    pub fn fail(&mut self, ticket: Ticket, error: Error) -> Result<(), Error> {
        if self.wants(ticket) { self.catch(self.guard_of(ticket.frame), error) } else { Ok(()) }
    }

    /// What stops a call that an `or else` may come to do without.
    pub fn cancel_token(&self, ticket: Ticket) -> Option<Cancel> {
        self.guard_of(ticket.frame).map(|guard| self.guards[guard].cancel.clone())
    }

    pub(crate) fn guard(&mut self, step @ (id, index): Place) {
        let guard = Guard { step, frames: BTreeSet::new(), cancel: Cancel::default() };
        self.frames[id].steps[index].state = State::Trying(self.guards.insert(guard));
    }

    /// Does `work` for a frame, unless that has been dropped. An error is that frame's failure.
    pub(crate) fn attempt(
        &mut self,
        id: FrameId,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(guard) = self.frames.get(id).map(|frame| frame.lineage.guard) else {
            return Ok(());
        };
        work(self).or_else(|error| self.catch(guard, error))
    }

    pub(crate) fn catch(&mut self, guard: Option<usize>, error: Error) -> Result<(), Error> {
        let Some(guard) = guard.filter(|_| error.code().is_caught()) else { return Err(error) };
        self.memo.note_caught(&error);
        let place @ (id, step) = self.guards[guard].step;
        self.note_catch(place, error);
        let mut doomed = vec![guard];
        while let Some(guard) = doomed.pop() {
            self.guards[guard].cancel.set();
            while let Some(id) = self.guards[guard].frames.pop_last() {
                self.drop_frame(id, &mut doomed);
            }
            self.guards.remove(guard);
        }
        let frame = &mut self.frames[id];
        if let Callee::OrElse { fallback, .. } = frame.step(step).callee {
            frame.steps[step].state = State::Branch(fallback);
        }
        self.queue_call(place)
    }

    /// Frees a frame in the middle of its work, and adds the guards of its own steps to `inner`.
    fn drop_frame(&mut self, id: FrameId, inner: &mut Vec<usize>) {
        for (step, progress) in self.frames[id].steps.iter().enumerate() {
            match &progress.state {
                State::Trying(guard) => inner.push(*guard),
                State::Stage(stage) => {
                    self.held -= stage.weight();
                    self.paused.remove(&(id, step));
                }
                _ => {}
            }
        }
        self.memo.drop_frame(id);
        self.remove(id);
    }

    fn guard_of(&self, id: FrameId) -> Option<usize> {
        self.frames.get(id)?.lineage.guard
    }
}
