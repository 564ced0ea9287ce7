//! An in-memory cache of the objects that are held or were recently used, with the verified bytes
//! of small ones.

use std::collections::HashMap;
use std::sync::Arc;

use dandelion_data::{Bytes, ObjectId};
use parking_lot::Mutex;

use super::folder::Folder;
use super::index::Row;
use super::read::Entry;

/// How many objects are cached. The limit grows if more than half that many are held.
const CAPACITY: usize = 1 << 16;

/// The size of the largest object whose bytes are cached.
pub(super) const SMALL: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct ObjectCache {
    /// The most bytes of objects to cache.
    byte_limit: usize,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    slots: HashMap<ObjectId, Slot>,
    cached: usize,
    /// How many slots the last trim left.
    left: usize,
}

#[derive(Debug)]
struct Slot {
    /// The object is held while a handle has a clone of this.
    entry: Arc<Entry>,
    bytes: Option<Bytes>,
    used: u64,
    /// The access time that the index has.
    recorded: u64,
}

impl ObjectCache {
    pub fn new(byte_limit: usize) -> Self {
        Self { byte_limit, table: Mutex::default() }
    }

    pub fn get(&self, id: ObjectId, used: u64) -> Option<Arc<Entry>> {
        Some(self.table.lock().slots.get_mut(&id)?.hold(Some(used)))
    }

    pub fn insert(
        &self,
        id: ObjectId,
        row: Row,
        used: Option<u64>,
        folder: &Arc<Folder>,
    ) -> Arc<Entry> {
        let new = || {
            let entry = Arc::new(Entry::new(id, row.size, folder.clone()));
            Slot { entry, bytes: None, used: row.used, recorded: row.used }
        };
        let slots = &mut self.table.lock().slots;
        let slot = slots.entry(id).or_insert_with(new);
        if slot.entry.size != row.size {
            // The index was rebuilt from a file of the wrong size, which has now been repaired.
            *slot = new();
        }
        slot.recorded = row.used;
        slot.hold(used)
    }

    pub fn last_use(&self, id: ObjectId) -> Option<u64> {
        Some(self.table.lock().slots.get(&id)?.used)
    }

    pub fn bytes(&self, id: ObjectId) -> Option<Bytes> {
        self.table.lock().slots.get(&id)?.bytes.clone()
    }

    /// Caches the verified bytes of a small object, and evicts the least recently used.
    pub fn cache_bytes(&self, id: ObjectId, bytes: Bytes) {
        let Table { slots, cached, .. } = &mut *self.table.lock();
        let Some(slot) = slots.get_mut(&id).filter(|slot| slot.bytes.is_none()) else { return };
        *cached += bytes.len();
        slot.bytes = Some(bytes);
        if *cached > self.byte_limit {
            let mut kept: Vec<_> = slots.values_mut().filter(|slot| slot.bytes.is_some()).collect();
            kept.sort_unstable_by_key(|slot| std::cmp::Reverse(slot.used));
            // Evict a quarter at a time, so that sorting is rare.
            while *cached > self.byte_limit - self.byte_limit / 4
                && let Some(slot) = kept.pop()
            {
                *cached -= slot.bytes.take().map_or(0, |bytes| bytes.len());
            }
        }
    }

    /// Drops an object unless it is held or was used after `cutoff`. Returns whether it is now
    /// absent.
    pub fn forget(&self, id: ObjectId, cutoff: u64) -> bool {
        let mut table = self.table.lock();
        let is_in_use = table.slots.get(&id).is_some_and(|it| it.is_held() || it.used > cutoff);
        if !is_in_use {
            table.remove(id);
        }
        !is_in_use
    }

    pub fn is_full(&self) -> bool {
        let table = self.table.lock();
        table.slots.len() >= CAPACITY.max(2 * table.left)
    }

    /// Evicts the least recently used objects until the cache is half full.
    pub fn trim(&self) {
        let mut table = self.table.lock();
        let idle = table.slots.iter().filter(|(_, slot)| !slot.is_held());
        let mut idle: Vec<_> = idle.map(|(&id, slot)| (slot.used, id)).collect();
        idle.sort_unstable();
        idle.truncate(table.slots.len().saturating_sub(CAPACITY / 2));
        idle.into_iter().for_each(|(_, id)| table.remove(id));
        table.left = table.slots.len();
        table.slots.shrink_to(CAPACITY);
    }

    /// The objects that are held, or were used after `cutoff`.
    pub fn in_use(&self, cutoff: u64) -> Vec<ObjectId> {
        let table = self.table.lock();
        let in_use = table.slots.iter().filter(|(_, slot)| slot.is_held() || slot.used > cutoff);
        in_use.map(|(&id, _)| id).collect()
    }

    pub fn unrecorded_uses(&self) -> Vec<(ObjectId, u64)> {
        let table = self.table.lock();
        let newer = table.slots.iter().filter(|(_, slot)| slot.used > slot.recorded);
        newer.map(|(&id, slot)| (id, slot.used)).collect()
    }

    pub fn recorded(&self, uses: impl Iterator<Item = (ObjectId, u64)>) {
        let slots = &mut self.table.lock().slots;
        for (id, used) in uses {
            slots.entry(id).and_modify(|slot| slot.recorded = used);
        }
    }
}

impl Table {
    fn remove(&mut self, id: ObjectId) {
        let bytes = self.slots.remove(&id).and_then(|slot| slot.bytes);
        self.cached -= bytes.map_or(0, |bytes| bytes.len());
    }
}

impl Slot {
    fn hold(&mut self, used: Option<u64>) -> Arc<Entry> {
        self.used = self.used.max(used.unwrap_or(0));
        self.entry.clone()
    }

    fn is_held(&self) -> bool {
        Arc::strong_count(&self.entry) > 1
    }
}
