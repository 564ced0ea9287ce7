//! Memoization. A call with `memoize` is first issued as a lookup. On a miss the driver *claims*
//! it, the run makes it like any other call, and its [`ClaimOutcome`] tells the driver what to
//! cache.

use std::collections::{BTreeMap, VecDeque};

use dandelion_data::{Code, Error, Outputs};

use super::Run;
use crate::callee::{Callable, Kind};
use crate::ids::{FrameId, StepId, Ticket};

/// Lookups pause while this many claimed calls have not started.
const MAX_WAITING: usize = 64;

/// A claimed tail call keeps its caller's frame, so only this many tail calls in a row are looked
/// up.
const MAX_TAIL_DEPTH: usize = 16;

#[derive(Default)]
pub(super) struct Memo {
    /// Steps with calls to look up.
    pub lookups: VecDeque<StepId>,
    /// The inputs of a memoized root, and whether its lookup has been issued.
    pub root: Option<(Outputs, bool)>,
    /// Claimed calls of functions that have not started.
    pub claimed_calls: VecDeque<Ticket>,
    /// Claimed calls of compositions that have not started.
    pub claimed_frames: Vec<Ticket>,
    claims: BTreeMap<Ticket, Claim>,
    outcomes: Vec<(Ticket, ClaimOutcome)>,
    /// How many transient failures the run has caught, plus the tainted results that it has used.
    taints: usize,
}

struct Claim {
    /// The run's count of taints when the call was claimed.
    taints: usize,
    /// How many claimed tail calls in a row lead to it.
    tail_depth: usize,
    /// Whether it, or a call within it, has read the clock or random bytes.
    is_unrepeatable: bool,
}

/// How a claimed call ended.
pub enum ClaimOutcome {
    /// The call would return these outputs every time.
    Cacheable(Outputs),
    /// The run caught a transient failure during the call, so the outputs may come from a fallback.
    /// Identical calls in this run may share them, but they must not be cached.
    Tainted(Outputs),
    /// The call read the clock or random bytes, so no other call may share its outputs.
    Unrepeatable,
    /// An `or else` dropped the call.
    Dropped,
}

impl Memo {
    #[inline]
    pub fn is_claimed(&self, ticket: Ticket) -> bool {
        self.claims.contains_key(&ticket)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.claimed_calls.len() + self.claimed_frames.len() < MAX_WAITING
    }

    /// Counts a caught failure as a taint. Only a function's own exit code is sure to recur.
    pub fn note_caught(&mut self, error: &Error) {
        self.taints += usize::from(error.code() != Code::FunctionExit);
    }

    pub fn drop_frame(&mut self, frame: FrameId) {
        let dropped = self.claims.extract_if(Ticket::all_of(frame), |_, _| true);
        self.outcomes.extend(dropped.map(|(ticket, _)| (ticket, ClaimOutcome::Dropped)));
    }
}

impl<'a, C: Callable> Run<'a, C> {
    /// Issues a call to look up in the cache, with its callee and its inputs. The driver must then
    /// [complete](Self::complete), [fail](Self::fail) or [claim](Self::claim) it.
    pub fn next_lookup(&mut self) -> Option<(Ticket, &'a C, Outputs)> {
        if let Some((inputs, is_issued @ false)) = &mut self.memo.root {
            *is_issued = true;
            return Some((Ticket::ROOT, self.root, inputs.clone()));
        }
        let step_id =
            self.frames.first_live(&mut self.memo.lookups).filter(|_| self.memo.has_room())?;
        let (ticket, is_last) = self.issue(step_id);
        if is_last {
            self.memo.lookups.pop_front();
        }
        let frame = &self.frames[ticket.frame];
        Some((
            ticket,
            frame.callee(ticket.step)?,
            frame.arguments(ticket.step, ticket.iteration).collect(),
        ))
    }

    /// Queues a call whose lookup missed.
    pub fn claim(&mut self, ticket: Ticket) -> Result<(), Error> {
        let tail_depth = self
            .frames
            .get(ticket.frame)
            .map_or(0, |_| self.tail_depth((ticket.frame, ticket.step)));
        self.memo
            .claims
            .insert(ticket, Claim { taints: self.memo.taints, tail_depth, is_unrepeatable: false });
        if let Some((inputs, _)) = self.memo.root.take() {
            self.held = 0;
            return self.start(inputs);
        }
        match self.site(ticket).callee.kind() {
            Kind::Function => self.memo.claimed_calls.push_back(ticket),
            Kind::Composition | Kind::Io => self.memo.claimed_frames.push(ticket),
        }
        Ok(())
    }

    /// Keeps the result of a call out of the cache, and also the results of the compositions that
    /// enclose it.
    pub fn mark_unrepeatable(&mut self, ticket: Ticket) {
        let caller = |ticket: &Ticket| Some(self.frames.get(ticket.frame)?.linkage.caller);
        let first = Some(ticket).filter(|_| !self.memo.claims.is_empty());
        for ticket in std::iter::successors(first, caller) {
            let claim = self.memo.claims.get_mut(&ticket);
            if claim.is_some_and(|claim| std::mem::replace(&mut claim.is_unrepeatable, true)) {
                break;
            }
        }
    }

    /// Whether [`Self::mark_unrepeatable`] has marked a claimed call.
    pub fn is_unrepeatable(&self, ticket: Ticket) -> bool {
        self.memo.claims.get(&ticket).is_some_and(|claim| claim.is_unrepeatable)
    }

    /// A claimed call that has ended, and how it ended.
    pub fn next_claim_outcome(&mut self) -> Option<(Ticket, ClaimOutcome)> {
        self.memo.outcomes.pop()
    }

    /// Whether the calls of a step are to be looked up.
    pub(super) fn is_looked_up(&self, step_id: StepId, callee: &C) -> bool {
        callee.is_memoized()
            && !self.is_cold
            && (callee.kind() == Kind::Function || self.tail_depth(step_id) < MAX_TAIL_DEPTH)
    }

    /// Records the outcome of a call, if it was claimed.
    #[inline]
    pub(super) fn end_claim(&mut self, ticket: Ticket, outputs: &Outputs) {
        let Some(Claim { taints, is_unrepeatable, .. }) = self.memo.claims.remove(&ticket) else {
            return;
        };
        if is_unrepeatable {
            return self.memo.outcomes.push((ticket, ClaimOutcome::Unrepeatable));
        }
        // A function with no `calls` cannot have gone on from a failure.
        let callee = self.site(ticket).callee;
        let is_cacheable =
            taints == self.memo.taints || callee.kind() == Kind::Function && !callee.may_wait();
        // Identical calls share these outputs, so the taint spreads to the claims around them.
        self.memo.taints += usize::from(!is_cacheable);
        let outcome = if is_cacheable { ClaimOutcome::Cacheable } else { ClaimOutcome::Tainted };
        self.memo.outcomes.push((ticket, outcome(outputs.clone())));
    }

    /// The [`Claim::tail_depth`] that a step's call would have.
    fn tail_depth(&self, (id, step): StepId) -> usize {
        let frame = &self.frames[id];
        let is_tail = frame.wiring.tail.as_ref().is_some_and(|tail| tail.step == step);
        let above = self.memo.claims.get(&frame.linkage.caller).filter(|_| is_tail);
        above.map_or(0, |claim| claim.tail_depth + 1)
    }
}
