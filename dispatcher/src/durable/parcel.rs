//! Sets and errors on their way into a run's log, and out again.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use dandelion_data::units::Size;
use dandelion_data::{Item, LARGE, Object, ObjectId, Set};
use dandelion_store::objects::{Handle, ObjectError, Objects};
use dandelion_store::state::{RunId, StoredContent, StoredItem, StoredSets};

use crate::dispatcher::Shared;
use crate::load::load;
use crate::{Code, Error};

/// Sets with more bytes than this have them in an object.
const INLINE: usize = 256 << 10;

/// The most that the names and places of their items may take.
const MAX_TABLE: usize = 64 << 20;

/// So that engines can map a large item.
const ALIGNMENT: usize = 4096;

pub(crate) struct Packed {
    pub parcel: StoredSets,
    /// Keeps its own object until the log does.
    _object: Option<Arc<Handle>>,
}

pub(super) async fn pack(shared: &Shared, run: RunId, sets: &[Set]) -> Result<Packed, Error> {
    let is_lent = |item: &Item| item.reference().is_some_and(|it| it.object.lender().is_some());
    let mut sets = Cow::Borrowed(sets);
    if sets.iter().flatten().any(is_lent) {
        // What another worker has lent would not outlast that.
        let lent = sets.to_mut().iter_mut().filter(|set| set.iter().any(is_lent));
        load(lent.collect(), &shared.buffers).await?;
    }
    let (sets, items) = (&*sets, || sets.iter().flatten());
    if items().map(|item| 56 + item.name().len()).sum::<usize>() > MAX_TABLE {
        let detail = format!(
            "a durable run can log {} of names and places in one step, about a million items; pass \
             fewer at once",
            Size::of(MAX_TABLE)
        );
        return Err(Error::new(Code::LimitExceeded, detail));
    } else if items().map(|item| item.data().len()).sum::<usize>() <= INLINE {
        let parcel = describe(sets, |item| StoredContent::Bytes(item.data().clone()));
        return Ok(Packed { parcel, _object: None });
    }
    let (objects, sets) = (shared.objects.clone(), sets.to_vec());
    Ok(blocking::unblock(move || store(&objects, run, &sets)).await?)
}

pub(crate) async fn unpack(shared: &Shared, parcel: StoredSets) -> Result<Vec<Set>, Error> {
    let (objects, may_block) = (shared.objects.clone(), parcel.objects().next().is_some());
    Ok(crate::io::disk::aside(may_block, move || open(&objects, parcel)).await?)
}

/// The same, here and now.
pub(super) fn open(objects: &Objects, parcel: StoredSets) -> Result<Vec<Set>, ObjectError> {
    let mut wholes = HashMap::new();
    let mut item = |StoredItem { name, key, content }| {
        let item = match content {
            StoredContent::Bytes(bytes) => Item::new(bytes),
            StoredContent::Object(id, range) => match wholes.entry(id) {
                Entry::Occupied(whole) => Item::slice(whole.get(), range),
                Entry::Vacant(slot) => {
                    slot.insert(objects.reference(ObjectId::from_bytes(id))?).slice(range)
                }
            },
        };
        Ok(key.into_iter().fold(item.with_name(&name), Item::with_key))
    };
    parcel.sets.into_iter().map(|set| set.into_iter().map(&mut item).collect()).collect()
}

/// `place` gets each item that is not a reference, in order.
fn describe(sets: &[Set], mut place: impl FnMut(&Item) -> StoredContent) -> StoredSets {
    let mut piece = |item: &Item| StoredItem {
        name: item.name().into(),
        key: item.own_key(),
        content: match item.reference() {
            Some(it) => StoredContent::Object(*it.object.id().as_bytes(), it.range.clone()),
            None => place(item),
        },
    };
    StoredSets {
        sets: sets.iter().map(|set| set.iter().map(&mut piece).collect()).collect(),
        backing_object: None,
    }
}

/// The object ends with the run's id, so it is nobody else's, and can go when the run does.
fn store(objects: &Objects, run: RunId, sets: &[Set]) -> Result<Packed, ObjectError> {
    let (mut writer, mut small, mut ranges, mut end) =
        (objects.writer(0)?, Vec::new(), Vec::new(), 0_usize);
    for data in sets.iter().flatten().filter(|item| item.reference().is_none()).map(Item::data) {
        let start = if data.len() < LARGE { end } else { end.next_multiple_of(ALIGNMENT) };
        small.resize(small.len() + start - end, 0);
        end = start + data.len();
        ranges.push(start..end);
        if small.len() + data.len() <= INLINE {
            small.extend_from_slice(data);
        } else {
            writer.append(&std::mem::take(&mut small))?;
            writer.append(data)?;
        }
    }
    writer.append(&[&small[..], run.to_string().as_bytes()].concat())?;
    let (object, mut ranges) = (writer.finish(false)?, ranges.into_iter());
    let id = *object.id().as_bytes();
    let parcel = describe(sets, |_| StoredContent::Object(id, ranges.next().unwrap_or_default()));
    Ok(Packed { parcel: StoredSets { backing_object: Some(id), ..parcel }, _object: Some(object) })
}
