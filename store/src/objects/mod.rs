//! One tenant's objects: immutable bytes, named by their BLAKE3 hash.
//!
//! The `index` lists the objects, so a start reads none of their files. The `inventory` keeps the
//! index and the files consistent, and the `cache` tracks the objects in use. Bytes come in through
//! `write` and go out through `read`, which returns only verified bytes. Only [`Objects::delete`]
//! and the garbage collector, [`Objects::collect`], remove objects.
//!
//! Every method may block on the disk, unless it says otherwise.

mod cache;
mod collect;
mod error;
mod folder;
mod id_scanner;
mod index;
mod inventory;
mod listing;
mod pins;
mod quota;
mod read;
mod replicated;
mod table;
#[cfg(test)]
mod tests;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dandelion_data::{Item, ObjectId};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::background::Background;
use crate::error::StoreError;
use crate::space::Space;
use crate::state::{ObjectChange, RunId, State, millis, now};
use cache::ObjectCache;
pub use collect::{Collected, Roots};
pub use error::ObjectError;
use folder::Folder;
pub use id_scanner::IdScanner;
use index::Row;
use inventory::Inventory;
pub(crate) use listing::Import;
pub use listing::Listing;
use quota::Quota;
pub use read::{Handle, Reader};
use replicated::ReplicatedObjects;
pub use write::Writer;

/// Access times are flushed to the index by the first access after this interval, so that a crash
/// loses few.
const RECORD_EVERY: Duration = Duration::from_secs(10 * 60);

/// An object store. Clones refer to the same store.
#[derive(Clone, Debug)]
pub struct Objects(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// `None` for a temporary store.
    root: Option<PathBuf>,
    /// `None` until the first object is stored. Every change holds this lock, which is taken before
    /// that of `cache`.
    inventory: Mutex<Option<Inventory>>,
    /// Whether `inventory` is set. It can be read without the lock.
    has_had_any: AtomicBool,
    cache: Arc<ObjectCache>,
    quota: Quota,
    collecting: Mutex<()>,
    /// When access times were last flushed.
    recorded: AtomicU64,
    background: Background,
}

/// An object's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The hash of its bytes.
    pub id: ObjectId,
    /// Its size in bytes.
    pub size: usize,
    /// Whether it is pinned.
    pub is_pinned: bool,
    /// When it was last stored or used.
    pub used: SystemTime,
}

impl Objects {
    /// Opens the objects in the folder `root`, which the caller must have exclusive use of, or else
    /// a temporary store. Objects are charged to `space`. Up to `cache_bytes` of small objects stay
    /// in memory.
    pub fn open(
        root: Option<&Path>,
        space: Arc<Space>,
        cache_bytes: usize,
    ) -> Result<Self, StoreError> {
        Self::new(root, space, cache_bytes, Background::default()).with_inventory()
    }

    /// Like [`Self::open`], but if `state` is replicated, this opens the cluster's objects, and
    /// `root` holds only a cache of them.
    pub fn open_with_state(
        state: &State,
        root: Option<&Path>,
        space: Arc<Space>,
        cache_bytes: usize,
    ) -> Result<Self, StoreError> {
        let objects = Self::new(root, space.clone(), cache_bytes, state.background().clone());
        let Some(replication) = state.replication() else { return objects.with_inventory() };
        let mut folder = Folder::make(root)?;
        folder.replicated = Some(
            ReplicatedObjects::new(state.clone(), replication.clone(), &folder.objects)?.into(),
        );
        *objects.0.inventory.lock() =
            Some(Inventory::open(folder, objects.0.cache.clone(), space)?);
        objects.0.has_had_any.store(true, Relaxed);
        Ok(objects)
    }

    /// For blocking work that holds this store.
    pub fn background(&self) -> &Background {
        &self.0.background
    }

    /// Whether the store may have objects. This does not block.
    pub fn has_had_any(&self) -> bool {
        self.0.has_had_any.load(Relaxed)
    }

    /// Drops the local copy of an object that another worker has deleted from the cluster. Returns
    /// false if it must be tried again later, for instance because a handle is open.
    pub fn forget(&self, id: ObjectId) -> bool {
        let Some(inventory) = self.inventory() else { return true };
        let is_back =
            inventory.folder.replicated.as_ref().is_some_and(|replicated| replicated.has(id));
        is_back || self.0.cache.forget(id, u64::MAX) && inventory.remove_file(id).is_ok()
    }

    /// Flushes access times to the index if that is due. The garbage collectors of other workers
    /// rely on them.
    pub fn record_uses(&self) {
        if self.should_record(now()) {
            self.0.recorded.store(now(), Relaxed);
            self.inventory().iter_mut().for_each(|inventory| inventory.record_uses());
        }
    }

    /// The objects that this process holds, or has used within `age`. The index may not show those
    /// uses yet.
    pub fn in_use(&self, age: Option<Duration>) -> Vec<ObjectId> {
        self.0.cache.in_use(age.map_or(u64::MAX, |age| now().saturating_sub(millis(age))))
    }

    /// Like [`Self::get`], but only for a recently used object. Outside a cluster this makes no
    /// system call.
    pub fn get_cached(&self, id: ObjectId) -> Option<Arc<Handle>> {
        let now = Some(now()).filter(|&now| !self.should_record(now))?;
        let entry = self.0.cache.get(id, now).filter(|entry| !entry.is_deleted_from_cluster())?;
        Some(Arc::new(Handle::new(entry, self.0.cache.clone())))
    }

    /// Returns a handle, which keeps the object from being removed. None of its bytes are read.
    pub fn get(&self, id: ObjectId) -> Result<Arc<Handle>, ObjectError> {
        self.get_cached(id).map_or_else(|| self.find(id, Some(now())).map(Arc::new), Ok)
    }

