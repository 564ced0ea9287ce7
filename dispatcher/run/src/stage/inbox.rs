//! The items that a producer has streamed to a consuming loop.
//!
//! Items arrive in the order in which the producer's calls finish, and each becomes an iteration
//! that can start at once. Their order in the set is known only later, when the producer has
//! emitted everything before them.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;

use dandelion_data::{Item, Set};

use super::throttle::backlog_size;
use crate::ids::CallId;

/// One output of one iteration of a producer.
pub(crate) struct Chunk<'a> {
    pub set: &'a Set,
    /// The item that its unnamed items are named after.
    pub origin: Option<&'a Item>,
}

/// What a consumer accounts for while it holds an item. It is zero if the whole set is kept anyway.
#[derive(Clone, Copy, Default)]
pub(crate) struct ItemCost {
    /// Its charge against the run's budget.
    pub weight: usize,
    /// Its share of the producer's backlog.
    pub backlog: usize,
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// The item, cost and local id of each iteration from `first` on. A freed item keeps only its
    /// name and key.
    items: VecDeque<(Item, ItemCost, CallId)>,
    first: usize,
    /// The iterations whose order is known and that have not been emitted, in that order.
    order: VecDeque<Range<usize>>,
    /// Whether the producer has finished.
    pub is_ended: bool,
    /// The sum of the items' weights.
    weight: usize,
}

impl Chunk<'_> {
    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.set.iter().map(|item| named_after(item.clone(), self.origin))
    }
}

pub(crate) fn named_after(item: Item, origin: Option<&Item>) -> Item {
    origin.into_iter().fold(item, Item::inheriting)
}

impl ItemCost {
    pub fn of(item: &Item, is_kept_whole: bool) -> Self {
        if is_kept_whole {
            Self::default()
        } else {
            Self { weight: item.weight(), backlog: backlog_size(item) }
        }
    }
}

impl Inbox {
    #[inline]
    pub fn weight(&self) -> usize {
        self.weight + self.items.len() * size_of::<(Item, ItemCost, CallId)>()
    }

    /// How many items have arrived.
    #[inline]
    pub fn count(&self) -> usize {
        self.first + self.items.len()
    }

    /// Adds the items of the producer's iteration `local_id`, and returns the iterations that they
    /// become.
    pub fn push(
        &mut self,
        chunk: &Chunk<'_>,
        local_id: CallId,
        is_kept_whole: bool,
    ) -> Range<usize> {
        let start = self.count();
        for (index, item) in chunk.items().enumerate() {
            let cost = ItemCost::of(&item, is_kept_whole);
            self.weight += cost.weight;
            self.items.push_back((item, cost, local_id.child(index)));
        }
        start..self.count()
    }

    /// Notes that the items of `iterations` come next in the set.
    pub fn extend_order(&mut self, iterations: Range<usize>) {
        match self.order.back_mut() {
            Some(last) if last.end == iterations.start => last.end = iterations.end,
            _ => self.order.push_back(iterations),
        }
    }

    pub fn item(&self, iteration: usize) -> &Item {
        &self.items[iteration - self.first].0
    }

    pub fn local_id(&self, iteration: usize) -> CallId {
        self.items[iteration - self.first].2
    }

    /// Drops the bytes of an iteration's item, and returns their weight.
    pub fn free(&mut self, iteration: usize) -> usize {
        let (item, cost, _) = &mut self.items[iteration - self.first];
        *item = item.holding(Item::default());
        self.weight -= cost.weight;
        take(&mut cost.weight)
    }

    /// Frees an iteration's item, and returns its share of the producer's backlog.
    pub fn end_iteration(&mut self, iteration: usize) -> usize {
        self.free(iteration);
        self.items[iteration - self.first].1.backlog
    }

    /// The iteration whose results come next, if that is known.
    pub fn next_in_order(&self) -> Option<usize> {
        self.order.front().map(|iterations| iterations.start)
    }

    /// Moves past the iteration that [`Self::next_in_order`] returned.
    pub fn advance_order(&mut self) {
        self.order.pop_front_if(|iterations| {
            iterations.start += 1;
            iterations.start == iterations.end
        });
    }

    /// Removes the iteration that arrived first.
    pub fn pop_oldest(&mut self) {
        self.items.pop_front();
        self.first += 1;
    }

    /// How many iterations must be emitted before this one, if its order is known.
    pub fn rank(&self, iteration: usize) -> Option<usize> {
        self.order.iter().cloned().flatten().position(|other| other == iteration)
    }
}
