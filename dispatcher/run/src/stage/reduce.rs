//! A `reduce`, as a binary reduction tree that is built while items stream in.
//!
//! Each level pairs neighbours from the left, and an odd node at the end moves up unchanged. So the
//! tree's shape depends only on the number of items, and yet calls can start before that number is
//! known.
//!
//! Higher levels go first, which leaves about one node waiting on each level. The first level has a
//! [`Throttle`], because results may be larger than the items, and would pile up while the next
//! level's calls were queued behind its own.

use std::collections::{BTreeMap, VecDeque};

use dandelion_data::Set;
use slab::Slab;
use smallvec::SmallVec;

use super::inbox::{Chunk, ItemCost};
use super::throttle::Throttle;
use crate::ids::CallId;

/// A level, which is 0 for the items, and a position on that level.
type NodeId = (usize, usize);

pub(crate) struct ReduceTree {
    /// The items of a whole set that no call has taken yet.
    rest: Set,
    /// The streamed items that no call has taken yet.
    streamed: VecDeque<Node>,
    /// How many items there have been.
    count: usize,
    /// Whether `count` is final.
    is_ended: bool,
    /// How many pairs of items have been issued.
    paired: usize,
    /// The nodes whose sibling is not ready.
    waiting: BTreeMap<NodeId, Node>,
    /// The calls that are ready or in flight, by iteration.
    calls: Slab<Pair>,
    ready: Vec<usize>,
    result: Option<Node>,
    /// The weight of all its nodes.
    weight: usize,
    throttle: Throttle,
}

#[derive(Default)]
struct Node {
    set: Set,
    cost: ItemCost,
}

struct Pair {
    /// The node that its result becomes.
    id: NodeId,
    nodes: [Node; 2],
}

impl ReduceTree {
    /// A tree whose items will be streamed to it, in a run that may hold `budget` bytes.
    pub fn new(budget: usize) -> Self {
        let (rest, streamed, count, is_ended, paired, waiting, calls, ready, result, weight) =
            Default::default();
        let throttle = Throttle::new(budget, true);
        Self {
            rest,
            streamed,
            count,
            is_ended,
            paired,
            waiting,
            calls,
            ready,
            result,
            weight,
            throttle,
        }
    }

    /// A tree over a whole set.
    pub fn over(set: &Set, budget: usize) -> Self {
        let mut tree = Self { rest: set.clone(), count: set.len(), ..Self::new(budget) };
        tree.end();
        tree
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight + self.streamed.len() * size_of::<Node>()
    }

    /// Adds the next items, in order.
    pub fn push(&mut self, chunk: &Chunk<'_>, is_kept_whole: bool) {
        for item in chunk.items() {
            let cost = ItemCost::of(&item, is_kept_whole);
            self.weight += cost.weight;
            self.streamed.push_back(Node { set: item.into(), cost });
        }
        self.count += chunk.set.len();
    }

    /// Notes that there are no more items, and moves up the nodes that will have no sibling.
    pub fn end(&mut self) {
        self.is_ended = true;
        if self.count == 0 {
            self.result = Some(Node::default());
            return;
        }
        if self.count % 2 == 1 {
            let rest = self.rest.slice(self.rest.len().saturating_sub(1)..self.rest.len());
            let last = self.streamed.pop_back().unwrap_or(Node { set: rest, ..Node::default() });
            self.insert((0, self.count - 1), last);
        }
        for (id, node) in std::mem::take(&mut self.waiting) {
            self.insert(id, node);
        }
    }

    #[inline]
    pub fn has_call(&self) -> bool {
        !self.ready.is_empty()
            || self.rest.len() + self.streamed.len() >= 2 && self.throttle.allows_iteration()
    }

    pub fn issue(&mut self) -> usize {
        self.throttle.begin_iteration();
        self.ready.pop().unwrap_or_else(|| {
            let nodes = [self.next_item(), self.next_item()];
            self.paired += 1;
            self.calls.insert(Pair { id: (1, self.paired - 1), nodes })
        })
    }

    pub fn parts(&self, iteration: usize) -> SmallVec<[Set; 2]> {
        self.calls[iteration].nodes.iter().map(|node| node.set.clone()).collect()
    }

    pub fn local_id(&self, iteration: usize) -> CallId {
        let (level, position) = self.calls[iteration].id;
        CallId::default().child(level).child(position)
    }

    /// Takes the result of a call. Returns the bytes by which the producer's backlog shrinks.
    pub fn record(&mut self, iteration: usize, set: Set) -> usize {
        let Pair { id, nodes: [left, right] } = self.calls.remove(iteration);
        let cost = ItemCost { weight: set.weight(), backlog: 0 };
        // The result leaves no backlog, since the call that consumes it goes first.
        self.throttle.end_iteration(cost.weight);
        self.throttle.drain(cost.weight);
        self.weight = self.weight + cost.weight - left.cost.weight - right.cost.weight;
        self.insert(id, Node { set, cost });
        left.cost.backlog + right.cost.backlog
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.result.is_some()
    }

    pub fn into_result(self) -> Set {
        self.result.unwrap_or_default().set
    }

    fn next_item(&mut self) -> Node {
        self.streamed.pop_front().unwrap_or_else(|| {
            let set = self.rest.slice(0..1);
            self.rest = self.rest.slice(1..self.rest.len());
            Node { set, ..Node::default() }
        })
    }

    /// Inserts a node, moving it up for as long as it has no sibling. If its sibling is waiting,
    /// their call becomes ready.
    fn insert(&mut self, (mut level, mut position): NodeId, node: Node) {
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
                self.ready.push(self.calls.insert(Pair { id: (level + 1, position / 2), nodes }));
            }
            None => _ = self.waiting.insert((level, position), node),
        }
    }
}
