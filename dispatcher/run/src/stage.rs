//! A step that makes many calls: a loop or a `reduce`.

use dandelion_data::{Outputs, Set};
use dandelion_dsl::graph::{Callee, Step};
use smallvec::SmallVec;

use crate::pace::Pace;
use crate::path::Path;
use crate::tree::Tree;
use crate::turns::Turns;

pub(crate) struct Stage {
    pub work: Work,
    /// Set if some result of it is freed item by item, as its followers finish with that.
    pub pace: Option<Pace>,
    /// Whether it has its other inputs. Until then it only collects what it is fed.
    pub is_started: bool,
    /// Whether it has handed out a call.
    pub has_begun: bool,
    /// Whether it is in the run's queue of calls, and in that of the stirred.
    pub is_queued: bool,
    pub is_stirred: bool,
}

pub(crate) enum Work {
    Loop(Turns),
    Reduce(Tree),
}

impl Stage {
    pub fn new(work: Work) -> Box<Self> {
        Box::new(Self {
            work,
            pace: None,
            is_started: false,
            has_begun: false,
            is_queued: false,
            is_stirred: false,
        })
    }

    /// One whose items are yet to come.
    pub fn fed(step: &Step, room: usize) -> Box<Self> {
        Self::new(match step.callee {
            Callee::Reduce(_) => Work::Reduce(Tree::new(room)),
            _ => Work::Loop(Turns::fed(step)),
        })
    }

    pub fn weight(&self) -> usize {
        match &self.work {
            Work::Loop(turns) => turns.weight(),
            Work::Reduce(tree) => tree.weight(),
        }
    }

    pub fn has_call(&self) -> bool {
        match &self.work {
            Work::Loop(turns) => turns.has_call(),
            Work::Reduce(tree) => tree.has_call(),
        }
    }

    pub fn is_ahead(&self) -> bool {
        self.pace.as_ref().is_some_and(|pace| !pace.allows_a_turn())
    }

    /// The turn of its next call.
    pub fn issue(&mut self) -> usize {
        self.has_begun = true;
        self.pace.iter_mut().for_each(Pace::begin_turn);
        match &mut self.work {
            Work::Loop(turns) => turns.issue(),
            Work::Reduce(tree) => tree.issue(),
        }
    }

    /// What differs between its calls.
    pub fn parts(&self, turn: usize) -> SmallVec<[Set; 2]> {
        match &self.work {
            Work::Loop(turns) => turns.parts(turn),
            Work::Reduce(tree) => tree.parts(turn),
        }
    }

    /// Tells a call from its others, in whatever order they come to be made.
    pub fn mark(&self, turn: usize) -> Path {
        match &self.work {
            Work::Loop(turns) => turns.mark(turn),
            Work::Reduce(tree) => tree.mark(turn),
        }
    }

    /// Leaves the item that a turn was fed to the frame of that turn, and gives its weight.
    pub fn hand_over(&mut self, turn: usize) -> usize {
        let Work::Loop(turns) = &mut self.work else { return 0 };
        turns.feed_mut().map_or(0, |feed| feed.free(turn))
    }

    /// Learns that it has been fed all its items.
    pub fn end_feed(&mut self) {
        match &mut self.work {
            Work::Loop(turns) => turns.feed_mut().into_iter().for_each(|feed| feed.is_ended = true),
            Work::Reduce(tree) => tree.end(),
        }
    }

    pub fn is_done(&self) -> bool {
        match &self.work {
            Work::Loop(turns) => turns.is_done(),
            Work::Reduce(tree) => tree.is_done(),
        }
    }

    pub fn into_outputs(self) -> Outputs {
        match self.work {
            Work::Loop(turns) => turns.into_outputs(),
            Work::Reduce(tree) => [tree.into_result()].into(),
        }
    }
}
