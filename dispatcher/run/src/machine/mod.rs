//! The state machine: a [`Run`]'s work queues, and the loop that drains them. The child modules add
//! its methods for each feature of the language.

mod catch;
mod issue;
mod memo;
mod requests;
mod select;
mod sleeps;
mod steps;
mod stream;
mod subcall;

use std::collections::{BTreeSet, VecDeque};

use dandelion_data::{Error, Outputs, Set};
use slab::Slab;

use crate::callee::{Callable, Callees, Kind};
use crate::frame::Frames;
use crate::ids::{FrameId, StepId, Ticket};
use catch::{CatchLog, TryScope};
pub use issue::{ChainBuilder, Input};
pub use memo::ClaimOutcome;
use memo::Memo;
use requests::Requests;
pub use requests::{Request, WaiterEvent};
use sleeps::Sleeps;

/// Once live frames have this many slots, a loop opens a frame only when nothing else can make
/// progress. Other calls get twice as many, so that iterations which have begun can finish. This
/// bounds the memory of a loop over a composition, and of recursion that branches.
const FRAME_WINDOW: usize = 1 << 16;

/// The weight of each slot that deep recursion keeps far beyond the window.
const SLOT_WEIGHT: usize = 96;

/// Handling this many items, or slots of a new frame, uses one unit of fuel.
const ITEMS_PER_FUEL: usize = 16;

/// One run of a function, a composition or an I/O function. The [crate's documentation](crate)
/// shows how to drive it.
pub struct Run<'a, C> {
    callees: &'a dyn Callees<C>,
    root: &'a C,
    /// The inputs of a root that is not a composition, until its call is issued.
    direct_inputs: Option<Outputs>,
    /// Whether the run bypasses the cache of results.
    is_cold: bool,
    /// See [`Self::max_shards`].
    max_shards: usize,
    /// The most weight that the run could ever hold.
    budget: usize,
    frames: Frames<'a, C>,
    scopes: Slab<TryScope>,
    /// Steps whose last input has just been written.
    ready: VecDeque<StepId>,
    /// Stages that a producer, a consumer or a sleep has updated, and that must be polled.
    notified: VecDeque<StepId>,
    /// Stages that have calls to make, but are throttled.
    paused: BTreeSet<StepId>,
    /// Steps with calls of compute functions to issue.
    compute_queue: VecDeque<StepId>,
    /// Steps with calls of I/O functions to issue.
    io_queue: VecDeque<StepId>,
    /// Steps with subcalls to make. It is a stack, so that recursion goes depth-first.
    subcalls: Vec<StepId>,
    /// Steps whose condition or callee's name is a reference that must be loaded.
    loads: VecDeque<StepId>,
    /// Frames whose steps have all finished.
    finished: Vec<FrameId>,
    memo: Memo,
    sleeps: Sleeps,
    requests: Requests,
    /// Only a durable run has one.
    catch_log: Option<Box<CatchLog>>,
    /// How many calls it has made, for the limit on that.
    calls: usize,
    /// The weight of the sets in its frames and stages.
    held: usize,
    /// How many items the current [`Self::advance`] has handled.
    work_done: usize,
    outputs: Option<Outputs>,
}

