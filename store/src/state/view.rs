//! The state at one moment, under the changes that are being made to it.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use fjall::{Keyspace, Readable, Slice, Snapshot};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use super::keys::Key;

/// `None` removes a key.
pub(super) type Changes = BTreeMap<Slice, Option<Slice>>;

/// The state at one moment.
#[derive(Default)]
pub struct View {
    /// `None` before the first change.
    stored: Option<(Snapshot, Keyspace)>,
    changes: Changes,
    /// What `changes` had before each one that may yet be undone.
    undo: Vec<(Slice, Option<Option<Slice>>)>,
    scratch: Vec<u8>,
}

/// Which way to go through something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From the first.
    Forward,
    /// From the last.
    Backward,
}

impl View {
    pub(super) fn of(snapshot: Snapshot, keyspace: Keyspace) -> Self {
        Self { stored: Some((snapshot, keyspace)), ..Self::default() }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let value = match (self.changes.get(key.as_ref()), &self.stored) {
            (Some(changed), _) => changed.clone(),
            (None, Some((snapshot, keyspace))) => snapshot.get(keyspace, key)?,
            (None, None) => None,
        };
        value.map(|value| Ok(postcard::from_bytes(&value)?)).transpose()
    }

    /// Up to `limit` of the keys in `range`.
    pub(super) fn keys(&self, range: Range<Key>, order: Order, limit: usize) -> Result<Vec<Slice>> {
        fn ordered<'a, T>(
            mut all: impl DoubleEndedIterator<Item = T> + 'a,
            order: Order,
        ) -> impl Iterator<Item = T> + 'a {
            std::iter::from_fn(
                move || if order == Order::Forward { all.next() } else { all.next_back() },
            )
        }
        let (start, end) = (range.start.as_ref(), range.end.as_ref());
        if start >= end {
            return Ok(Vec::new());
        }
        let changed = self.changes.range::<[u8], _>((Bound::Included(start), Bound::Excluded(end)));
        let added = changed.filter(|(_, value)| value.is_some()).map(|(key, _)| key.clone());
        let mut keys: Vec<Slice> = ordered(added, order).take(limit).collect();
        if let Some((snapshot, keyspace)) = &self.stored {
            let stored =
                ordered(snapshot.range(keyspace, start..end), order).map(fjall::Guard::key);
            let is_changed = |key: &fjall::Result<Slice>| {
                key.as_ref().is_ok_and(|key| self.changes.contains_key(key))
            };
            for key in stored.filter(|key| !is_changed(key)).take(limit) {
                keys.push(key?);
            }
        }
        keys.sort_by(|a, b| if order == Order::Forward { a.cmp(b) } else { b.cmp(a) });
        keys.truncate(limit);
        Ok(keys)
    }

    pub(super) fn first_key(&self, range: Range<Key>, order: Order) -> Result<Option<Slice>> {
        Ok(self.keys(range, order, 1)?.pop())
    }

    /// Every key that is stored, and its value.
    pub(super) fn entries(&self) -> impl Iterator<Item = Result<(Slice, Slice)>> {
        let all = self.stored.iter().flat_map(|(snapshot, keyspace)| snapshot.iter(keyspace));
        all.map(|entry| Ok(entry.into_inner()?))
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
        self.set(key.as_ref(), None);
    }

    /// Makes the changes so far final.
    pub(super) fn keep(&mut self) {
        self.undo.clear();
    }

    /// Takes back the changes since then.
    pub(super) fn undo(&mut self) {
        for (key, before) in self.undo.drain(..).rev() {
            match before {
                Some(value) => self.changes.insert(key, value),
                None => self.changes.remove(&key),
            };
        }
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
