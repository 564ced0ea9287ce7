//! How far a loop may run ahead of the stages that it feeds, or a `reduce` of its higher levels.

use std::collections::BTreeMap;

use dandelion_data::{Item, LARGE};

/// The part of the data budget that one loop may have on its way to them.
pub(crate) const PART: usize = 4;

/// How many turns may be under way before any has shown how much it gives, and how many more for each
/// that has.
const FIRST_TURNS: usize = 64;
const GROWTH: usize = 16;

pub(crate) struct Pace {
    allowance: usize,
    /// What a turn is expected to give, however little the earlier ones gave.
    least: usize,
    under_way: usize,
    /// Those of them that do not count, each with its number of sleeps.
    asleep: BTreeMap<usize, usize>,
    /// Whether each turn is just a sleep, so that none counts.
    only_sleeps: bool,
    /// How many turns have ended, the bytes that they gave, and the most that one did.
    ended: usize,
    total: usize,
    largest: usize,
    /// The bytes that the followers have not finished with.
    backlog: usize,
    /// Whether they cannot go on until it has given more.
    is_forced: bool,
}

/// What an item adds to a backlog. Unlike its weight, it includes the bytes in a buffer.
pub(crate) fn bulk(item: &Item) -> usize {
    Item::OVERHEAD + item.data().len()
}

impl Pace {
    /// The scheduler takes few calls of a function at a time, but thousands of fetches could start at
    /// once. Each of those is given room for the largest item that cannot spill to disk.
    pub fn new(room: usize, calls_a_function: bool) -> Self {
        Self {
            allowance: room / PART,
            least: if calls_a_function { 0 } else { LARGE },
            under_way: 0,
            asleep: BTreeMap::new(),
            only_sleeps: false,
            ended: 0,
            total: 0,
            largest: 0,
            backlog: 0,
            is_forced: false,
        }
    }

    /// That of a loop over `system_Sleep`, which only its backlog holds back.
    pub fn of_sleeps(room: usize) -> Self {
        Self { only_sleeps: true, least: 0, ..Self::new(room, false) }
    }

    pub fn allows_a_turn(&self) -> bool {
        let awake =
            if self.only_sleeps { 0 } else { self.under_way.saturating_sub(self.asleep.len()) };
        let each = (self.total / self.ended.max(1)).max(self.least);
        let backlog = if self.is_forced { 0 } else { self.backlog };
        // Always two, so that stages overlap and a `reduce` gets a pair.
        let limit = self.allowance.max(2 * self.largest.max(each));
        awake < FIRST_TURNS + GROWTH * self.ended
            && backlog.saturating_add(each.saturating_mul(awake + 1)) <= limit
    }

    pub fn begin_turn(&mut self) {
        self.under_way += 1;
    }

    pub fn end_turn(&mut self, bytes: usize) {
        self.under_way -= 1;
        self.ended += 1;
        self.total = self.total.saturating_add(bytes);
        self.largest = self.largest.max(bytes);
        self.backlog += bytes;
    }

    pub fn fall_asleep(&mut self, turn: usize) {
        *self.asleep.entry(turn).or_default() += 1;
    }

    pub fn wake(&mut self, turn: usize) {
        match self.asleep.get_mut(&turn) {
            Some(sleeps @ 2..) => *sleeps -= 1,
            _ => _ = self.asleep.remove(&turn),
        }
    }

    /// A follower has finished with `bytes`.
    pub fn drain(&mut self, bytes: usize) {
        self.backlog -= bytes;
        self.is_forced = false;
    }

    /// Overlooks the backlog until that next shrinks.
    pub fn force(&mut self) {
        self.is_forced = true;
    }
}
