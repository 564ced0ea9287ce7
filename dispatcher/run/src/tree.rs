//! The calls of a `reduce`.
//!
//! Each level pairs neighbours from the left, and an odd one at the end moves up as it is. So the shape
//! follows from the count alone, and yet calls can be made before the count is known. Higher levels go
//! first, which leaves about one value waiting on each. The first level keeps a [`Pace`], since results
//! may be larger than the items, and would pile up while the next level's calls wait behind its own.

use std::collections::{BTreeMap, VecDeque};

use dandelion_data::Set;
use slab::Slab;
use smallvec::SmallVec;

use crate::feed::{Burden, Piece};
use crate::pace::Pace;
use crate::path::Path;

/// A level, from 0 for the items, and a position on it.
type Spot = (usize, usize);

pub(crate) struct Tree {
    /// The items that no call has taken: the rest of a whole set, or those that were fed.
    rest: Set,
    fed: VecDeque<Node>,
    /// How many items there have been, and whether those are all.
    count: usize,
    is_ended: bool,
    /// How many pairs of them calls have taken.
    paired: usize,
    /// Values whose neighbour is not ready.
    waiting: BTreeMap<Spot, Node>,
    /// Calls that are ready or under way. The index is the turn.
    calls: Slab<Pair>,
    ready: Vec<usize>,
    result: Option<Node>,
    /// That of all its nodes.
    weight: usize,
    pace: Pace,
}

#[derive(Default)]
struct Node {
    set: Set,
    burden: Burden,
}

struct Pair {
    /// Where its result goes.
    spot: Spot,
    nodes: [Node; 2],
}

impl Tree {
    /// One whose items are yet to come, in a run that may hold `room` bytes.
    pub fn new(room: usize) -> Self {
        let (rest, fed, count, is_ended, paired, waiting, calls, ready, result, weight) =
            Default::default();
        let pace = Pace::new(room, true);
        Self { rest, fed, count, is_ended, paired, waiting, calls, ready, result, weight, pace }
    }

    pub fn over(set: &Set, room: usize) -> Self {
        let mut tree = Self { rest: set.clone(), count: set.len(), ..Self::new(room) };
        tree.end();
        tree
    }

    pub fn weight(&self) -> usize {
        self.weight + self.fed.len() * size_of::<Node>()
    }

    /// Takes the next items.
    pub fn feed(&mut self, piece: &Piece<'_>, is_kept_whole: bool) {
        for item in piece.items() {
            let burden = Burden::of(&item, is_kept_whole);
            self.weight += burden.weight;
            self.fed.push_back(Node { set: item.into(), burden });
        }
        self.count += piece.set.len();
    }

    /// Learns that there are no more items, and so which values have no neighbour.
    pub fn end(&mut self) {
        self.is_ended = true;
        if self.count == 0 {
            self.result = Some(Node::default());
            return;
        }
        if self.count % 2 == 1 {
            let rest = self.rest.slice(self.rest.len().saturating_sub(1)..self.rest.len());
            let last = self.fed.pop_back().unwrap_or(Node { set: rest, ..Node::default() });
            self.settle((0, self.count - 1), last);
        }
        for (spot, node) in std::mem::take(&mut self.waiting) {
            self.settle(spot, node);
        }
    }

    pub fn has_call(&self) -> bool {
        !self.ready.is_empty() || self.rest.len() + self.fed.len() >= 2 && self.pace.allows_a_turn()
    }

    pub fn issue(&mut self) -> usize {
        self.pace.begin_turn();
        self.ready.pop().unwrap_or_else(|| {
            let nodes = [self.next_item(), self.next_item()];
            self.paired += 1;
            self.calls.insert(Pair { spot: (1, self.paired - 1), nodes })
        })
    }

    pub fn parts(&self, turn: usize) -> SmallVec<[Set; 2]> {
        self.calls[turn].nodes.iter().map(|node| node.set.clone()).collect()
    }

    pub fn mark(&self, turn: usize) -> Path {
        let (level, position) = self.calls[turn].spot;
        Path::default().and(level).and(position)
    }

    /// Takes the result of a call. Gives its items' part of the feeder's backlog.
    pub fn record(&mut self, turn: usize, set: Set) -> usize {
        let Pair { spot, nodes: [left, right] } = self.calls.remove(turn);
        let burden = Burden { weight: set.weight(), bulk: 0 };
        // No backlog stays, as the result's own call goes first.
        self.pace.end_turn(burden.weight);
        self.pace.drain(burden.weight);
        self.weight = self.weight + burden.weight - left.burden.weight - right.burden.weight;
        self.settle(spot, Node { set, burden });
        left.burden.bulk + right.burden.bulk
    }

    pub fn is_done(&self) -> bool {
        self.result.is_some()
    }

    pub fn into_result(self) -> Set {
        self.result.unwrap_or_default().set
    }

    fn next_item(&mut self) -> Node {
        self.fed.pop_front().unwrap_or_else(|| {
            let set = self.rest.slice(0..1);
            self.rest = self.rest.slice(1..self.rest.len());
            Node { set, ..Node::default() }
        })
    }

    /// Puts a value in its spot, or as far above that as it has no neighbour.
    fn settle(&mut self, (mut level, mut position): Spot, node: Node) {
        while self.is_ended && position ^ 1 >= self.count.div_ceil(1 << level) {
            if position == 0 {
                self.result = Some(node);
                return;
            }
            (level, position) = (level + 1, position / 2);
        }
        match self.waiting.remove(&(level, position ^ 1)) {
            Some(other) => {
                let nodes = if position % 2 == 0 { [node, other] } else { [other, node] };
                self.ready.push(self.calls.insert(Pair { spot: (level + 1, position / 2), nodes }));
            }
            None => _ = self.waiting.insert((level, position), node),
        }
    }
}
