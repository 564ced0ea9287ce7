//! Stages: the steps that make many calls, which are loops and reductions.
//!
//! A stage numbers its calls, and both kinds call that number an iteration. A stage that streams
//! the results of a loop is a *consumer*, and that loop is its *producer*.

mod dimension;
mod inbox;
mod loops;
mod reduce;
mod throttle;

use dandelion_data::{Outputs, Set};
use dandelion_dsl::graph::{Callee, Step};
use smallvec::SmallVec;

use crate::ids::CallId;
pub(crate) use inbox::Chunk;
pub(crate) use loops::{Forwarded, Loop};
pub(crate) use reduce::ReduceTree;
pub(crate) use throttle::{BUDGET_DIVISOR, Throttle, backlog_size};

pub(crate) struct Stage {
    pub work: Work,
    /// Backpressure from its consumers. It is set if one of its results is only streamed, and never
    /// kept whole.
    pub throttle: Option<Throttle>,
    /// Whether all its other inputs are written. Until then, a consumer only collects items.
    pub is_started: bool,
    /// Whether it has issued a call.
    pub has_begun: bool,
    /// Whether it is in one of the run's queues of ready calls.
    pub is_queued: bool,
    /// Whether it is in the run's queue of notified stages.
    pub is_notified: bool,
}

pub(crate) enum Work {
    Loop(Loop),
    Reduce(ReduceTree),
}

impl Stage {
    pub fn new(work: Work) -> Box<Self> {
        Box::new(Self {
            work,
            throttle: None,
            is_started: false,
            has_begun: false,
            is_queued: false,
            is_notified: false,
        })
    }

    /// A stage whose items will be streamed to it.
    pub fn consumer(step: &Step, budget: usize) -> Box<Self> {
        Self::new(match step.callee {
            Callee::Reduce(_) => Work::Reduce(ReduceTree::new(budget)),
            _ => Work::Loop(Loop::consumer(step)),
        })
    }

    #[inline]
    pub fn weight(&self) -> usize {
        match &self.work {
            Work::Loop(iterations) => iterations.weight(),
            Work::Reduce(tree) => tree.weight(),
        }
    }

    #[inline]
    pub fn has_call(&self) -> bool {
        match &self.work {
            Work::Loop(iterations) => iterations.has_call(),
            Work::Reduce(tree) => tree.has_call(),
        }
    }

    #[inline]
    pub fn is_throttled(&self) -> bool {
        self.throttle.as_ref().is_some_and(|throttle| !throttle.allows_iteration())
    }

    /// Issues its next call, and returns the iteration.
    #[inline]
    pub fn issue(&mut self) -> usize {
        self.has_begun = true;
        self.throttle.iter_mut().for_each(Throttle::begin_iteration);
        match &mut self.work {
            Work::Loop(iterations) => iterations.issue(),
            Work::Reduce(tree) => tree.issue(),
        }
    }

    /// The arguments that differ from one iteration to the next.
    #[inline]
    pub fn parts(&self, iteration: usize) -> SmallVec<[Set; 2]> {
        match &self.work {
            Work::Loop(iterations) => iterations.parts(iteration),
            Work::Reduce(tree) => tree.parts(iteration),
        }
    }

    /// The id of a call within this stage. It does not depend on the order in which calls are
    /// issued.
    #[inline]
    pub fn local_id(&self, iteration: usize) -> CallId {
        match &self.work {
            Work::Loop(iterations) => iterations.local_id(iteration),
            Work::Reduce(tree) => tree.local_id(iteration),
        }
    }

    /// Stops holding an iteration's streamed item, and returns its weight for the iteration's frame
    /// to carry.
    pub fn take_item_weight(&mut self, iteration: usize) -> usize {
        let Work::Loop(iterations) = &mut self.work else { return 0 };
        iterations.inbox_mut().map_or(0, |inbox| inbox.free(iteration))
    }

    /// Notes that its producer has finished.
    pub fn close_input(&mut self) {
        match &mut self.work {
            Work::Loop(iterations) => {
                iterations.inbox_mut().into_iter().for_each(|inbox| inbox.is_ended = true)
            }
            Work::Reduce(tree) => tree.end(),
        }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        match &self.work {
            Work::Loop(iterations) => iterations.is_done(),
            Work::Reduce(tree) => tree.is_done(),
        }
    }

    pub fn into_outputs(self) -> Outputs {
        match self.work {
            Work::Loop(iterations) => iterations.into_outputs(),
            Work::Reduce(tree) => [tree.into_result()].into(),
        }
    }
}
