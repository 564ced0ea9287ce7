//! The iterations of a `for each`: the arguments of each, and a reorder buffer that puts their
//! results back in order.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::ops::Range;

use dandelion_data::{Item, Outputs, Set};
use dandelion_dsl::graph::{Axis, Step};
use smallvec::{SmallVec, smallvec};

use super::dimension::{Dimension, shards};
use super::inbox::{Chunk, Inbox, named_after};
use crate::callee::Bindings;
use crate::ids::CallId;

/// A running loop. Its calls are created lazily, one at a time.
pub(crate) struct Loop {
    source: Source,
    /// How many iterations have been issued.
    issued: usize,
    /// How many iterations have left the reorder buffer.
    emitted: usize,
    /// The iterations from `first` up to the latest that has ended.
    reorder_buffer: VecDeque<Iteration>,
    first: usize,
    /// For each output, the items that have been emitted and kept.
    results: Vec<Vec<Item>>,
    /// Whether it follows the rules of [`Sharding`](dandelion_dsl::graph::Sharding).
    is_sharded: bool,
    /// The weight of its groups, and of the results so far.
    weight: usize,
}

enum Source {
    /// Whole sets, and the number of iterations over them, which saturates at `usize::MAX`.
    Sets(SmallVec<[Dimension; 1]>, usize),
    /// Items that a producer streams.
    Inbox(Inbox),
}

enum Iteration {
    InFlight,
    Ended(Outputs, Forwarded),
    Emitted,
}

/// For each output of an iteration, the iterations that its items became in the consuming loops.
pub(crate) type Forwarded = SmallVec<[Range<usize>; 1]>;

