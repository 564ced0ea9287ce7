//! The turns of a loop: what each call gets, and how their results are put together.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::ops::Range;

use dandelion_data::{Item, Outputs, Set};
use dandelion_dsl::graph::{Axis, Step};
use smallvec::{SmallVec, smallvec};

use crate::callee::Bindings;
use crate::dimension;
use crate::dimension::Dimension;
use crate::feed::{Feed, Piece, named_after};
use crate::path::Path;

/// A loop that is under way. Its calls are made one by one, as there is room for them.
pub(crate) struct Turns {
    source: Source,
    /// How many have been handed out.
    issued: usize,
    /// How many have been added to `results`, which is in order.
    joined: usize,
    /// The turns from `first` on, as far as the last that has ended.
    early: VecDeque<Turn>,
    first: usize,
    results: Vec<Vec<Item>>,
    /// Whether it follows the rules of [`Sharding`](dandelion_dsl::graph::Sharding).
    is_sharded: bool,
    /// The weight of its groups, and of the results so far.
    weight: usize,
}

enum Source {
    /// Whole sets, and how many turns they make, or `usize::MAX` if more than that.
    Sets(SmallVec<[Dimension; 1]>, usize),
    Feed(Feed),
}

enum Turn {
    UnderWay,
    Ended(Outputs, Onward),
    Joined,
}

/// For each output that other loops follow, the turns that its items are there.
pub(crate) type Onward = SmallVec<[Range<usize>; 1]>;

