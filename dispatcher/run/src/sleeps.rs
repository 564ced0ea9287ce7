//! The sleeps that a run has under way. A turn that sleeps does no work, so it does not count against its
//! loop's pace, and later turns begin their own sleeps on time. When it wakes it needs room again, or
//! thousands of turns could all start a fetch at once.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use dandelion_data::limits::{MAX_IO_CALLS, MAX_SLEEPS};
use smallvec::SmallVec;

use crate::callee::Callable;
use crate::pace::{PART, Pace};
use crate::{Run, Ticket};

/// Roughly the memory of a sleep. The first [`MAX_IO_CALLS`] are free, as other I/O calls are.
const WEIGHT: usize = 2048;

/// How many more variables and steps may be in live frames for each sleep.
const SLOTS: usize = 32;

#[derive(Default)]
pub(crate) struct Sleeps {
    /// Those whose turns still count.
    counted: BTreeSet<Ticket>,
    /// The others, each with the turns of paced loops that it is in.
    exempt: BTreeMap<Ticket, SmallVec<[Ticket; 1]>>,
}

impl Sleeps {
    fn len(&self) -> usize {
        self.counted.len() + self.exempt.len()
    }

    pub fn weight(&self) -> usize {
        self.len().saturating_sub(MAX_IO_CALLS) * WEIGHT
    }
}

impl<C: Callable> Run<'_, C> {
    /// How many sleeps have begun and not ended.
    pub fn sleep_count(&self) -> usize {
        self.sleeps.len()
    }

    pub fn has_room_for_a_sleep(&self) -> bool {
        self.sleep_count() < MAX_IO_CALLS || self.sleep_count() < MAX_SLEEPS && self.is_light()
    }

    pub fn begin_sleep(&mut self, ticket: Ticket) {
        self.sleeps.counted.insert(ticket);
    }

    /// Stops counting the turns that sleep, if that holds back a loop or `is_needed` otherwise. Says
    /// whether there were any.
    pub fn exempt_sleepers(&mut self, is_needed: bool) -> bool {
        let is_needed = is_needed || !self.paused.is_empty();
        // They keep their data while they sleep.
        if !is_needed || self.sleeps.counted.is_empty() || !self.is_light() {
            return false;
        }
        for ticket in std::mem::take(&mut self.sleeps.counted) {
            let caller = |it: &Ticket| Some(self.frames.get(it.frame)?.lineage.caller);
            let turns: SmallVec<_> =
                successors(caller(&ticket), caller).filter(|&it| self.pace(it).is_some()).collect();
            turns.iter().for_each(|&turn| self.tell_pace(turn, Pace::fall_asleep));
            self.sleeps.exempt.insert(ticket, turns);
        }
        true
    }

    /// Whether the loops that a sleep is in have room for its turns to go on.
    pub fn may_wake(&self, ticket: Ticket) -> bool {
        let mut turns = self.sleeps.exempt.get(&ticket).into_iter().flatten();
        turns.all(|&turn| self.pace(turn).is_none_or(Pace::allows_a_turn))
    }

    pub fn end_sleep(&mut self, ticket: Ticket) {
        self.sleeps.counted.remove(&ticket);
        for turn in self.sleeps.exempt.remove(&ticket).unwrap_or_default() {
            self.tell_pace(turn, Pace::wake);
        }
    }

    /// How much the frames of sleeping turns add to the window.
    pub(crate) fn window_for_sleeps(&self) -> usize {
        if self.sleep_count() > 0 && self.is_light() { self.sleep_count() * SLOTS } else { 0 }
    }

    fn is_light(&self) -> bool {
        self.held() <= self.room / PART
    }

    fn pace(&self, turn: Ticket) -> Option<&Pace> {
        self.frames.get(turn.frame)?.stage(turn.step)?.pace.as_ref()
    }

    fn tell_pace(
        &mut self,
        ticket @ Ticket { frame, step, turn }: Ticket,
        news: fn(&mut Pace, usize),
    ) {
        if self.pace(ticket).is_some() {
            self.tell((frame, step), 0, |it| it.pace.iter_mut().for_each(|pace| news(pace, turn)));
        }
    }
}
