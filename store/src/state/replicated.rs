//! The tables that only a cluster keeps in its state: the registry and the index of objects. A
//! single worker keeps those in separate files.

use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use super::keys::{Key, Table, name_at, tail};
use super::machine::{Machine, bounded};
use super::{Event, Order, Result, StateError, View};
use crate::space::charge;

/// The most workers that are recorded as caching one object.
const MAX_HOLDERS: usize = 16;

/// An object's row in a cluster's index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicatedObject {
    /// Its size in bytes.
    pub size: usize,
    /// The last access time that has been flushed.
    pub used: u64,
    /// Whether it is pinned.
    pub is_pinned: bool,
    /// The blob that has its bytes.
    pub blob: u64,
    /// Some of the workers that have a cached copy.
    pub holders: Vec<u64>,
}

/// An operation on a [`ReplicatedObject`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum ObjectChange {
    /// Stores the object in a new `blob`, or else keeps the blob that it has.
    Store { size: usize, blob: Option<u64>, pin: bool },
    /// Pins or unpins the object.
    Pin(bool),
    /// Records an access at this time.
    Use(u64),
    /// Records that a worker has cached the object, or has evicted it.
    Hold(u64, bool),
    /// Removes the object, unless it is pinned or was used after this time.
    Remove(u64),
}

impl View {
    /// The registry's version, which each change increments.
    pub fn registry_version(&self) -> Result<u64> {
        self.meta("registry")
    }

    /// Every name and its record.
    pub fn records(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let record = |name: String| {
            Ok((self.get::<Bytes>(&Table::Names.name(&name))?.unwrap_or_default().into(), name))
        };
        let keys = self.keys(Table::Names.key().all(), Order::Forward, usize::MAX)?;
        keys.iter()
            .map(|key| record(name_at(key, 1)).map(|(record, name)| (name, record)))
            .collect()
    }

    /// An object, if the cluster has it.
    pub fn object(&self, id: ObjectId) -> Result<Option<ReplicatedObject>> {
        self.get(&object_key(id.as_bytes()))
    }

    /// Up to `limit` objects whose ids come `after` that one.
    pub fn objects(
        &self,
        after: Option<ObjectId>,
        limit: usize,
    ) -> Result<Vec<(ObjectId, ReplicatedObject)>> {
        let all = Table::Objects.key().all();
        let keys = self.keys(
            after.map_or(all.start, |id| object_key(id.as_bytes()).end())..all.end,
            Order::Forward,
            limit,
        )?;
        let ids = keys.iter().map(|key| ObjectId::from_bytes(tail(key)));
        ids.map(|id| Ok((id, self.object(id)?.unwrap_or_default()))).collect()
    }

    /// The bytes that the objects are charged.
    pub fn object_bytes(&self) -> Result<u64> {
        self.meta("objects")
    }
}

impl Machine {
    pub fn register(&mut self, version: u64, records: Vec<(String, Option<Bytes>)>) -> Result {
        if self.registry_version()? != version {
            return Err(StateError::Stale);
        }
        for (name, record) in records {
            match record {
                Some(record) => self.put(&Table::Names.name(&name), &record)?,
                None => self.remove(Table::Names.name(&name)),
            }
        }
        self.emit(Event::Registry);
        self.put(&Table::Meta.name("registry"), &(version + 1))
    }

    pub fn change_objects(&mut self, changes: Vec<([u8; 32], ObjectChange)>) -> Result<Vec<u64>> {
        let (mut unneeded, mut total) = (Vec::new(), self.object_bytes()?);
        for (hash, change) in changes {
            let (id, key) = (ObjectId::from_bytes(hash), object_key(&hash));
            let old = self.object(id)?;
            let new = changed(old.clone(), change, self.time)?;
            let [before, after] =
                [&old, &new].map(|it| it.as_ref().map_or(0, |it| charge(it.size) as u64));
            total = (total + bounded(after)?).saturating_sub(before);
            unneeded.extend(
                old.map(|it| it.blob).filter(|&blob| new.as_ref().is_none_or(|it| it.blob != blob)),
            );
            match new {
                Some(object) => self.put(&key, &object)?,
                None => {
                    self.remove(key);
                    self.emit(Event::Dropped(id));
                }
            }
        }
        self.put(&Table::Meta.name("objects"), &total).map(|()| unneeded)
    }
}

fn changed(
    old: Option<ReplicatedObject>,
    change: ObjectChange,
    now: u64,
) -> Result<Option<ReplicatedObject>> {
    Ok(match (old, change) {
        (None, ObjectChange::Store { blob: None, .. }) => {
            return Err(StateError::Busy("another worker has just removed the object".into()));
        }
        (old, ObjectChange::Store { size, blob, pin }) => {
            let old = old.unwrap_or_default();
            Some(ReplicatedObject {
                size,
                used: now,
                is_pinned: pin || old.is_pinned,
                blob: blob.unwrap_or(old.blob),
                ..old
            })
        }
        (None, _) => None,
        (Some(old), ObjectChange::Pin(is_pinned)) => Some(ReplicatedObject { is_pinned, ..old }),
        (Some(old), ObjectChange::Use(time)) => {
            Some(ReplicatedObject { used: time.max(old.used), ..old })
        }
        (Some(mut object), ObjectChange::Hold(worker, is_held)) => {
            object.holders.retain(|&other| other != worker);
            object.holders.splice(..0, is_held.then_some(worker));
            object.holders.truncate(MAX_HOLDERS);
            Some(object)
        }
        (old, ObjectChange::Remove(cutoff)) => old.filter(|it| it.is_pinned || it.used > cutoff),
    })
}

fn object_key(hash: &[u8; 32]) -> Key {
    Table::Objects.key().bytes(hash)
}