impl Turns {
    pub fn new<'a>(
        step: &Step,
        bindings: Option<&Bindings>,
        max_shards: usize,
        value: impl Fn(usize) -> &'a Set,
    ) -> Self {
        let dimensions: SmallVec<[Dimension; 1]> = match &step.sharding {
            None => step.axes.iter().map(|axis| Dimension::new(axis, &value)).collect(),
            Some(sharding) => dimension::shards(step, sharding, bindings, max_shards, &value),
        };
        let count = dimensions
            .iter()
            .fold(1, |count: usize, dimension| count.saturating_mul(dimension.len()));
        Self::over(Source::Sets(dimensions, count), step, Self::weight_of_groups(step, value))
    }

    /// A loop whose items are yet to arrive.
    pub fn fed(step: &Step) -> Self {
        Self::over(Source::Feed(Feed::default()), step, 0)
    }

    fn over(source: Source, step: &Step, weight: usize) -> Self {
        Self {
            source,
            issued: 0,
            joined: 0,
            early: VecDeque::new(),
            first: 0,
            results: vec![Vec::new(); step.results.len()],
            is_sharded: step.sharding.is_some(),
            weight,
        }
    }

    /// Groups are made of copies of the items, which share only their bytes, and of a set for each side.
    pub fn weight_of_groups<'a>(step: &Step, value: impl Fn(usize) -> &'a Set) -> usize {
        let weight = |axis: &Axis| {
            let items: usize = axis.variables().map(|variable| value(variable).len()).sum();
            items.saturating_mul(Item::OVERHEAD + axis.variables().count() * size_of::<Set>())
        };
        let grouped = step.axes.iter().filter(|axis| matches!(axis, Axis::Groups { .. }));
        grouped.map(weight).fold(0, usize::saturating_add)
    }

    pub fn weight(&self) -> usize {
        self.weight + self.early.len() * size_of::<Turn>() + self.feed().map_or(0, Feed::weight)
    }

    fn feed(&self) -> Option<&Feed> {
        if let Source::Feed(feed) = &self.source { Some(feed) } else { None }
    }

    pub fn feed_mut(&mut self) -> Option<&mut Feed> {
        if let Source::Feed(feed) = &mut self.source { Some(feed) } else { None }
    }

    /// How many turns it knows of.
    pub fn count(&self) -> usize {
        match &self.source {
            Source::Sets(_, count) => *count,
            Source::Feed(feed) => feed.count(),
        }
    }

    /// How many there are in all, once that is known.
    pub fn total(&self) -> Option<usize> {
        self.feed().is_none_or(|feed| feed.is_ended).then(|| self.count())
    }

    /// How many come before one that is under way, once that is known.
    pub fn position(&self, turn: usize) -> Option<usize> {
        self.feed().map_or(Some(turn), |feed| Some(self.joined + feed.rank(turn)?))
    }

    pub fn has_call(&self) -> bool {
        self.issued < self.count()
    }

    pub fn issue(&mut self) -> usize {
        self.issued += 1;
        self.issued - 1
    }

    /// The value of each loop variable in a turn.
    pub fn parts(&self, turn: usize) -> SmallVec<[Set; 2]> {
        let (dimensions, mut stride) = match &self.source {
            Source::Sets(dimensions, count) => (dimensions, *count),
            Source::Feed(feed) => return smallvec![feed.item(turn).clone().into()],
        };
        let mut parts = SmallVec::new();
        for dimension in dimensions {
            stride /= dimension.len();
            dimension.add_parts(turn / stride % dimension.len(), &mut parts);
        }
        parts
    }

    pub fn mark(&self, turn: usize) -> Path {
        self.feed().map_or_else(|| Path::default().and(turn), |feed| feed.mark(turn))
    }

    /// The item that a turn's unnamed results are named after.
    pub fn origin(&self, turn: usize) -> Option<&Item> {
        match &self.source {
            Source::Sets(dimensions, count) => {
                let first = dimensions.first()?;
                first.first_item(turn / (count / first.len()))
            }
            Source::Feed(feed) => Some(feed.item(turn)),
        }
    }

    /// Keeps a turn's outputs until those before it have come. Gives its part of the feeder's backlog.
    pub fn record(&mut self, turn: usize, outputs: Outputs, onward: Onward) -> usize {
        self.weight += outputs.iter().map(Set::weight).sum::<usize>();
        let offset = turn - self.first;
        if self.early.len() <= offset {
            self.early.resize_with(offset + 1, || Turn::UnderWay);
        }
        self.early[offset] = Turn::Ended(outputs, onward);
        self.feed_mut().map_or(0, |feed| feed.end_turn(turn))
    }

    /// Goes through the outputs that are next in order. `place` gets each with its number and its onward
    /// turns, and says whether it is to be kept for the whole result.
    pub fn join(&mut self, mut place: impl FnMut(usize, &Piece<'_>, Range<usize>) -> bool) {
        let mut results = take(&mut self.results);
        while let Some(turn) = self.feed().map_or(Some(self.first), Feed::next_in_order)
            && let Some(slot @ Turn::Ended(..)) = self.early.get_mut(turn - self.first)
            && let Turn::Ended(mut outputs, onward) = replace(slot, Turn::Joined)
        {
            let (origin, mut freed) = (self.origin(turn).filter(|_| !self.is_sharded), 0);
            for (output, (items, set)) in results.iter_mut().zip(&mut outputs).enumerate() {
                let onward = onward.get(output).cloned().unwrap_or_default();
                if place(output, &Piece { set, origin }, onward) {
                    items.extend(set.drain().map(|item| named_after(item, origin)));
                } else {
                    freed += set.weight();
                }
            }
            self.weight -= freed;
            self.joined += 1;
            self.feed_mut().into_iter().for_each(Feed::pass);
            while self.early.pop_front_if(|turn| matches!(turn, Turn::Joined)).is_some() {
                self.first += 1;
                self.feed_mut().into_iter().for_each(Feed::forget);
            }
        }
        self.results = results;
    }

    pub fn is_done(&self) -> bool {
        self.total() == Some(self.joined)
    }

    pub fn into_outputs(mut self) -> Outputs {
        if self.is_sharded {
            self.results.iter_mut().for_each(|items| items.sort_by_key(Item::key));
        }
        self.results.into_iter().map(Set::from).collect()
    }
}
