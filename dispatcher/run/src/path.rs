//! Names for a run's calls that do not depend on the order in which things happen, so that a run which
//! starts over finds its earlier steps in its log. They are part of the stored format.

use std::collections::HashSet;

use dandelion_data::Error;

use crate::callee::Callable;
use crate::{Place, Run, Ticket};

/// A hash of the way from the root: the step, the turn and the branch at each level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path(u128);

/// What a durable run has of the failures that its `or else`s have caught.
pub(crate) struct Catches {
    /// Those of its earlier attempts. They stand, whatever would happen this time.
    earlier: HashSet<u128>,
    /// Those that have yet to be logged.
    fresh: Vec<(u128, Error)>,
}

impl Path {
    pub fn and(self, number: usize) -> Self {
        self.join(Self(number as u128))
    }

    /// No cryptographic hash: a collision could only confuse the run that caused it.
    pub fn join(self, other: Self) -> Self {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let stir = |value: u128| (value ^ value >> 64).wrapping_mul(ODD);
        Self(stir(stir(stir(self.0.wrapping_add(ODD)) ^ other.0)))
    }
}

impl<C: Callable> Run<'_, C> {
    /// Makes it note what it catches, and keep to what it caught `earlier`.
    pub fn track_catches(&mut self, earlier: HashSet<u128>) {
        self.catches = Some(Box::new(Catches { earlier, fresh: Vec::new() }));
    }

    /// A failure that has been caught, with its id. Log it before any further I/O starts.
    pub fn next_catch(&mut self) -> Option<(u128, Error)> {
        self.catches.as_mut()?.fresh.pop()
    }

    /// The id of a call that is under way.
    pub fn call_id(&self, ticket: Ticket) -> u128 {
        self.path(ticket).0
    }

    pub(crate) fn path(&self, Ticket { frame, step, turn }: Ticket) -> Path {
        let Some(frame) = self.frames.get(frame) else { return Path::default() };
        let path = frame.lineage.path.and(step);
        frame.stage(step).map_or(path, |stage| path.join(stage.mark(turn)))
    }

    pub(crate) fn has_caught_earlier(&self, place: Place) -> bool {
        self.catches.as_ref().is_some_and(|it| it.earlier.contains(&self.id_of_guard(place)))
    }

    pub(crate) fn note_catch(&mut self, place: Place, error: Error) {
        let id = self.id_of_guard(place);
        if let Some(catches) = &mut self.catches {
            catches.fresh.push((id, error));
        }
    }

    fn id_of_guard(&self, (frame, step): Place) -> u128 {
        self.call_id(Ticket { frame, step, turn: 0 })
    }
}
