//! Backpressure: limits how far a producer runs ahead of its consumers, or the first level of a
//! `reduce` ahead of the higher ones.
//!
//! The backlog, plus the expected results of the iterations in flight, must fit in a share of the
//! budget. The number in flight starts small and grows as results show their size, as in TCP's slow
//! start.

use std::collections::BTreeMap;

use dandelion_data::{Item, LARGE};

/// One producer's backlog may take the run's budget divided by this.
pub(crate) const BUDGET_DIVISOR: usize = 4;

/// How many iterations may be in flight before any has ended.
const INITIAL_ITERATIONS: usize = 64;
/// How many more may be in flight for each that has ended.
const GROWTH: usize = 16;

pub(crate) struct Throttle {
    /// The limit on the backlog and the expected results together.
    max_bytes: usize,
    /// The fewest bytes that an iteration is expected to produce, however little earlier ones did.
    min_estimate: usize,
    in_flight: usize,
    /// The iterations in flight that are asleep and so do not count, each with its number of
    /// sleeps.
    asleep: BTreeMap<usize, usize>,
    /// Whether every iteration is only a sleep, so that none counts.
    only_sleeps: bool,
    /// How many iterations have ended.
    ended: usize,
    /// The bytes that they produced in all.
    total: usize,
    /// The most bytes that one of them produced.
    largest: usize,
    /// The bytes that the consumers have not finished with.
    backlog: usize,
    /// Whether the backlog is ignored, because the consumers need more items to go on.
    is_forced: bool,
}

/// The bytes that an item adds to a backlog. Unlike its weight, this includes bytes in a buffer.
#[inline]
pub(crate) fn backlog_size(item: &Item) -> usize {
    Item::OVERHEAD + item.data().len()
}

impl Throttle {
    /// The scheduler takes only a few calls of a function at a time, but thousands of fetches could
    /// start at once. So any other callee is expected to produce the largest item that cannot spill
    /// to disk.
    pub fn new(budget: usize, calls_a_function: bool) -> Self {
        Self {
            max_bytes: budget / BUDGET_DIVISOR,
            min_estimate: if calls_a_function { 0 } else { LARGE },
            in_flight: 0,
            asleep: BTreeMap::new(),
            only_sleeps: false,
            ended: 0,
            total: 0,
            largest: 0,
            backlog: 0,
            is_forced: false,
        }
    }

    /// The throttle of a loop over `system_Sleep`, which only its backlog limits.
    pub fn for_sleeps(budget: usize) -> Self {
        Self { only_sleeps: true, min_estimate: 0, ..Self::new(budget, false) }
    }

    #[inline]
    pub fn allows_iteration(&self) -> bool {
        let awake =
            if self.only_sleeps { 0 } else { self.in_flight.saturating_sub(self.asleep.len()) };
        let estimate = (self.total / self.ended.max(1)).max(self.min_estimate);
        let backlog = if self.is_forced { 0 } else { self.backlog };
        // Two results always fit, so that stages overlap and a `reduce` gets a pair.
        let limit = self.max_bytes.max(2 * self.largest.max(estimate));
        awake < INITIAL_ITERATIONS + GROWTH * self.ended
            && backlog.saturating_add(estimate.saturating_mul(awake + 1)) <= limit
    }

    #[inline]
    pub fn begin_iteration(&mut self) {
        self.in_flight += 1;
    }

    #[inline]
    pub fn end_iteration(&mut self, bytes: usize) {
        self.in_flight -= 1;
        self.ended += 1;
        self.total = self.total.saturating_add(bytes);
        self.largest = self.largest.max(bytes);
        self.backlog += bytes;
    }

    pub fn fall_asleep(&mut self, iteration: usize) {
        *self.asleep.entry(iteration).or_default() += 1;
    }

    pub fn wake(&mut self, iteration: usize) {
        match self.asleep.get_mut(&iteration) {
            Some(sleeps @ 2..) => *sleeps -= 1,
            _ => _ = self.asleep.remove(&iteration),
        }
    }

    /// Notes that a consumer has finished with `bytes`.
    #[inline]
    pub fn drain(&mut self, bytes: usize) {
        self.backlog -= bytes;
        self.is_forced = false;
    }

    /// Ignores the backlog until it next shrinks.
    pub fn force(&mut self) {
        self.is_forced = true;
    }
}
