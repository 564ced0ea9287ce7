//! A stored file that has been mapped for a tenant, and counts among its large items.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use dandelion_data::{Buffer, Item, NoRoom, ObjectId, Reservation};

use crate::buffers::Buffers;
use crate::slot::reserve_one;

#[derive(Debug)]
struct Adopted {
    buffer: Arc<dyn Buffer>,
    _tenant: Reservation,
}

impl Buffers {
    /// Counts an item from [`map_file`](crate::map_file) against this tenant's limit on large items. Any
    /// small item is returned as it is.
    pub fn adopt(&self, item: Item) -> Result<Item, NoRoom> {
        let Some(place) = item.place() else { return Ok(item) };
        let adopted = Adopted { buffer: place.buffer.clone(), _tenant: reserve_one(&self.count)? };
        Ok(Item::in_buffer(Arc::new(adopted)).slice(place.range))
    }
}

impl Buffer for Adopted {
    fn bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    fn file(&self) -> Option<&File> {
        self.buffer.file()
    }

    fn id(&self) -> &OnceLock<ObjectId> {
        self.buffer.id()
    }
}
