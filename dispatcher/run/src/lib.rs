//! The progress of one run, as a state machine with no I/O, clock or threads: results go in, and
//! ready calls come out.
//!
//! Calls are made only when they are asked for, so a loop over a million items costs memory for its
//! data and for the calls under way, and no more. Nothing here recurses.
//!
//! A failure that is caught drops frames, so a queued [`Place`] or a [`Ticket`] may outlive its own.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "being written")]

mod callee;
mod charge;
mod choice;
mod dimension;
mod feed;
mod frame;
mod frames;
mod guard;
mod issue;
mod memo;
mod nest;
mod pace;
mod path;
mod plan;
mod site;
mod sleeps;
mod stage;
mod steps;
mod stream;
mod tail;
mod tree;
mod turns;

use std::collections::{BTreeSet, VecDeque};

use dandelion_data::{Error, Outputs, Set};
use slab::Slab;

pub use callee::{Bindings, Callable, Callees, Kind};
use frames::{FrameId, Frames};
use guard::Guard;
pub use issue::{ChainBuilder, Input};
pub use memo::ClaimOutcome;
use memo::Memo;
use path::Catches;
pub use plan::Plan;
pub use site::Site;
use sleeps::Sleeps;

/// With more variables and steps than this in live frames, a loop opens new frames only when nothing
/// else can move. Other calls have as much again, so that turns which have begun can finish. It bounds
/// the memory of a loop over a composition, and of recursion that branches.
const WINDOW: usize = 1 << 16;

/// What a variable or a step weighs in the frames that deep recursion keeps beyond that.
const SLOT_WEIGHT: usize = 96;

/// Going through this many items, or variables of a new frame, counts as one more piece of work.
const BATCH: usize = 16;

/// Names a call that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    frame: FrameId,
    step: usize,
    turn: usize,
}

impl Ticket {
    /// The call that is the run itself, which no frame makes.
    pub const ROOT: Self = Self { frame: FrameId::NONE, step: 0, turn: 0 };
}

/// A frame and one of its steps.
type Place = (FrameId, usize);

pub struct Run<'a, C> {
    callees: &'a dyn Callees<C>,
    root: &'a C,
    /// The inputs of a function that is invoked directly, until its call is handed out.
    direct: Option<Outputs>,
    is_cold: bool,
    /// Into how many calls the axes that may be merged are split at most.
    max_shards: usize,
    /// The most weight that the run could ever hold.
    room: usize,
    frames: Frames<'a, C>,
    guards: Slab<Guard>,
    /// Steps whose last input has just been written.
    woken: VecDeque<Place>,
    /// Stages that a neighbour has brought news.
    stirred: VecDeque<Place>,
    /// Stages that have calls to make, and wait for their followers to catch up.
    paused: BTreeSet<Place>,
    /// Steps with calls to hand out, by what they call.
    compute: VecDeque<Place>,
    io: VecDeque<Place>,
    /// Taken from the back, so that recursion goes deep before it goes wide.
    nested: Vec<Place>,
    /// Steps whose condition or name is a reference.
    unloaded: VecDeque<Place>,
    /// Frames whose steps have all finished.
    closed: Vec<FrameId>,
    memo: Memo,
    sleeps: Sleeps,
    /// `None` unless it is durable.
    catches: Option<Box<Catches>>,
    calls: usize,
    held: usize,
    /// What [`Self::advance`] has gone through, in items.
    effort: usize,
    outputs: Option<Outputs>,
}

impl<'a, C: Callable> Run<'a, C> {
    /// A run of `root` on a set for each of its inputs.
    pub fn new(
        callees: &'a dyn Callees<C>,
        root: &'a C,
        inputs: Outputs,
        is_cold: bool,
        max_shards: usize,
        room: usize,
    ) -> Result<Self, Error> {
        let mut run = Self {
            callees,
            root,
            direct: None,
            is_cold,
            max_shards,
            room,
            frames: Frames::default(),
            guards: Slab::new(),
            woken: VecDeque::new(),
            stirred: VecDeque::new(),
            paused: BTreeSet::new(),
            compute: VecDeque::new(),
            io: VecDeque::new(),
            nested: Vec::new(),
            unloaded: VecDeque::new(),
            closed: Vec::new(),
            memo: Memo::default(),
            sleeps: Sleeps::default(),
            catches: None,
            calls: 0,
            held: 0,
            effort: 0,
            outputs: None,
        };
        root.check_runnable()?;
        if root.is_memoized() && !is_cold {
            run.held = inputs.iter().map(Set::weight).sum();
            run.memo.root = Some((inputs, false));
        } else {
            run.start(inputs)?;
        }
        Ok(run)
    }

