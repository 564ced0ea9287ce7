//! An ordered list of items that is cheap to clone and to slice.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::Item;

/// A set for each output of a call.
pub type Outputs = smallvec::SmallVec<[Set; 1]>;

/// An immutable, ordered list of items. It dereferences to a slice; cloning copies nothing.
#[derive(Clone, Default)]
pub struct Set {
    shared: Option<Arc<[Item]>>,
    range: Range<usize>,
}

impl Set {
    /// The items at `range`, shared with this set. The range is clamped to its length.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let end = range.end.min(self.len());
        if range.start >= end {
            return Self::default();
        }
        let first = self.range.start;
        Self { shared: self.shared.clone(), range: first + range.start..first + end }
    }

    /// The sum of its items' [weights](Item::weight).
    pub fn weight(&self) -> usize {
        self.iter().map(Item::weight).sum()
    }

    /// Empties the set, and returns its items. They are moved if no other set shares them, and else cloned.
    pub fn drain(&mut self) -> impl Iterator<Item = Item> {
        let Self { mut shared, range } = std::mem::take(self);
        range.filter_map(move |index| {
            let items = shared.as_mut()?;
            match Arc::get_mut(items) {
                Some(own) => own.get_mut(index).map(std::mem::take),
                None => items.get(index).cloned(),
            }
        })
    }

    fn whole(items: Arc<[Item]>) -> Self {
        Self { range: 0..items.len(), shared: Some(items) }
    }
}

impl Deref for Set {
    type Target = [Item];

    fn deref(&self) -> &[Item] {
        self.shared.as_deref().map_or(&[], |items| &items[self.range.clone()])
    }
}

impl From<Item> for Set {
    fn from(item: Item) -> Self {
        Self::whole(Arc::new([item]))
    }
}

impl From<Vec<Item>> for Set {
    fn from(items: Vec<Item>) -> Self {
        if items.is_empty() { Self::default() } else { Self::whole(items.into()) }
    }
}

impl FromIterator<Item> for Set {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        Self::whole(items.into_iter().collect())
    }
}

impl<'a> IntoIterator for &'a Set {
    type Item = &'a Item;
    type IntoIter = std::slice::Iter<'a, Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl PartialEq for Set {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Set {}

impl fmt::Debug for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draining_leaves_other_holders_their_items() {
        let set: Set = ["a", "b"].map(Item::new).into_iter().collect();
        assert!(set.slice(1..2).drain().eq([Item::new("b")]));
        assert!({ set }.drain().eq(["a", "b"].map(Item::new)));
    }

    #[test]
    fn slices_nest_and_clamp() {
        let set: Set = (0..5).map(|key| Item::new("").with_key(key)).collect();
        let keys = |set: Set| set.iter().map(Item::key).collect::<Vec<_>>();
        assert_eq!(keys(set.slice(1..4).slice(1..9)), [2, 3]);
        assert!(set.slice(5..6).is_empty());
    }
}
