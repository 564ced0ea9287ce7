//! A concurrent mark-and-sweep garbage collector for objects.
//!
//! The roots are the objects that are pinned, held or recently used, and those that the caller
//! names. An object is also live if its id appears in the bytes of a live object.
//!
//! The store stays in use during a collection. An unmarked object is first dropped from the cache,
//! so any access to it goes through the inventory, which records it. That is the collector's
//! barrier.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::ObjectId;

use super::folder::Folder;
use super::id_scanner::IdScanner;
use super::inventory::Inventory;
use super::read::Entry;
use super::{ObjectError, Objects, millis, now};

/// How many objects are examined or removed under one hold of the inventory's lock.
const BATCH: usize = 4096;

/// What a collection did, or would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collected {
    /// How many objects were removed.
    pub removed: usize,
    /// How many bytes those had.
    pub bytes: usize,
    /// How many are left.
    pub kept: usize,
}

/// Receives the roots that are known only outside the store.
pub struct Roots<'a>(&'a mut Marks);

struct Marks {
    folder: Arc<Folder>,
    /// The candidates for removal, with their sizes.
    unmarked: HashMap<ObjectId, usize>,
    marked: HashSet<ObjectId>,
    /// The marked objects that have not been scanned for ids yet.
    worklist: Vec<(ObjectId, usize)>,
}

impl Objects {
    /// Removes the objects that are not live. One that was used within `age` is a root. A dry run
    /// only counts.
    ///
    /// `roots` adds further roots, and is called only if something might be removed. It is called
    /// after the check for open handles, so it sees any reference that replaced a handle before
    /// then.
    pub fn collect<E: From<ObjectError>>(
        &self,
        age: Duration,
        is_dry: bool,
        roots: impl FnOnce(&mut Roots<'_>) -> Result<(), E>,
    ) -> Result<Collected, E> {
        let _alone = self.0.collecting.lock();
        let Some(mut inventory) = self.inventory() else { return Ok(Collected::default()) };
        inventory.record_uses();
        inventory.accessed = Some(Vec::new());
        let (unmarked, marked, worklist) = Default::default();
        let mut marks = Marks { folder: inventory.folder.clone(), unmarked, marked, worklist };
        drop(inventory);
        let cutoff = now().saturating_sub(millis(age));
        let result = self.mark_roots(&mut marks, cutoff).map_err(E::from).and_then(|()| {
            if !marks.unmarked.is_empty() {
                roots(&mut Roots(&mut marks))?;
            }
            Ok(self.sweep(&mut marks, cutoff, is_dry)?)
        });
        self.inventory().iter_mut().for_each(|inventory| inventory.accessed = None);
        result
    }

    fn mark_roots(&self, marks: &mut Marks, cutoff: u64) -> Result<(), ObjectError> {
        let mut after = None;
        loop {
            let mut inventory = self.open_inventory()?;
            let page = inventory.index.page(after, BATCH)?;
            let Some(&(last, _)) = page.last() else { return Ok(()) };
            after = Some(last);
            for (id, row) in page {
                if row.is_pinned || row.used > cutoff || !self.0.cache.forget(id, cutoff) {
                    marks.mark(id, row.size);
                } else {
                    marks.unmarked.insert(id, row.size);
                }
            }
        }
    }

    fn sweep(
        &self,
        marks: &mut Marks,
        cutoff: u64,
        is_dry: bool,
    ) -> Result<Collected, ObjectError> {
        let mut collected = Collected::default();
        loop {
            // Most of the tracing happens without the inventory's lock. A second pass under the
            // lock catches up.
            marks.mark_accessed(&mut *self.open_inventory()?)?;
            marks.trace(|id| Ok(self.open_inventory()?.index.get(id)?.is_some()))?;
            let mut inventory = self.open_inventory()?;
            marks.mark_accessed(&mut inventory)?;
            marks.trace(|id| Ok(inventory.index.get(id)?.is_some()))?;

            let batch: Vec<_> = marks.unmarked.extract_if(|_, _| true).take(BATCH).collect();
            if batch.is_empty() {
                return Ok(Collected { kept: marks.marked.len(), ..collected });
            } else if !is_dry {
                inventory.remove(&batch.iter().map(|&(id, _)| id).collect::<Vec<_>>(), cutoff)?;
            }
            collected.removed += batch.len();
            collected.bytes += batch.iter().map(|(_, size)| size).sum::<usize>();
        }
    }
}

impl Marks {
    fn mark(&mut self, id: ObjectId, size: usize) {
        self.unmarked.remove(&id);
        if self.marked.insert(id) {
            self.worklist.push((id, size));
        }
    }

    fn keep(&mut self, id: ObjectId) {
        self.unmarked.get(&id).copied().into_iter().for_each(|size| self.mark(id, size));
    }

    fn mark_accessed(&mut self, inventory: &mut Inventory) -> Result<(), ObjectError> {
        for id in inventory.accessed.replace(Vec::new()).unwrap_or_default() {
            inventory.index.get(id)?.into_iter().for_each(|row| self.mark(id, row.size));
        }
        Ok(())
    }

    /// Marks everything that the marked objects refer to. A damaged object's references are
    /// unknown, so it fails the collection if it still `exists`.
    fn trace(
        &mut self,
        mut exists: impl FnMut(ObjectId) -> Result<bool, ObjectError>,
    ) -> Result<(), ObjectError> {
        while !self.unmarked.is_empty()
            && let Some((id, size)) = self.worklist.pop()
        {
            let mut scanner = IdScanner::default();
            let read = Entry::new(id, size, self.folder.clone()).scan(|piece| {
                scanner.find(piece, |link| self.keep(link));
                Ok(())
            });
            if read.is_err() && exists(id)? {
                return read;
            }
        }
        Ok(())
    }
}

impl Roots<'_> {
    /// Makes this object a root.
    pub fn keep(&mut self, id: ObjectId) {
        self.0.keep(id);
    }

    /// Returns a function to feed a text to, in chunks. Every object whose id appears in the text
    /// becomes a root.
    pub fn scanner(&mut self) -> impl FnMut(&[u8]) {
        let mut scanner = IdScanner::default();
        move |piece| scanner.find(piece, |id| self.0.keep(id))
    }

    /// The objects that are not marked yet.
    pub fn unmarked(&self) -> Vec<ObjectId> {
        self.0.unmarked.keys().copied().collect()
    }
}