    fn start(&mut self, inputs: Outputs) -> Result<(), Error> {
        match self.root.kind() {
            Kind::Composition => self.open_root(inputs)?,
            Kind::Function | Kind::Io => {
                self.held = inputs.iter().map(Set::weight).sum();
                self.direct = Some(inputs);
            }
        }
        Ok(())
    }

    /// Into how many calls a loop whose iterations may be merged is split at most.
    pub fn max_shards(&self) -> usize {
        self.max_shards
    }

    /// The weight of what the run keeps.
    pub fn held(&self) -> usize {
        self.held
            + self.frames.size().saturating_sub(3 * WINDOW) * SLOT_WEIGHT
            + self.sleeps.weight()
    }

    /// The run's outputs, once it has finished.
    pub fn take_outputs(&mut self) -> Option<Outputs> {
        self.outputs.take()
    }

    /// Does up to `fuel` pieces of the work that needs no engine and no I/O, and says whether more
    /// is left. `is_idle` tells it that no call is under way.
    pub fn advance(&mut self, fuel: usize, is_idle: bool) -> Result<bool, Error> {
        // By size, or a few pieces could copy sets without bound before the budget is next checked.
        self.effort = 0;
        while self.effort < fuel * BATCH {
            self.effort += BATCH;
            if let Some(place) = self.woken.pop_front() {
                self.attempt(place.0, |run| run.ready(place))?;
            } else if let Some(place) = self.stirred.pop_front() {
                self.attempt(place.0, |run| run.pump(place))?;
            } else if let Some(frame) = self.closed.pop() {
                self.close(frame)?;
            } else if let Some(ticket) = self.next_nested(is_idle) {
                self.call_nested(ticket)?;
            } else if !(is_idle && self.has_nothing_to_hand_out() && self.force_a_stage()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the result of a call is still of use. Only then may its ticket be brought back.
    pub fn wants(&self, ticket: Ticket) -> bool {
        ticket.frame == FrameId::NONE || self.frames.get(ticket.frame).is_some()
    }

    /// Takes the outputs of the last of the first `calls` calls of a chain, or of any other call.
    pub fn complete(
        &mut self,
        ticket: Ticket,
        calls: usize,
        outputs: Outputs,
    ) -> Result<(), Error> {
        self.settle(ticket, &outputs);
        if ticket.frame == FrameId::NONE {
            // A cached result comes without the inputs having been used.
            let is_spent = self.root.kind() == Kind::Composition && self.memo.root.is_none();
            debug_assert!(!is_spent || self.held == 0, "weight has leaked");
            debug_assert!(self.frames.size() == 0 && self.guards.is_empty());
            self.held = outputs.iter().map(Set::weight).sum();
            self.outputs = Some(outputs);
            return Ok(());
        }
        self.effort += outputs.iter().map(|set| set.len()).sum::<usize>();
        self.attempt(ticket.frame, |run| run.take_results(ticket, calls, outputs))
    }

    /// The call that is to open a frame next, if there is room for one.
    fn next_nested(&mut self, is_idle: bool) -> Option<Ticket> {
        while self.memo.frames.pop_if(|it| self.frames.get(it.frame).is_none()).is_some() {}
        if self
            .memo
            .frames
            .last()
            .copied()
            .is_some_and(|it| self.may_open((it.frame, it.step), is_idle))
        {
            return self.memo.frames.pop();
        }
        while self.nested.pop_if(|(id, _)| self.frames.get(*id).is_none()).is_some() {}
        let place = self.nested.last().copied().filter(|&place| self.may_open(place, is_idle))?;
        let (ticket, is_last) = self.issue(place);
        if is_last {
            self.nested.pop();
        }
        Some(ticket)
    }

    fn may_open(&mut self, (id, step): Place, is_idle: bool) -> bool {
        let window = if self.frames[id].stage(step).is_some() { WINDOW } else { 2 * WINDOW };
        self.frames.size() < window + self.window_for_sleeps()
            || is_idle && self.has_nothing_to_hand_out()
    }

    fn has_nothing_to_hand_out(&mut self) -> bool {
        let has_lookup =
            self.memo.has_room() && self.frames.first_live(&mut self.memo.wanted).is_some();
        let queues = [&mut self.compute, &mut self.io, &mut self.unloaded];
        !has_lookup
            && self.memo.calls.is_empty()
            && queues.into_iter().all(|queue| self.frames.first_live(queue).is_none())
    }
}
