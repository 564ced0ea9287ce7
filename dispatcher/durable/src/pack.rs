//! Packs sets for a run's log: inline if they are small, and otherwise in an object of the run's
//! own.

use std::borrow::Cow;
use std::sync::Arc;

use dandelion_data::units::Size;
use dandelion_data::{Code, Error, Item, LARGE, Object, Set};
use dandelion_executor::{Executor, load};
use dandelion_io_functions::state::unpack;
use dandelion_store::objects::{Handle, ObjectError, Objects};
use dandelion_store::state::{RunId, StoredContent, StoredItem, StoredSets};

/// Sets with more bytes than this have them in an object.
const INLINE: usize = 256 << 10;

/// The most that the names and places of their items may take.
const MAX_TABLE: usize = 64 << 20;

/// A large item starts on a page boundary, so that engines can map it.
const ALIGNMENT: usize = 4096;

pub(crate) struct Packed {
    pub stored: StoredSets,
    /// Keeps the backing object from being collected until the log refers to it.
    _object: Option<Arc<Handle>>,
}

pub(crate) async fn pack(executor: &Executor, run: RunId, sets: &[Set]) -> Result<Packed, Error> {
    let is_remote =
        |item: &Item| item.reference().is_some_and(|it| it.object.remote_holder().is_some());
    let mut sets = Cow::Borrowed(sets);
    if sets.iter().flatten().any(is_remote) {
        // A remote item would not outlast the worker that holds it.
        let remote = sets.to_mut().iter_mut().filter(|set| set.iter().any(is_remote));
        load(remote.collect(), &executor.buffers).await?;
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
        let stored = describe(sets, |item| StoredContent::Bytes(item.data().clone()));
        return Ok(Packed { stored, _object: None });
    }
    let (objects, sets) = (executor.objects.clone(), sets.to_vec());
    Ok(executor.state.background().run(move || store(&objects, run, &sets)).await?)
}

/// Whether `logged` describes `sets`.
pub(crate) async fn has_same_items(
    executor: &Executor,
    logged: StoredSets,
    sets: &[Set],
) -> Result<bool, Error> {
    let logged = unpack(&executor.objects, logged).await?;
    if !logged.iter().map(|set| set.len()).eq(sets.iter().map(|set| set.len())) {
        return Ok(false);
    }
    for (one, other) in logged.iter().flatten().zip(sets.iter().flatten()) {
        if one.reference().is_some() && one == other {
            continue;
        }
        let mut both = Set::from(vec![one.clone(), other.clone()]);
        load(vec![&mut both], &executor.buffers).await?;
        if (one.name(), one.key(), both[0].data()) != (other.name(), other.key(), both[1].data()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `place` gets each item that is not a reference, in order.
fn describe(sets: &[Set], mut place: impl FnMut(&Item) -> StoredContent) -> StoredSets {
    let mut item = |item: &Item| StoredItem {
        name: item.name().into(),
        key: item.own_key(),
        content: match item.reference() {
            Some(it) => StoredContent::Object(*it.object.id().as_bytes(), it.range.clone()),
            None => place(item),
        },
    };
    StoredSets {
        sets: sets.iter().map(|set| set.iter().map(&mut item).collect()).collect(),
        backing_object: None,
    }
}

/// The object ends with the run's id, so no other run has the same one, and it can be deleted with
/// the run.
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
    let stored = describe(sets, |_| StoredContent::Object(id, ranges.next().unwrap_or_default()));
    Ok(Packed { stored: StoredSets { backing_object: Some(id), ..stored }, _object: Some(object) })
}
