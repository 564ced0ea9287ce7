//! Calls with `memoize`. Each is first handed out to be looked up. If nothing is found it is *claimed*,
//! made like any other, and its outputs are handed out again to be kept.

use std::collections::{BTreeMap, VecDeque};

use dandelion_data::{Code, Error, Outputs};

use crate::callee::{Callable, Kind};
use crate::{FrameId, Place, Run, Ticket};

/// No call is looked up while this many that have been claimed have yet to begin.
const MAX_WAITING: usize = 64;

/// A claimed tail call keeps its caller's frame, so only this many of a line of them are looked up.
const MAX_LINE: usize = 16;

#[derive(Default)]
pub(crate) struct Memo {
    /// Steps with calls to look up.
    pub wanted: VecDeque<Place>,
    /// The run's inputs, if it is to be looked up as a whole, and whether it has been.
    pub root: Option<(Outputs, bool)>,
    /// Claimed calls that have yet to begin, of functions and of compositions.
    pub calls: VecDeque<Ticket>,
    pub frames: Vec<Ticket>,
    claims: BTreeMap<Ticket, Claim>,
    settled: Vec<(Ticket, ClaimOutcome)>,
    /// How often the run has gone on after a failure that might not happen again.
    doubts: usize,
}

struct Claim {
    /// The run's, when it was made.
    doubts: usize,
    /// How many claimed tail calls in a row it is the last of.
    line: usize,
    /// Whether it, or a call within it, has read the clock or random bytes.
    is_unrepeatable: bool,
}

/// What has become of a claimed call.
pub enum ClaimOutcome {
    /// It would give these every time.
    Cacheable(Outputs),
    /// It has given these this time.
    Tainted(Outputs),
    /// It has read the clock or random bytes, so its outputs are no other call's.
    Unrepeatable,
    /// An `or else` has done without it.
    Dropped,
}

impl Memo {
    pub fn is_claimed(&self, ticket: Ticket) -> bool {
        self.claims.contains_key(&ticket)
    }

    pub fn has_room(&self) -> bool {
        self.calls.len() + self.frames.len() < MAX_WAITING
    }

    pub fn note_caught(&mut self, error: &Error) {
        self.doubts += usize::from(error.code() != Code::FunctionExit);
    }

    pub fn drop_frame(&mut self, frame: FrameId) {
        let all = Ticket { frame, step: 0, turn: 0 }..Ticket { frame, step: usize::MAX, turn: 0 };
        let dropped = self.claims.extract_if(all, |_, _| true);
        self.settled.extend(dropped.map(|(ticket, _)| (ticket, ClaimOutcome::Dropped)));
    }
}

impl<'a, C: Callable> Run<'a, C> {
    /// A call to look up. Then [complete](Self::complete), [fail](Self::fail) or [claim](Self::claim) it.
    pub fn next_lookup(&mut self) -> Option<(Ticket, &'a C, Outputs)> {
        if let Some((inputs, is_out @ false)) = &mut self.memo.root {
            *is_out = true;
            return Some((Ticket::ROOT, self.root, inputs.clone()));
        }
        let place =
            self.frames.first_live(&mut self.memo.wanted).filter(|_| self.memo.has_room())?;
        let (ticket, is_last) = self.issue(place);
        if is_last {
            self.memo.wanted.pop_front();
        }
        let frame = &self.frames[ticket.frame];
        Some((
            ticket,
            frame.callee(ticket.step)?,
            frame.arguments(ticket.step, ticket.turn).collect(),
        ))
    }

    /// Has a call made, for which nothing was found.
    pub fn claim(&mut self, ticket: Ticket) -> Result<(), Error> {
        let line =
            self.frames.get(ticket.frame).map_or(0, |_| self.line((ticket.frame, ticket.step)));
        self.memo
            .claims
            .insert(ticket, Claim { doubts: self.memo.doubts, line, is_unrepeatable: false });
        if let Some((inputs, _)) = self.memo.root.take() {
            self.held = 0;
            return self.start(inputs);
        }
        match self.site(ticket).callee.kind() {
            Kind::Function => self.memo.calls.push_back(ticket),
            Kind::Composition | Kind::Io => self.memo.frames.push(ticket),
        }
        Ok(())
    }

    /// Keeps the result of a call out of the cache, and that of each composition around it.
    pub fn mark_unrepeatable(&mut self, ticket: Ticket) {
        let caller = |ticket: &Ticket| Some(self.frames.get(ticket.frame)?.lineage.caller);
        let first = Some(ticket).filter(|_| !self.memo.claims.is_empty());
        for ticket in std::iter::successors(first, caller) {
            let claim = self.memo.claims.get_mut(&ticket);
            if claim.is_some_and(|claim| std::mem::replace(&mut claim.is_unrepeatable, true)) {
                break;
            }
        }
    }

    /// Whether a claimed call has been so marked.
    pub fn is_unrepeatable(&self, ticket: Ticket) -> bool {
        self.memo.claims.get(&ticket).is_some_and(|claim| claim.is_unrepeatable)
    }

    /// A claimed call that has ended.
    pub fn next_claim_outcome(&mut self) -> Option<(Ticket, ClaimOutcome)> {
        self.memo.settled.pop()
    }

    /// Whether the calls of a step are to be looked up.
    pub(crate) fn is_looked_up(&self, place: Place, callee: &C) -> bool {
        callee.is_memoized()
            && !self.is_cold
            && (callee.kind() == Kind::Function || self.line(place) < MAX_LINE)
    }

    /// Notes the outputs of a call, if it was claimed.
    #[inline]
    pub(crate) fn settle(&mut self, ticket: Ticket, outputs: &Outputs) {
        let Some(Claim { doubts, is_unrepeatable, .. }) = self.memo.claims.remove(&ticket) else {
            return;
        };
        if is_unrepeatable {
            return self.memo.settled.push((ticket, ClaimOutcome::Unrepeatable));
        }
        let is_sure =
            doubts == self.memo.doubts || self.site(ticket).callee.kind() == Kind::Function;
        // Identical calls get the same outputs, and the doubt with them.
        self.memo.doubts += usize::from(!is_sure);
        let settled = if is_sure { ClaimOutcome::Cacheable } else { ClaimOutcome::Tainted };
        self.memo.settled.push((ticket, settled(outputs.clone())));
    }

    /// The [`Claim::line`] that a step's call would have.
    fn line(&self, (id, step): Place) -> usize {
        let frame = &self.frames[id];
        let is_tail = frame.wiring.tail.as_ref().is_some_and(|tail| tail.step == step);
        let above = self.memo.claims.get(&frame.lineage.caller).filter(|_| is_tail);
        above.map_or(0, |claim| claim.line + 1)
    }
}
