//! A tenant's objects, for embedders and for compositions.

mod functions;
mod mentions;
mod range;
mod roots;

use std::ops::Range;
use std::time::Duration;

use dandelion_data::{Bytes, Item, Object, ObjectId};
use dandelion_store::objects::{Collected, ObjectError, ObjectInfo, Objects, Roots};
use futures_lite::future::block_on;

use crate::{Dispatcher, Error};
pub(crate) use functions::with_object_functions;
pub(crate) use mentions::{Mentioned, Mentioner, Mentions};

/// Small objects are kept in memory, up to this part of the size of the data budget.
pub(crate) const CACHE_PART: usize = 16;

/// Objects are bytes that are named by their hash. They are kept in the data folder, or else in a
/// temporary one that goes with the dispatcher. These methods block on the disk.
impl Dispatcher {
    /// Stores `bytes`, and returns their id once they are on disk.
    pub fn put_object(&self, bytes: impl Into<Bytes>) -> Result<ObjectId, Error> {
        let bytes = bytes.into();
        let stored = self.0.objects.put(&[Item::new(bytes.clone())])?;
        Ok(stored.first().map_or_else(|| ObjectId::of(&bytes), |object| object.id()))
    }

    /// A reference to an object, to give to a run. It is read only if a function needs its bytes, and
    /// cannot be removed while the item lives.
    pub fn object(&self, id: ObjectId) -> Result<Item, Error> {
        Ok(self.0.objects.reference(id)?)
    }

    /// The bytes of an object at `range`. What lies past the end is left off.
    pub fn read_object(&self, id: ObjectId, range: Range<usize>) -> Result<Bytes, Error> {
        Ok(self.0.objects.get(id)?.load(range)?.data().clone())
    }

    /// Describes the first `limit` objects whose ids come `after` that one.
    pub fn list_objects(
        &self,
        after: Option<ObjectId>,
        limit: usize,
    ) -> Result<Vec<ObjectInfo>, Error> {
        Ok(self.0.objects.list(after, limit)?)
    }

    /// Pins an object, or takes its pin away.
    pub fn pin_object(&self, id: ObjectId, is_pinned: bool) -> Result<ObjectInfo, Error> {
        Ok(self.0.objects.pin(id, is_pinned)?)
    }

    /// Removes an object that is neither pinned, nor in use, nor in the log of an unfinished run.
    pub fn delete_object(&self, id: ObjectId) -> Result<(), Error> {
        self.hold_code()?;
        if self.objects_in_use_elsewhere(None)?.contains(&id) {
            return Err(ObjectError::Held(id).into());
        }
        let run = || Ok(block_on(self.0.state.read(|view| view.run_holding(id)))?);
        self.0.objects.delete_unless(id, run)?;
        block_on(self.spread_the_word())
    }

    /// Removes every object except those that are pinned, in use, in the log of a run, or were stored
    /// or used within `age`, and those whose ids are written in one that stays, in the shared state, in
    /// what is registered or cached, or in what a run has been given.
    pub fn collect_objects(&self, age: Duration) -> Result<Collected, Error> {
        self.collect(age, false)
    }

    /// The same, but a dry run only counts.
    #[doc(hidden)]
    pub fn collect(&self, age: Duration, is_dry: bool) -> Result<Collected, Error> {
        self.hold_code()?;
        let roots = |roots: &mut Roots<'_>| {
            self.objects_in_use_elsewhere(Some(age))?.into_iter().for_each(|id| roots.keep(id));
            roots::keep_all(&self.0, roots)
        };
        let collected = self.0.objects.collect(age, is_dry, roots)?;
        block_on(self.spread_the_word()).map(|()| collected)
    }

    /// A cluster's code is kept as objects, and other workers may have registered some or started runs.
    fn hold_code(&self) -> Result<(), Error> {
        if self.0.remote.is_some() {
            self.0.durable.editions.hold_all(&self.0)?;
            self.0.registry.refresh()?;
        }
        Ok(())
    }

    /// The store itself, which also streams.
    #[doc(hidden)]
    pub fn objects(&self) -> &Objects {
        &self.0.objects
    }
}
