//! What the scheduler keeps for one tenant: its work, its engines, and how much time it has had.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dandelion_memory_domains::Buffers;

use super::Ticket;
use super::admission::Account;
use super::core::Core;
use super::queue::{Queue, cost};
use super::{QUANTUM, Settings};

/// With a slice, how many calls of one tenant may be paused for each seat. Each holds its memory and an engine. Beyond
/// this only calls that are known to be short start, and beyond one more, none.
const PAUSED: usize = 4;

pub(crate) struct Tenant<T: Ticket> {
    pub queue: Queue<T>,
    /// Its cores that have no trip, the most recently used last.
    pub idle: Vec<Core<T>>,
    /// Those whose call has made way, the next to go on first.
    pub paused: VecDeque<Core<T>>,
    /// How many slots it has now.
    pub seated: u32,
    /// How many threads have taken some of its idle cores out, to give back memory.
    pub resting: u32,
    /// How many of its clients are about to look for a free seat themselves.
    pub promises: usize,
    /// Whether its dispatcher has been dropped.
    pub is_gone: bool,
    pub account: Arc<Account>,
    pub buffers: Arc<Buffers>,
    weight: u32,
    /// The time that it has had, divided by its weight.
    served: Duration,
    /// Whether a paused call has the next turn, rather than the queue.
    resumes_next: bool,
}

/// What a tenant does with a seat.
pub(crate) enum Turn {
    Resume,
    Start,
}

impl<T: Ticket> Tenant<T> {
    pub fn new(weight: u32, account: Arc<Account>, buffers: Arc<Buffers>) -> Self {
        let (queue, idle, paused) = Default::default();
        Self {
            queue,
            idle,
            paused,
            seated: 0,
            resting: 0,
            promises: 0,
            is_gone: false,
            account,
            buffers,
            weight: weight.max(1),
            served: Duration::ZERO,
            resumes_next: false,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || !self.paused.is_empty()
    }

    /// The lowest goes first. Seats that it has just taken count already, or it would take them all.
    pub fn rank(&self) -> Duration {
        self.served + QUANTUM * self.seated / self.weight
    }

    pub fn served(&self) -> Duration {
        self.served
    }

    /// Having wanted nothing earns it no time later.
    pub fn catch_up(&mut self, clock: Duration) {
        self.served = self.served.max(clock);
    }

    pub fn charge(&mut self, time: Duration) {
        self.served += time / self.weight;
        self.account.add_time(time);
    }

    /// New and paused calls take turns.
    pub fn next_turn(&self, settings: &Settings) -> Option<Turn> {
        let may_start = self.queue.first().is_some_and(|task| {
            let Some(slice) = settings.slice else {
                // As many as it would have under way if it were alone.
                return self.paused.len() + (self.seated as usize) < settings.slots;
            };
            let paused = self.paused.len() / settings.slots;
            paused < PAUSED || paused == PAUSED && cost(&task.chain) < slice
        });
        if !self.paused.is_empty() && (self.resumes_next || !may_start) {
            Some(Turn::Resume)
        } else {
            may_start.then_some(Turn::Start)
        }
    }

    pub fn took(&mut self, turn: &Turn) {
        self.resumes_next = matches!(turn, Turn::Start);
    }
}
