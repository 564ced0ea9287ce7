//! Removes the objects that nothing wants.
//!
//! An object is *wanted* if it is pinned, held or was used lately, or if its id is written in the
//! bytes of a wanted object. The store stays open meanwhile: a doomed object is first forgotten, so
//! that any use of it goes through the books, which note it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::ObjectId;

use super::books::Books;
use super::folder::Folder;
use super::id_scanner::IdScanner;
use super::read::Entry;
use super::{ObjectError, Objects, millis, now};

/// How many objects are looked at or removed each time that the books are locked.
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

/// Where a collection is told of the objects that are wanted from outside the store.
pub struct Roots<'a>(&'a mut Marks);

struct Marks {
    folder: Arc<Folder>,
    /// Those that nothing has wanted so far, with their sizes.
    doomed: HashMap<ObjectId, usize>,
    wanted: HashSet<ObjectId>,
    /// Those that are wanted, and still to be searched for ids.
    unread: Vec<(ObjectId, usize)>,
}

impl Objects {
    /// Removes what is not wanted, where "lately" means within `age`. A dry run only counts.
    ///
    /// `roots` names further objects that are wanted, if any might be removed. It is asked late enough to
    /// know of any whose handle had been dropped when that was looked for.
    pub fn collect<E: From<ObjectError>>(
        &self,
        age: Duration,
        is_dry: bool,
        roots: impl FnOnce(&mut Roots<'_>) -> Result<(), E>,
    ) -> Result<Collected, E> {
        let _alone = self.0.collecting.lock();
        let Some(mut books) = self.books() else { return Ok(Collected::default()) };
        books.record_uses();
        books.noted = Some(Vec::new());
        let (doomed, wanted, unread) = Default::default();
        let mut marks = Marks { folder: books.folder.clone(), doomed, wanted, unread };
        drop(books);
        let cutoff = now().saturating_sub(millis(age));
        let result = self.mark(&mut marks, cutoff).map_err(E::from).and_then(|()| {
            if !marks.doomed.is_empty() {
                roots(&mut Roots(&mut marks))?;
            }
            Ok(self.sweep(&mut marks, cutoff, is_dry)?)
        });
        self.books().iter_mut().for_each(|books| books.noted = None);
        result
    }

    fn mark(&self, marks: &mut Marks, cutoff: u64) -> Result<(), ObjectError> {
        let mut after = None;
        loop {
            let mut books = self.make_books()?;
            let page = books.index.page(after, BATCH)?;
            let Some(&(last, _)) = page.last() else { return Ok(()) };
            after = Some(last);
            for (id, row) in page {
                if row.is_pinned || row.used > cutoff || !self.0.known.forget(id, cutoff) {
                    marks.want(id, row.size);
                } else {
                    marks.doomed.insert(id, row.size);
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
            // Nearly all the reading is done while others can use the books.
            marks.take_notes(&mut *self.make_books()?)?;
            marks.follow(|id| Ok(self.make_books()?.index.get(id)?.is_some()))?;
            let mut books = self.make_books()?;
            marks.take_notes(&mut books)?;
            marks.follow(|id| Ok(books.index.get(id)?.is_some()))?;

            let batch: Vec<_> = marks.doomed.extract_if(|_, _| true).take(BATCH).collect();
            if batch.is_empty() {
                return Ok(Collected { kept: marks.wanted.len(), ..collected });
            } else if !is_dry {
                books.remove(&batch.iter().map(|&(id, _)| id).collect::<Vec<_>>(), cutoff)?;
            }
            collected.removed += batch.len();
            collected.bytes += batch.iter().map(|(_, size)| size).sum::<usize>();
        }
    }
}

impl Marks {
    fn want(&mut self, id: ObjectId, size: usize) {
        self.doomed.remove(&id);
        if self.wanted.insert(id) {
            self.unread.push((id, size));
        }
    }

    fn spare(&mut self, id: ObjectId) {
        self.doomed.get(&id).copied().into_iter().for_each(|size| self.want(id, size));
    }

    fn take_notes(&mut self, books: &mut Books) -> Result<(), ObjectError> {
        for id in books.noted.replace(Vec::new()).unwrap_or_default() {
            books.index.get(id)?.into_iter().for_each(|row| self.want(id, row.size));
        }
        Ok(())
    }

    /// Wants all that the wanted objects link to. Nobody knows what a damaged one does, so that is an
    /// error for as long as it `exists`.
    fn follow(
        &mut self,
        mut exists: impl FnMut(ObjectId) -> Result<bool, ObjectError>,
    ) -> Result<(), ObjectError> {
        while !self.doomed.is_empty()
            && let Some((id, size)) = self.unread.pop()
        {
            let mut links = IdScanner::default();
            let read = Entry::new(id, size, self.folder.clone()).scan(|piece| {
                links.find(piece, |link| self.spare(link));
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
    /// Keeps this object.
    pub fn keep(&mut self, id: ObjectId) {
        self.0.spare(id);
    }

    /// Something to give the pieces of a text. It keeps the objects whose ids are written there.
    pub fn scanner(&mut self) -> impl FnMut(&[u8]) {
        let mut links = IdScanner::default();
        move |piece| links.find(piece, |id| self.0.spare(id))
    }

    /// The objects that nothing has kept so far.
    pub fn unmarked(&self) -> Vec<ObjectId> {
        self.0.doomed.keys().copied().collect()
    }
}