impl Loop {
    pub fn new<'a>(
        step: &Step,
        bindings: Option<&Bindings>,
        max_shards: usize,
        value: impl Fn(usize) -> &'a Set,
    ) -> Self {
        let dimensions: SmallVec<[Dimension; 1]> = match &step.sharding {
            None => step.axes.iter().map(|axis| Dimension::new(axis, &value)).collect(),
            Some(sharding) => shards(step, sharding, bindings, max_shards, &value),
        };
        let count = dimensions
            .iter()
            .fold(1, |count: usize, dimension| count.saturating_mul(dimension.len()));
        Self::over(Source::Sets(dimensions, count), step, Self::weight_of_groups(step, value))
    }

    /// A loop whose items will be streamed to it.
    pub fn consumer(step: &Step) -> Self {
        Self::over(Source::Inbox(Inbox::default()), step, 0)
    }

    fn over(source: Source, step: &Step, weight: usize) -> Self {
        Self {
            source,
            issued: 0,
            emitted: 0,
            reorder_buffer: VecDeque::new(),
            first: 0,
            results: vec![Vec::new(); step.results.len()],
            is_sharded: step.sharding.is_some(),
            weight,
        }
    }

    /// The weight of a step's groups. They copy each item apart from its bytes, and have a set for
    /// each side of a join.
    pub fn weight_of_groups<'a>(step: &Step, value: impl Fn(usize) -> &'a Set) -> usize {
        let weight = |axis: &Axis| {
            let items: usize = axis.variables().map(|variable| value(variable).len()).sum();
            items.saturating_mul(Item::OVERHEAD + axis.variables().count() * size_of::<Set>())
        };
        let grouped = step.axes.iter().filter(|axis| matches!(axis, Axis::Groups { .. }));
        grouped.map(weight).fold(0, usize::saturating_add)
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight
            + self.reorder_buffer.len() * size_of::<Iteration>()
            + self.inbox().map_or(0, Inbox::weight)
    }

    #[inline]
    fn inbox(&self) -> Option<&Inbox> {
        if let Source::Inbox(inbox) = &self.source { Some(inbox) } else { None }
    }

    #[inline]
    pub fn inbox_mut(&mut self) -> Option<&mut Inbox> {
        if let Source::Inbox(inbox) = &mut self.source { Some(inbox) } else { None }
    }

    /// How many iterations are known so far.
    #[inline]
    pub fn count(&self) -> usize {
        match &self.source {
            Source::Sets(_, count) => *count,
            Source::Inbox(inbox) => inbox.count(),
        }
    }

    /// The final number of iterations, once that is known.
    #[inline]
    pub fn total(&self) -> Option<usize> {
        self.inbox().is_none_or(|inbox| inbox.is_ended).then(|| self.count())
    }

    /// The position of an unfinished iteration in the order of results, once that is known.
    pub fn position(&self, iteration: usize) -> Option<usize> {
        self.inbox().map_or(Some(iteration), |inbox| Some(self.emitted + inbox.rank(iteration)?))
    }

    #[inline]
    pub fn has_call(&self) -> bool {
        self.issued < self.count()
    }

    #[inline]
    pub fn issue(&mut self) -> usize {
        self.issued += 1;
        self.issued - 1
    }

    /// The value of each loop variable in an iteration.
    pub fn parts(&self, iteration: usize) -> SmallVec<[Set; 2]> {
        let (dimensions, mut stride) = match &self.source {
            Source::Sets(dimensions, count) => (dimensions, *count),
            Source::Inbox(inbox) => return smallvec![inbox.item(iteration).clone().into()],
        };
        let mut parts = SmallVec::new();
        for dimension in dimensions {
            stride /= dimension.len();
            dimension.add_parts(iteration / stride % dimension.len(), &mut parts);
        }
        parts
    }

    #[inline]
    pub fn local_id(&self, iteration: usize) -> CallId {
        self.inbox()
            .map_or_else(|| CallId::default().child(iteration), |inbox| inbox.local_id(iteration))
    }

    /// The item that an iteration's unnamed results are named after.
    pub fn origin(&self, iteration: usize) -> Option<&Item> {
        match &self.source {
            Source::Sets(dimensions, count) => {
                let first = dimensions.first()?;
                first.first_item(iteration / (count / first.len()))
            }
            Source::Inbox(inbox) => Some(inbox.item(iteration)),
        }
    }

    /// Puts an iteration's outputs in the reorder buffer. Returns the bytes by which the producer's
    /// backlog shrinks.
    pub fn record(&mut self, iteration: usize, outputs: Outputs, forwarded: Forwarded) -> usize {
        self.weight += outputs.iter().map(Set::weight).sum::<usize>();
        let offset = iteration - self.first;
        if self.reorder_buffer.len() <= offset {
            self.reorder_buffer.resize_with(offset + 1, || Iteration::InFlight);
        }
        self.reorder_buffer[offset] = Iteration::Ended(outputs, forwarded);
        self.inbox_mut().map_or(0, |inbox| inbox.end_iteration(iteration))
    }

    /// Takes the outputs that are next in order out of the reorder buffer. `emit` receives each
    /// with its index and its forwarded iterations, and returns whether to keep it for the whole
    /// result.
    pub fn emit_in_order(&mut self, mut emit: impl FnMut(usize, &Chunk<'_>, Range<usize>) -> bool) {
        let mut results = take(&mut self.results);
        while let Some(iteration) = self.inbox().map_or(Some(self.first), Inbox::next_in_order)
            && let Some(slot @ Iteration::Ended(..)) =
                self.reorder_buffer.get_mut(iteration - self.first)
            && let Iteration::Ended(mut outputs, forwarded) = replace(slot, Iteration::Emitted)
        {
            let (origin, mut freed) = (self.origin(iteration).filter(|_| !self.is_sharded), 0);
            for (output, (items, set)) in results.iter_mut().zip(&mut outputs).enumerate() {
                let forwarded = forwarded.get(output).cloned().unwrap_or_default();
                if emit(output, &Chunk { set, origin }, forwarded) {
                    items.extend(set.drain().map(|item| named_after(item, origin)));
                } else {
                    freed += set.weight();
                }
            }
            self.weight -= freed;
            self.emitted += 1;
            self.inbox_mut().into_iter().for_each(Inbox::advance_order);
            while self
                .reorder_buffer
                .pop_front_if(|iteration| matches!(iteration, Iteration::Emitted))
                .is_some()
            {
                self.first += 1;
                self.inbox_mut().into_iter().for_each(Inbox::pop_oldest);
            }
        }
        self.results = results;
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.total() == Some(self.emitted)
    }

    pub fn into_outputs(mut self) -> Outputs {
        if self.is_sharded {
            self.results.iter_mut().for_each(|items| items.sort_by_key(Item::key));
        }
        self.results.into_iter().map(Set::from).collect()
    }
}
