//! The turns of a loop: what each call gets, and how their results are put together.

use std::collections::VecDeque;

use dandelion_compute_drivers::Outputs;
use dandelion_data::{Item, Set};
use dandelion_dsl::graph::{Axis, GroupBy, Join, Step};
use smallvec::SmallVec;

/// A loop that is under way. Its calls are made one by one, as there is room for them.
pub(super) struct Turns {
    dimensions: SmallVec<[Dimension; 1]>,
    /// How many turns there are, or `usize::MAX` if more than that.
    pub count: usize,
    /// How many have been handed out.
    pub issued: usize,
    /// How many have been added to `results`, which is in order.
    joined: usize,
    /// The outputs of the turns from `joined` on.
    early: VecDeque<Option<Outputs>>,
    results: Vec<Vec<Item>>,
    /// The weight of its groups, and of the results so far.
    pub weight: usize,
}

enum Dimension {
    Items(Set),
    /// A row for each group, of a set for each side.
    Groups {
        sides: usize,
        rows: Vec<Set>,
    },
}

impl Turns {
    pub fn new<'a>(step: &Step, value: impl Fn(usize) -> &'a Set) -> Self {
        let dimensions: SmallVec<[Dimension; 1]> = step
            .axes
            .iter()
            .map(|axis| match axis {
                Axis::Items(variable) => Dimension::Items(value(*variable).clone()),
                Axis::Groups { by, joined, .. } => Dimension::Groups {
                    sides: 1 + joined.len(),
                    rows: group(*by, axis.variables().map(&value), joined),
                },
            })
            .collect();
        let count = dimensions
            .iter()
            .fold(1, |count: usize, dimension| count.saturating_mul(dimension.len()));
        let results = vec![Vec::new(); step.results.len()];
        // Groups are made of copies of the items, which share only their bytes.
        let grouped = step.axes.iter().filter(|axis| matches!(axis, Axis::Groups { .. }));
        let copies = grouped.flat_map(Axis::variables).map(|variable| value(variable).len());
        let weight = copies.sum::<usize>() * Item::OVERHEAD;
        Self { dimensions, count, issued: 0, joined: 0, early: VecDeque::new(), results, weight }
    }

    /// The value of each loop variable in a turn.
    pub fn parts(&self, turn: usize) -> SmallVec<[Set; 2]> {
        let (mut parts, mut stride) = (SmallVec::new(), self.count);
        for dimension in &self.dimensions {
            stride /= dimension.len();
            let position = turn / stride % dimension.len();
            match dimension {
                Dimension::Items(set) => parts.push(set.slice(position..position + 1)),
                Dimension::Groups { sides, rows } => {
                    parts.extend(rows[position * sides..][..*sides].iter().cloned())
                }
            }
        }
        parts
    }

    /// The item that a turn's unnamed results are named after.
    pub fn origin(&self, turn: usize) -> Option<&Item> {
        let first = self.dimensions.first()?;
        let position = turn / (self.count / first.len());
        match first {
            Dimension::Items(set) => set.get(position),
            Dimension::Groups { sides, rows } => {
                rows[position * sides..][..*sides].iter().find_map(|side| side.first())
            }
        }
    }

    /// Takes a turn's outputs, of which `kept` says where each goes.
    pub fn record(&mut self, turn: usize, mut outputs: Outputs, kept: &[Option<usize>]) {
        outputs.truncate(kept.len());
        for (set, variable) in outputs.iter_mut().zip(kept) {
            match variable {
                Some(_) => self.weight += set.weight(),
                None => *set = Set::default(),
            }
        }
        let offset = turn - self.joined;
        if self.early.len() <= offset {
            self.weight += (offset + 1 - self.early.len()) * size_of::<Option<Outputs>>();
            self.early.resize_with(offset + 1, || None);
        }
        self.early[offset] = Some(outputs);

        let mut results = std::mem::take(&mut self.results);
        while let Some(Some(outputs)) = self.early.pop_front_if(|outputs| outputs.is_some()) {
            if let Some(origin) = self.origin(self.joined) {
                for (items, set) in results.iter_mut().zip(&outputs) {
                    items.extend(set.iter().map(|item| item.clone().inheriting(origin)));
                }
            }
            self.joined += 1;
            self.weight -= size_of::<Option<Outputs>>();
        }
        self.results = results;
    }

    pub fn is_done(&self) -> bool {
        self.joined == self.count
    }

    pub fn into_outputs(self) -> Outputs {
        self.results.into_iter().map(Set::from).collect()
    }
}

impl Dimension {
    fn len(&self) -> usize {
        match self {
            Self::Items(set) => set.len(),
            Self::Groups { sides, rows } => rows.len() / sides,
        }
    }
}

fn group<'a>(
    by: GroupBy,
    sides: impl Iterator<Item = &'a Set>,
    joins: &[(Join, usize)],
) -> Vec<Set> {
    let order = |a: &(usize, &Item), b: &(usize, &Item)| match by {
        GroupBy::Key => a.1.key().cmp(&b.1.key()),
        GroupBy::Name => a.1.name().cmp(b.1.name()),
    };
    let mut all: Vec<_> = sides
        .enumerate()
        .flat_map(|(side, set)| set.iter().map(move |item| (side, item)))
        .collect();
    // Stable, so that a group holds its sides one after another, each in its own order.
    all.sort_by(order);
    let sorted: Set = all.iter().map(|&(_, item)| item.clone()).collect();

    let (mut rows, mut start) = (Vec::new(), 0);
    for group in all.chunk_by(|a, b| order(a, b).is_eq()) {
        let mut row = vec![Set::default(); 1 + joins.len()];
        for side in group.chunk_by(|a, b| a.0 == b.0) {
            row[side[0].0] = sorted.slice(start..start + side.len());
            start += side.len();
        }
        let mut is_kept = !row[0].is_empty();
        for (side, &(join, _)) in (1..).zip(joins) {
            let is_right = !row[side].is_empty();
            is_kept = match join {
                Join::Inner => is_kept && is_right,
                Join::Left => is_kept,
                Join::Right => is_right,
                Join::Full => is_kept || is_right,
            };
            if !is_kept {
                row[..=side].fill(Set::default());
            }
        }
        if is_kept {
            rows.append(&mut row);
        }
    }
    rows
}