impl<'a, C: Callable> Run<'a, C> {
    /// Starts a run of `root`, with a set for each of its inputs.
    ///
    /// A run that `is_cold` looks up no cached results. `budget` is the most bytes that it may
    /// hold.
    pub fn new(
        callees: &'a dyn Callees<C>,
        root: &'a C,
        inputs: Outputs,
        is_cold: bool,
        max_shards: usize,
        budget: usize,
    ) -> Result<Self, Error> {
        let mut run = Self {
            callees,
            root,
            direct_inputs: None,
            is_cold,
            max_shards,
            budget,
            frames: Frames::default(),
            scopes: Slab::new(),
            ready: VecDeque::new(),
            notified: VecDeque::new(),
            paused: BTreeSet::new(),
            compute_queue: VecDeque::new(),
            io_queue: VecDeque::new(),
            subcalls: Vec::new(),
            loads: VecDeque::new(),
            finished: Vec::new(),
            memo: Memo::default(),
            sleeps: Sleeps::default(),
            requests: Requests::default(),
            catch_log: None,
            calls: 0,
            held: 0,
            work_done: 0,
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
                self.direct_inputs = Some(inputs);
            }
        }
        Ok(())
    }

    /// The most calls into which a loop is split if its iterations may be merged.
    pub fn max_shards(&self) -> usize {
        self.max_shards
    }

    /// Roughly the bytes that the run holds. The driver charges them to its budget.
    pub fn held(&self) -> usize {
        self.held
            + self.frames.size().saturating_sub(3 * FRAME_WINDOW) * SLOT_WEIGHT
            + self.sleeps.weight()
            + self.requests.weight
    }

    /// The run's outputs, once it has finished.
    pub fn take_outputs(&mut self) -> Option<Outputs> {
        self.outputs.take()
    }

    /// Does up to `fuel` units of the work that needs no engine and no I/O, and returns whether
    /// more is left. `is_idle` says that no call is in flight, which lets the run exceed its soft
    /// limits to avoid a deadlock.
    pub fn advance(&mut self, fuel: usize, is_idle: bool) -> Result<bool, Error> {
        // Fuel counts items, or a few steps could copy huge sets before the budget is next checked.
        (self.work_done, self.requests.is_forced) = (0, is_idle);
        while self.work_done < fuel * ITEMS_PER_FUEL {
            self.work_done += ITEMS_PER_FUEL;
            if let Some(step_id) = self.ready.pop_front() {
                self.try_in_frame(step_id.0, |run| run.start_step(step_id))?;
            } else if let Some(step_id) = self.notified.pop_front() {
                self.try_in_frame(step_id.0, |run| run.poll_stage(step_id))?;
            } else if let Some(frame) = self.finished.pop() {
                self.close_frame(frame)?;
            } else if let Some(ticket) = self.next_subcall(is_idle) {
                self.make_subcall(ticket)?;
            } else if !(is_idle && self.has_no_ready_call() && self.force_paused_stage()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the result of a call is still needed. It is not once an `or else` has dropped the
    /// call's frame, and the driver must then discard the ticket.
    pub fn wants(&self, ticket: Ticket) -> bool {
        ticket.frame == FrameId::NONE || self.frames.get(ticket.frame).is_some()
    }

    /// Takes the outputs of a call. For a chain, `calls` is how many of its calls ran, and
    /// `outputs` are those of the last of them. For any other call it is 1.
    pub fn complete(
        &mut self,
        ticket: Ticket,
        calls: usize,
        outputs: Outputs,
    ) -> Result<(), Error> {
        self.end_claim(ticket, &outputs);
        self.end_waiter(ticket);
        if ticket.frame == FrameId::NONE {
            // If the root's result came from the cache, its inputs are still held.
            let is_spent = self.root.kind() == Kind::Composition && self.memo.root.is_none();
            debug_assert!(!is_spent || self.held == 0, "weight has leaked");
            debug_assert!(self.frames.size() == 0 && self.scopes.is_empty());
            self.held = outputs.iter().map(Set::weight).sum();
            self.outputs = Some(outputs);
            return Ok(());
        }
        self.work_done += outputs.iter().map(|set| set.len()).sum::<usize>();
        self.try_in_frame(ticket.frame, |run| run.take_results(ticket, calls, outputs))
    }

    /// The next subcall to make, if the frame window allows one.
    fn next_subcall(&mut self, is_idle: bool) -> Option<Ticket> {
        while self.memo.claimed_frames.pop_if(|it| self.frames.get(it.frame).is_none()).is_some() {}
        if self
            .memo
            .claimed_frames
            .last()
            .copied()
            .is_some_and(|it| self.may_open((it.frame, it.step), is_idle))
        {
            return self.memo.claimed_frames.pop();
        }
        while self.subcalls.pop_if(|(id, _)| self.frames.get(*id).is_none()).is_some() {}
        let step_id =
            self.subcalls.last().copied().filter(|&step_id| self.may_open(step_id, is_idle))?;
        let (ticket, is_last) = self.issue(step_id);
        if is_last {
            self.subcalls.pop();
        }
        Some(ticket)
    }

    fn may_open(&mut self, (id, step): StepId, is_idle: bool) -> bool {
        let window =
            if self.frames[id].stage(step).is_some() { FRAME_WINDOW } else { 2 * FRAME_WINDOW };
        self.frames.size() < window + self.window_for_sleeps()
            || is_idle && self.has_no_ready_call()
    }

    fn has_no_ready_call(&mut self) -> bool {
        let has_lookup =
            self.memo.has_room() && self.frames.first_live(&mut self.memo.lookups).is_some();
        let queues = [
            &mut self.compute_queue,
            &mut self.io_queue,
            &mut self.loads,
            &mut self.requests.queue,
        ];
        !has_lookup
            && self.memo.claimed_calls.is_empty()
            && queues.into_iter().all(|queue| self.frames.first_live(queue).is_none())
    }
}
