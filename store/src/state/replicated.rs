//! What a single worker keeps in other files, and a cluster in its state: the registry, and the index
//! of objects. Also the way in for a single worker's state.

use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use super::keys::{Key, Table, name_at, tail};
use super::machine::{Machine, sane};
use super::{Event, Order, Result, StateError, View};
use crate::space::charge;

/// The most workers that are remembered to have an object.
const MAX_HOLDERS: usize = 16;

/// An object of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicatedObject {
    /// How many bytes it has.
    pub size: usize,
    /// When it was last stored or used, as far as has been written down.
    pub used: u64,
    /// Whether it is pinned.
    pub is_pinned: bool,
    /// The blob that has its bytes.
    pub blob: u64,
    /// Some workers that have them on their disks too.
    pub holders: Vec<u64>,
}

/// What happens to one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum ObjectChange {
    /// It is stored, with a new `blob` or else the one that it has.
    Store { size: usize, blob: Option<u64>, pin: bool },
    /// It is pinned, or no longer.
    Pin(bool),
    /// It was used then.
    Use(u64),
    /// A worker has it on its disk, or no longer.
    Hold(u64, bool),
    /// It is removed, unless it is pinned or has been used after this time.
    Remove(u64),
}

impl View {
    /// How often the registry has changed.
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

    /// What the objects take.
    pub fn object_bytes(&self) -> Result<u64> {
        self.meta("objects")
    }

    /// Every key and value. Last come those that would make a worker act.
    pub fn export(&self) -> impl Iterator<Item = Result<(Bytes, Bytes)>> {
        let is_late = |key: &[u8]| {
            [Table::Queues, Table::Owned, Table::Ended, Table::Unswept]
                .iter()
                .any(|&it| key[0] == it as u8)
        };
        let part = move |late| {
            self.entries()
                .filter(move |it| it.as_ref().map_or(true, |(key, _)| is_late(key) == late))
        };
        part(false)
            .chain(part(true))
            .map(|entry| entry.map(|(key, value)| (key.to_vec().into(), value.to_vec().into())))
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
        self.tell(Event::Registry);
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
            total = (total + sane(after)?).saturating_sub(before);
            unneeded.extend(
                old.map(|it| it.blob).filter(|&blob| new.as_ref().is_none_or(|it| it.blob != blob)),
            );
            match new {
                Some(object) => self.put(&key, &object)?,
                None => {
                    self.remove(key);
                    self.tell(Event::Dropped(id));
                }
            }
        }
        self.put(&Table::Meta.name("objects"), &total).map(|()| unneeded)
    }

    /// An import that broke off may be made again.
    pub fn import(&mut self, entries: Vec<(Bytes, Bytes)>, is_last: bool) -> Result {
        if !self.is_importing && self.bytes + self.registry_version()? > 0 {
            let detail = "the cluster has names or state of this tenant already; import into one that is new";
            return Err(StateError::Conflict(detail.into()));
        }
        if !entries.iter().all(|(key, _)| (1..=u16::MAX.into()).contains(&key.len())) {
            return Err(StateError::Invalid(
                "the import is damaged: a key has no valid length".into(),
            ));
        }
        entries.iter().for_each(|(key, value)| self.set(key, Some(value[..].into())));
        self.bytes = self.bytes.max(View::bytes(self)?);
        self.is_importing = !is_last;
        self.tell(Event::Queue);
        self.put(&Table::Meta.name("importing"), &u64::from(!is_last))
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
