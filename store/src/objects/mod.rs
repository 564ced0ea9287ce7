//! One tenant's objects: immutable bytes, named by their BLAKE3 hash.
//!
//! The `index` says which objects there are, so a start reads none of their files. What this process
//! has learnt of those in use is `known`. Bytes come in through `write` and go out through `read`,
//! which gives none that have not been checked. Nothing goes away but by [`Objects::delete`] and
//! [`Objects::collect`].
//!
//! Every method may wait for the disk, except [`Objects::at_hand`].

mod books;
mod collect;
mod error;
mod folder;
mod id_scanner;
mod index;
mod known;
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

use crate::state::{ObjectChange, RunId, State, millis, now};
use crate::{Space, StoreError};
use books::Books;
pub use collect::{Collected, Roots};
pub use error::ObjectError;
use folder::Folder;
pub use id_scanner::IdScanner;
use index::Row;
use known::Known;
pub(crate) use listing::Import;
pub use listing::Listing;
use quota::Quota;
pub use read::{Handle, Reader};
use replicated::Commons;
pub use write::Writer;

/// The first use after this long writes down all so far, so that a crash forgets few.
const RECORD_EVERY: Duration = Duration::from_secs(10 * 60);

/// A store of objects. Clones share all of it.
#[derive(Clone, Debug)]
pub struct Objects(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// `None` for a store that goes away with this process.
    root: Option<PathBuf>,
    /// `None` until there has been an object. Locked for each change, and before `known` is.
    books: Mutex<Option<Books>>,
    /// Whether there are `books`.
    has_had_any: AtomicBool,
    known: Arc<Known>,
    quota: Quota,
    collecting: Mutex<()>,
    /// When uses were last written down.
    recorded: AtomicU64,
}

/// What there is to say of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The hash of its bytes.
    pub id: ObjectId,
    /// How many it has.
    pub size: usize,
    /// Whether it is pinned.
    pub is_pinned: bool,
    /// When it was last stored or used.
    pub used: SystemTime,
}

impl Objects {
    /// The objects in the folder `root`, which the caller must have to itself, or else new ones in a
    /// temporary folder. They count in `space`. Up to `cache` bytes of small ones stay in memory.
    pub fn open(root: Option<&Path>, space: Arc<Space>, cache: usize) -> Result<Self, StoreError> {
        let objects = Self::new(root, space, cache);
        if root.is_some_and(Folder::has_been_made) {
            drop(objects.make_books()?);
        }
        Ok(objects)
    }

    /// The same for the objects of the cluster that `state` is in, if it is in one.
    pub fn open_with_state(
        state: &State,
        root: Option<&Path>,
        space: Arc<Space>,
        cache: usize,
    ) -> Result<Self, StoreError> {
        let Some(streams) = state.replication() else { return Self::open(root, space, cache) };
        let (objects, mut folder) = (Self::new(root, space.clone(), cache), Folder::make(root)?);
        folder.commons =
            Some(Commons::new(state.clone(), streams.clone(), &folder.objects)?.into());
        *objects.0.books.lock() = Some(Books::open(folder, objects.0.known.clone(), space)?);
        objects.0.has_had_any.store(true, Relaxed);
        Ok(objects)
    }

    /// False if it has never had an object. This does not wait.
    pub fn has_had_any(&self) -> bool {
        self.0.has_had_any.load(Relaxed)
    }

    /// Lets go of an object that another worker has removed from the cluster, unless it is held here.
    pub fn forget(&self, id: ObjectId) -> bool {
        let Some(books) = self.books() else { return true };
        let is_back = books.folder.commons.as_ref().is_some_and(|commons| commons.has(id));
        is_back || self.0.known.forget(id, u64::MAX) && books.remove_file(id).is_ok()
    }

    /// Writes down the uses so far, if that is due. Other workers of a cluster go by those.
    pub fn record_uses(&self) {
        if self.should_record(now()) {
            self.0.recorded.store(now(), Relaxed);
            self.books().iter_mut().for_each(|books| books.record_uses());
        }
    }

    /// Those that this process holds, or has used within `age`. The index may not show that yet.
    pub fn in_use(&self, age: Option<Duration>) -> Vec<ObjectId> {
        self.0.known.in_use(age.map_or(u64::MAX, |age| now().saturating_sub(millis(age))))
    }

    /// What [`Self::get`] gives, if the object has been used lately. Outside a cluster this makes no system call.
    pub fn at_hand(&self, id: ObjectId) -> Option<Arc<Handle>> {
        let now = Some(now()).filter(|&now| !self.should_record(now))?;
        let entry = self.0.known.get(id, now).filter(|entry| !entry.is_withdrawn())?;
        Some(Arc::new(Handle::new(entry, self.0.known.clone())))
    }

    /// A handle, which keeps the object from being removed. None of its bytes are read.
    pub fn get(&self, id: ObjectId) -> Result<Arc<Handle>, ObjectError> {
        self.at_hand(id).map_or_else(|| self.find(id, Some(now())).map(Arc::new), Ok)
    }