    /// Describes an object. That does not count as a use.
    pub fn info(&self, id: ObjectId) -> Result<ObjectInfo, ObjectError> {
        let row = self.inventory_for(id)?.row(id)?;
        Ok(self.describe(id, row))
    }

    /// Describes the first `limit` objects whose ids come `after` that one.
    pub fn list(
        &self,
        after: Option<ObjectId>,
        limit: usize,
    ) -> Result<Vec<ObjectInfo>, ObjectError> {
        let Some(mut inventory) = self.inventory() else { return Ok(Vec::new()) };
        let rows = inventory.index.page(after, limit)?;
        Ok(rows.into_iter().map(|(id, row)| self.describe(id, row)).collect())
    }

    /// Pins or unpins an object.
    pub fn pin(&self, id: ObjectId, is_pinned: bool) -> Result<ObjectInfo, ObjectError> {
        let mut inventory = self.inventory_for(id)?;
        let row = Row { is_pinned, ..inventory.row(id)? };
        inventory.commit(&[(id, Some(row))], |_, _| ObjectChange::Pin(is_pinned))?;
        inventory.record_access(id);
        Ok(self.describe(id, row))
    }

    /// Reads an object's whole file and verifies it against its id, even if it was verified before.
    pub fn verify(&self, id: ObjectId) -> Result<(), ObjectError> {
        self.find(id, None)?.verify()
    }

    /// Removes an object that is neither pinned nor held.
    pub fn delete(&self, id: ObjectId) -> Result<(), ObjectError> {
        self.delete_unless(id, || Ok(None))
    }

    /// Like [`Self::delete`], but fails if `needed_by` returns a run. No run can get a handle to
    /// the object while `needed_by` is called.
    pub fn delete_unless(
        &self,
        id: ObjectId,
        needed_by: impl FnOnce() -> Result<Option<RunId>, StoreError>,
    ) -> Result<(), ObjectError> {
        let mut inventory = self.inventory_for(id)?;
        if inventory.row(id)?.is_pinned {
            Err(ObjectError::Pinned(id))
        } else if !self.0.cache.forget(id, u64::MAX) {
            Err(ObjectError::Held(id))
        } else if let Some(run) = needed_by()? {
            Err(ObjectError::Logged(id, run))
        } else {
            inventory.remove(&[id], u64::MAX)?;
            // Another worker of a cluster may have pinned it first.
            let is_kept = inventory.folder.replicated.as_ref().is_some_and(|it| it.has(id))
                && inventory.row(id).is_ok_and(|row| row.is_pinned);
            if is_kept { Err(ObjectError::Pinned(id)) } else { Ok(()) }
        }
    }

    /// A reference to all of an object.
    pub fn reference(&self, id: ObjectId) -> Result<Item, ObjectError> {
        Ok(Item::of_object(self.get(id)?))
    }

    fn new(
        root: Option<&Path>,
        space: Arc<Space>,
        cache_bytes: usize,
        background: Background,
    ) -> Self {
        Self(Arc::new(Shared {
            root: root.map(Path::to_owned),
            inventory: Mutex::default(),
            has_had_any: false.into(),
            cache: Arc::new(ObjectCache::new(cache_bytes)),
            quota: Quota::new(space),
            collecting: Mutex::default(),
            recorded: now().into(),
            background,
        }))
    }

    /// Opens the inventory, if the folder has one.
    fn with_inventory(self) -> Result<Self, StoreError> {
        if self.0.root.as_deref().is_some_and(Folder::has_been_made) {
            drop(self.open_inventory()?);
        }
        Ok(self)
    }

    /// Looks an object up in the index. If `used` is given, it becomes the object's access time.
    fn find(&self, id: ObjectId, used: Option<u64>) -> Result<Handle, ObjectError> {
        let mut inventory = self.inventory_for(id)?;
        let row = inventory.row(id)?;
        let handle = inventory.handle(id, row, used);
        if let Some(now) = used.filter(|&now| self.should_record(now)) {
            self.0.recorded.store(now, Relaxed);
            inventory.record_uses();
        }
        Ok(handle)
    }

    fn should_record(&self, now: u64) -> bool {
        now.abs_diff(self.0.recorded.load(Relaxed)) > millis(RECORD_EVERY)
    }

    fn describe(&self, id: ObjectId, row: Row) -> ObjectInfo {
        let used = self.0.cache.last_use(id).unwrap_or(0).max(row.used);
        let used = UNIX_EPOCH + Duration::from_millis(used);
        ObjectInfo { id, size: row.size, is_pinned: row.is_pinned, used }
    }

    fn inventory(&self) -> Option<MappedMutexGuard<'_, Inventory>> {
        MutexGuard::try_map(self.0.inventory.lock(), Option::as_mut).ok()
    }

    fn inventory_for(&self, id: ObjectId) -> Result<MappedMutexGuard<'_, Inventory>, ObjectError> {
        self.inventory().ok_or(ObjectError::Unknown(id))
    }

    fn open_inventory(&self) -> Result<MappedMutexGuard<'_, Inventory>, StoreError> {
        let Shared { root, inventory, cache, quota, .. } = &*self.0;
        let mut place = inventory.lock();
        let inventory = match place.take() {
            Some(inventory) => inventory,
            None => {
                Inventory::open(Folder::make(root.as_deref())?, cache.clone(), quota.space.clone())?
            }
        };
        self.0.has_had_any.store(true, Relaxed);
        Ok(MutexGuard::map(place, |place| place.insert(inventory)))
    }
}

/// A temporary store, with no quota and no cache.
impl Default for Objects {
    fn default() -> Self {
        Self::new(None, Arc::new(Space::new(None)), 0, Background::default())
    }
}
