//! The methods of a dispatcher that store, read and remove objects.

use std::ops::Range;
use std::time::Duration;

use dandelion_data::{Bytes, Error, Item, Object, ObjectId};
use dandelion_store::objects::{Collected, ObjectInfo};

use crate::dispatcher::{Dispatcher, DispatcherExt};

/// Objects are bytes that are named by their hash. They are kept in the data folder, or else in a
/// temporary one that goes with the dispatcher. These methods block on the disk.
impl Dispatcher {
    /// Stores `bytes`, and returns their id once they are on disk.
    pub fn put_object(&self, bytes: impl Into<Bytes>) -> Result<ObjectId, Error> {
        let bytes = bytes.into();
        let stored = self.executor().objects.put(&[Item::new(bytes.clone())])?;
        Ok(stored.first().map_or_else(|| ObjectId::of(&bytes), |object| object.id()))
    }

    /// A reference to an object, to give to a run. It is read only if a function needs its bytes, and
    /// cannot be removed while the item lives.
    pub fn object(&self, id: ObjectId) -> Result<Item, Error> {
        Ok(self.executor().objects.reference(id)?)
    }

    /// The bytes of an object at `range`. What lies past the end is left off.
    pub fn read_object(&self, id: ObjectId, range: Range<usize>) -> Result<Bytes, Error> {
        Ok(self.executor().objects.get(id)?.load(range)?.data().clone())
    }

    /// Describes the first `limit` objects whose ids come `after` that one.
    pub fn list_objects(
        &self,
        after: Option<ObjectId>,
        limit: usize,
    ) -> Result<Vec<ObjectInfo>, Error> {
        Ok(self.executor().objects.list(after, limit)?)
    }

    /// Pins an object, or takes its pin away.
    pub fn pin_object(&self, id: ObjectId, is_pinned: bool) -> Result<ObjectInfo, Error> {
        Ok(self.executor().objects.pin(id, is_pinned)?)
    }

    /// Removes an object that is neither pinned, nor in use, nor in the log of an unfinished run.
    pub fn delete_object(&self, id: ObjectId) -> Result<(), Error> {
        self.executor().delete_object(id)
    }

    /// Removes every object except those that are pinned, in use, in the log of a run, or were stored
    /// or used within `age`, and those whose ids are written in one that stays, in the shared state, in
    /// what is registered or cached, or in what a run has been given.
    pub fn collect_objects(&self, age: Duration) -> Result<Collected, Error> {
        self.executor().collect_objects(age, false)
    }
}