    /// Describes an object. That does not count as a use.
    pub fn info(&self, id: ObjectId) -> Result<ObjectInfo, ObjectError> {
        let row = self.books_of(id)?.row(id)?;
        Ok(self.describe(id, row))
    }

    /// Describes the first `limit` objects whose ids come `after` that one.
    pub fn list(
        &self,
        after: Option<ObjectId>,
        limit: usize,
    ) -> Result<Vec<ObjectInfo>, ObjectError> {
        let Some(mut books) = self.books() else { return Ok(Vec::new()) };
        let rows = books.index.page(after, limit)?;
        Ok(rows.into_iter().map(|(id, row)| self.describe(id, row)).collect())
    }

    /// Pins an object, or takes its pin away.
    pub fn pin(&self, id: ObjectId, is_pinned: bool) -> Result<ObjectInfo, ObjectError> {
        let mut books = self.books_of(id)?;
        let row = Row { is_pinned, ..books.row(id)? };
        books.commit(&[(id, Some(row))], |_, _| ObjectChange::Pin(is_pinned))?;
        books.note(id);
        Ok(self.describe(id, row))
    }

    /// Reads all of an object's file, whatever is known of it, and checks it against its id.
    pub fn verify(&self, id: ObjectId) -> Result<(), ObjectError> {
        self.find(id, None)?.verify()
    }

    /// Removes an object that is neither pinned nor held.
    pub fn delete(&self, id: ObjectId) -> Result<(), ObjectError> {
        self.delete_unless(id, || Ok(None))
    }

    /// The same, unless `needed_by` names a run. No run can come by the object while that is asked.
    pub fn delete_unless(
        &self,
        id: ObjectId,
        needed_by: impl FnOnce() -> Result<Option<RunId>, StoreError>,
    ) -> Result<(), ObjectError> {
        let mut books = self.books_of(id)?;
        if books.row(id)?.is_pinned {
            Err(ObjectError::Pinned(id))
        } else if !self.0.known.forget(id, u64::MAX) {
            Err(ObjectError::Held(id))
        } else if let Some(run) = needed_by()? {
            Err(ObjectError::Logged(id, run))
        } else {
            books.remove(&[id], u64::MAX)?;
            // Another worker of a cluster may have pinned it first.
            let is_kept = books.folder.commons.as_ref().is_some_and(|it| it.has(id))
                && books.row(id).is_ok_and(|row| row.is_pinned);
            if is_kept { Err(ObjectError::Pinned(id)) } else { Ok(()) }
        }
    }

    /// A reference to all of an object.
    pub fn reference(&self, id: ObjectId) -> Result<Item, ObjectError> {
        Ok(Item::of_object(self.get(id)?))
    }

    fn new(root: Option<&Path>, space: Arc<Space>, cache: usize) -> Self {
        Self(Arc::new(Shared {
            root: root.map(Path::to_owned),
            books: Mutex::default(),
            has_had_any: false.into(),
            known: Arc::new(Known::new(cache)),
            quota: Quota::new(space),
            collecting: Mutex::default(),
            recorded: now().into(),
        }))
    }

    /// Asks the index. The object counts as `used` then, if that is given.
    fn find(&self, id: ObjectId, used: Option<u64>) -> Result<Handle, ObjectError> {
        let mut books = self.books_of(id)?;
        let row = books.row(id)?;
        let handle = books.handle(id, row, used);
        if let Some(now) = used.filter(|&now| self.should_record(now)) {
            self.0.recorded.store(now, Relaxed);
            books.record_uses();
        }
        Ok(handle)
    }

    fn should_record(&self, now: u64) -> bool {
        now.abs_diff(self.0.recorded.load(Relaxed)) > millis(RECORD_EVERY)
    }

    fn describe(&self, id: ObjectId, row: Row) -> ObjectInfo {
        let used = self.0.known.last_use(id).unwrap_or(0).max(row.used);
        let used = UNIX_EPOCH + Duration::from_millis(used);
        ObjectInfo { id, size: row.size, is_pinned: row.is_pinned, used }
    }

    fn books(&self) -> Option<MappedMutexGuard<'_, Books>> {
        MutexGuard::try_map(self.0.books.lock(), Option::as_mut).ok()
    }

    fn books_of(&self, id: ObjectId) -> Result<MappedMutexGuard<'_, Books>, ObjectError> {
        self.books().ok_or(ObjectError::Unknown(id))
    }

    fn make_books(&self) -> Result<MappedMutexGuard<'_, Books>, StoreError> {
        let Shared { root, books, known, quota, .. } = &*self.0;
        let mut place = books.lock();
        let books = match place.take() {
            Some(books) => books,
            None => {
                Books::open(Folder::make(root.as_deref())?, known.clone(), quota.space.clone())?
            }
        };
        self.0.has_had_any.store(true, Relaxed);
        Ok(MutexGuard::map(place, |place| place.insert(books)))
    }
}

/// A temporary store, with no quota and no cache.
impl Default for Objects {
    fn default() -> Self {
        Self::new(None, Arc::new(Space::new(None)), 0)
    }
}
