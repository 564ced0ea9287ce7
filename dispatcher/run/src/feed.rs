//! The items that a loop gets from another that is still under way.
//!
//! They *arrive* as they are made, and each is a turn, numbered in that order. They are *placed* later,
//! once all that comes before them in their set has been.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;

use dandelion_data::{Item, Set};

use crate::pace::bulk;
use crate::path::Path;

/// What one turn of a loop gave for one result.
pub(crate) struct Piece<'a> {
    pub set: &'a Set,
    /// The item that its unnamed ones are named after.
    pub origin: Option<&'a Item>,
}

/// What a follower answers for while it has an item. It is nothing if the whole set is kept anyway.
#[derive(Clone, Copy, Default)]
pub(crate) struct Burden {
    pub weight: usize,
    pub bulk: usize,
}

#[derive(Default)]
pub(crate) struct Feed {
    /// The items of the turns from `first` on. One that is needed no more keeps only its name and key.
    items: VecDeque<(Item, Burden, Path)>,
    first: usize,
    /// The turns that are placed and not yet joined, in the order of their items.
    order: VecDeque<Range<usize>>,
    pub is_ended: bool,
    /// The sum of the burdens' weights.
    weight: usize,
}

impl Piece<'_> {
    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.set.iter().map(|item| named_after(item.clone(), self.origin))
    }
}

pub(crate) fn named_after(item: Item, origin: Option<&Item>) -> Item {
    origin.into_iter().fold(item, Item::inheriting)
}

impl Burden {
    pub fn of(item: &Item, is_kept_whole: bool) -> Self {
        if is_kept_whole {
            Self::default()
        } else {
            Self { weight: item.weight(), bulk: bulk(item) }
        }
    }
}

impl Feed {
    pub fn weight(&self) -> usize {
        self.weight + self.items.len() * size_of::<(Item, Burden, Path)>()
    }

    /// How many items have arrived.
    pub fn count(&self) -> usize {
        self.first + self.items.len()
    }

    /// Takes new items, from the feeder's turn with this `mark`, and gives their turns.
    pub fn arrive(&mut self, piece: &Piece<'_>, mark: Path, is_kept_whole: bool) -> Range<usize> {
        let start = self.count();
        for (index, item) in piece.items().enumerate() {
            let burden = Burden::of(&item, is_kept_whole);
            self.weight += burden.weight;
            self.items.push_back((item, burden, mark.and(index)));
        }
        start..self.count()
    }

    /// Learns that the items of `turns` come next.
    pub fn place(&mut self, turns: Range<usize>) {
        match self.order.back_mut() {
            Some(last) if last.end == turns.start => last.end = turns.end,
            _ => self.order.push_back(turns),
        }
    }

    pub fn item(&self, turn: usize) -> &Item {
        &self.items[turn - self.first].0
    }

    pub fn mark(&self, turn: usize) -> Path {
        self.items[turn - self.first].2
    }

    /// Lets go of the bytes of a turn's item, and gives what they weighed.
    pub fn free(&mut self, turn: usize) -> usize {
        let (item, burden, _) = &mut self.items[turn - self.first];
        *item = item.holding(Item::default());
        self.weight -= burden.weight;
        take(&mut burden.weight)
    }

    /// Ends a turn, and gives its part of the backlog.
    pub fn end_turn(&mut self, turn: usize) -> usize {
        self.free(turn);
        self.items[turn - self.first].1.bulk
    }

    /// The turn whose results come next, if that is known.
    pub fn next_in_order(&self) -> Option<usize> {
        self.order.front().map(|turns| turns.start)
    }

    /// Goes on from that turn to the one after it.
    pub fn pass(&mut self) {
        self.order.pop_front_if(|turns| {
            turns.start += 1;
            turns.start == turns.end
        });
    }

    /// Forgets the earliest turn.
    pub fn forget(&mut self) {
        self.items.pop_front();
        self.first += 1;
    }

    /// How many turns that have not been joined come before `turn`, if it is placed.
    pub fn rank(&self, turn: usize) -> Option<usize> {
        self.order.iter().cloned().flatten().position(|other| other == turn)
    }
}
