//! Turns sets as the state and the logs of runs hold them back into items.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use dandelion_data::{Error, Item, ObjectId, Set};
use dandelion_store::objects::{ObjectError, Objects};
use dandelion_store::state::{StoredContent, StoredItem, StoredSets};

/// The sets that `stored` describes. Objects are looked up on a thread that may block.
pub async fn unpack(objects: &Objects, stored: StoredSets) -> Result<Vec<Set>, Error> {
    let (reader, may_block) = (objects.clone(), stored.objects().next().is_some());
    Ok(objects.background().run_if(may_block, move || open_stored(&reader, stored)).await?)
}

/// The same as [`unpack`], but it blocks.
pub fn open_stored(objects: &Objects, stored: StoredSets) -> Result<Vec<Set>, ObjectError> {
    let mut opened = HashMap::new();
    let mut item = |StoredItem { name, key, content }| {
        let item = match content {
            StoredContent::Bytes(bytes) => Item::new(bytes),
            StoredContent::Object(id, range) => match opened.entry(id) {
                Entry::Occupied(object) => Item::slice(object.get(), range),
                Entry::Vacant(slot) => {
                    slot.insert(objects.reference(ObjectId::from_bytes(id))?).slice(range)
                }
            },
        };
        Ok(key.into_iter().fold(item.with_name(&name), Item::with_key))
    };
    stored.sets.into_iter().map(|set| set.into_iter().map(&mut item).collect()).collect()
}
