//! A snapshot of the state, overlaid with the uncommitted changes of a transaction.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use super::keys::Key;
use super::storage::{Slice, Tree};

/// The write set of a transaction. `None` removes a key.
pub(super) type Changes = BTreeMap<Slice, Option<Slice>>;

/// A consistent snapshot of the state.
#[derive(Default)]
pub struct View {
    /// `None` before the first change.
    stored: Option<Tree>,
    changes: Changes,
    /// The undo log: what `changes` had for each key that was set since the last savepoint.
    undo: Vec<(Slice, Option<Option<Slice>>)>,
    scratch: Vec<u8>,
}

/// The direction of a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Ascending.
    Forward,
    /// Descending.
    Backward,
}

impl Order {
    pub(super) fn apply<T>(
        self,
        mut all: impl DoubleEndedIterator<Item = T>,
    ) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || if self == Self::Forward { all.next() } else { all.next_back() })
    }
}

impl View {
    pub(super) fn of(tree: Tree) -> Self {
        Self { stored: Some(tree), ..Self::default() }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let decode = |value: &[u8]| postcard::from_bytes(value);
        let value = match (self.changes.get(key.as_ref()), &self.stored) {
            (Some(changed), _) => changed.as_deref().map(decode),
            (None, Some(tree)) => tree.get(key.as_ref(), decode)?,
            (None, None) => None,
        };
        Ok(value.transpose()?)
    }

    /// Up to `limit` of the keys in `range`.
    pub(super) fn keys(&self, range: Range<Key>, order: Order, limit: usize) -> Result<Vec<Slice>> {
        let (start, end) = (range.start.as_ref(), range.end.as_ref());
        if start >= end || limit == 0 {
            return Ok(Vec::new());
        }
        let changed = self.changes.range::<[u8], _>((Bound::Included(start), Bound::Excluded(end)));
        let added = changed.filter(|(_, value)| value.is_some()).map(|(key, _)| key.clone());
        let mut keys: Vec<Slice> = order.apply(added).take(limit).collect();
        if let Some(tree) = &self.stored {
            let added = keys.len();
            tree.keys(start..end, order, |key| {
                if !self.changes.contains_key(key) {
                    keys.push(key.into());
                }
                keys.len() - added < limit
            })?;
        }
        keys.sort_by(|a, b| if order == Order::Forward { a.cmp(b) } else { b.cmp(a) });
        keys.truncate(limit);
        Ok(keys)
    }

    pub(super) fn first_key(&self, range: Range<Key>, order: Order) -> Result<Option<Slice>> {
        Ok(self.keys(range, order, 1)?.pop())
    }

    /// Every committed key and its value.
    pub(super) fn entries(&self) -> impl Iterator<Item = Result<(Slice, Slice)>> {
        self.stored.iter().flat_map(Tree::entries).map(|entry| Ok(entry.map_err(|it| it.error)?))
    }

    pub(super) fn count(&self) -> Result<u64> {
        self.entries().map(|entry| entry.map(|_| 1)).sum()
    }

    pub(super) fn put(&mut self, key: &Key, value: &impl Serialize) -> Result {
        self.scratch.clear();
        postcard::to_io(value, &mut self.scratch)?;
        self.set(key.as_ref(), Some(self.scratch[..].into()));
        Ok(())
    }

    pub(super) fn remove(&mut self, key: impl AsRef<[u8]>) {
        let key = key.as_ref();
        // A key that is added and removed within one commit needs no tombstone for scans to skip or
        // the log to hold.
        let is_absent = |tree: &Tree| matches!(tree.get(key, |_| ()), Ok(None));
        if self.changes.contains_key(key) && self.stored.as_ref().is_none_or(is_absent) {
            self.undo.extend(self.changes.remove_entry(key).map(|(key, value)| (key, Some(value))));
        } else {
            self.set(key, None);
        }
    }

    /// Sets the point to which [`Self::rollback`] returns.
    pub(super) fn savepoint(&mut self) {
        self.undo.clear();
    }

    /// Undoes the changes since the last savepoint.
    pub(super) fn rollback(&mut self) {
        for (key, before) in self.undo.drain(..).rev() {
            match before {
                Some(value) => self.changes.insert(key, value),
                None => self.changes.remove(&key),
            };
        }
    }

    pub(super) fn count_changes(&self) -> usize {
        self.changes.len()
    }

    pub(super) fn into_changes(self) -> Changes {
        self.changes
    }

    pub(super) fn set(&mut self, key: &[u8], value: Option<Slice>) {
        let key = Slice::from(key);
        let before = self.changes.insert(key.clone(), value);
        self.undo.push((key, before));
    }
}
