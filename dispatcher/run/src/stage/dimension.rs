//! The axes of a loop: iteration over items, grouping with sort-merge joins, and sharding.

use dandelion_data::{Item, Set};
use dandelion_dsl::graph::{Argument, Axis, GroupBy, Join, Sharding, Step};
use smallvec::{SmallVec, smallvec};

use crate::callee::Bindings;

/// The positions along one axis.
pub(super) enum Dimension {
    Items(Set),
    /// A table in row-major order, with a row for each position and a set for each side of the
    /// join.
    Groups {
        sides: usize,
        rows: Vec<Set>,
    },
}

impl Dimension {
    pub fn new<'a>(axis: &Axis, value: impl Fn(usize) -> &'a Set) -> Self {
        match axis {
            Axis::Items(variable) => Self::Items(value(*variable).clone()),
            Axis::Groups { by, joined, .. } => Self::Groups {
                sides: 1 + joined.len(),
                rows: group(*by, axis.variables().map(value), joined),
            },
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Items(set) => set.len(),
            Self::Groups { sides, rows } => rows.len() / sides,
        }
    }

    /// Adds the set of each side at `position`.
    pub fn add_parts(&self, position: usize, parts: &mut SmallVec<[Set; 2]>) {
        match self {
            Self::Items(set) => parts.push(set.slice(position..position + 1)),
            Self::Groups { sides, rows } => {
                parts.extend(rows[position * sides..][..*sides].iter().cloned())
            }
        }
    }

    pub fn first_item(&self, position: usize) -> Option<&Item> {
        match self {
            Self::Items(set) => set.get(position),
            Self::Groups { sides, rows } => {
                rows[position * sides..][..*sides].iter().find_map(|side| side.first())
            }
        }
    }

    /// Merges neighbouring positions until `count` are left. The first ones take the remainder.
    fn merged(self, count: usize) -> Self {
        let (each, extra) = (self.len() / count, self.len() % count);
        let start = |position: usize| position * each + position.min(extra);
        let ranges = (0..count).map(|position| start(position)..start(position + 1));
        match self {
            Self::Items(set) => {
                Self::Groups { sides: 1, rows: ranges.map(|range| set.slice(range)).collect() }
            }
            Self::Groups { sides, rows } => {
                let side = |range: std::ops::Range<usize>, side: usize| {
                    range.flat_map(|row| rows[row * sides + side].iter()).cloned().collect()
                };
                let merged = ranges
                    .flat_map(|range| (0..sides).map(move |index| side(range.clone(), index)));
                Self::Groups { sides, rows: merged.collect() }
            }
        }
    }
}

/// The dimensions of a step with a [`Sharding`]. The lengths of those that may be merged multiply
/// to about `max_shards`.
pub(super) fn shards<'a>(
    step: &Step,
    sharding: &Sharding,
    bindings: Option<&Bindings>,
    mut max_shards: usize,
    value: impl Fn(usize) -> &'a Set,
) -> SmallVec<[Dimension; 1]> {
    if sharding.required.iter().any(|&variable| value(variable).is_empty()) {
        return smallvec![Dimension::Items(Set::default())];
    }
    let min_bytes = |part: usize| {
        let input = step.arguments.iter().position(|&given| given == Argument::Part(part))?;
        *bindings?.min_bytes.get(input)?
    };
    let mut parts = 0..;
    let shard = |(axis, &may_merge): (&Axis, &bool)| {
        let sides: SmallVec<[_; 2]> = axis.variables().map(&value).zip(&mut parts).collect();
        if sides.iter().all(|(set, _)| set.is_empty()) {
            return Dimension::Groups {
                sides: sides.len(),
                rows: vec![Set::default(); sides.len()],
            };
        }
        let mut axis = axis.clone();
        if let Axis::Groups { joined, .. } = &mut axis {
            joined
                .iter_mut()
                .filter(|(_, right)| value(*right).is_empty())
                .for_each(|(join, _)| *join = Join::Left);
        }
        let dimension = Dimension::new(&axis, &value);
        if !may_merge || dimension.len() == 0 {
            return dimension;
        }
        let counts_by_size = sides.iter().filter_map(|&(set, part)| {
            set.iter().map(Item::size).sum::<usize>().checked_div(min_bytes(part)?)
        });
        let count = counts_by_size.fold(max_shards, usize::min).clamp(1, dimension.len());
        max_shards = max_shards.div_ceil(count);
        dimension.merged(count)
    };
    step.axes.iter().zip(&sharding.may_merge).map(shard).collect()
}

/// Groups the items of `sides` and joins the groups. Returns the rows of a [`Dimension::Groups`].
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
    // The sort is stable, so a group holds its sides one after another, each in its own order.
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
