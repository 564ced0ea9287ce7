//! Loads the bytes of items that are references to objects, as late as possible and off the
//! engines' threads.

use std::sync::Arc;

use dandelion_buffers::Buffers;
use dandelion_compute_drivers::{Chain, Input};
use dandelion_data::{Bytes, Error, Item, Reservation, Set};

/// Bytes that have been read from disk, with their reservation in the data budget.
struct Charged {
    bytes: Bytes,
    _held: Reservation,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The inputs of a chain that do not come from within it.
pub(crate) fn inputs_of(chain: &mut Chain) -> impl Iterator<Item = &mut Set> {
    chain.iter_mut().flat_map(|call| &mut call.inputs).filter_map(|input| match input {
        Input::Set(set) => Some(set),
        Input::Previous { .. } => None,
    })
}

/// The inputs of a chain's first call.
pub fn first_inputs(chain: &Chain) -> impl Iterator<Item = &Set> {
    let first = chain.first().into_iter().flat_map(|call| &call.inputs);
    first.filter_map(|input| if let Input::Set(set) = input { Some(set) } else { None })
}

/// Loads the references that are cached in memory, and says whether that was all of them.
#[inline]
pub(crate) fn load_at_hand<'a>(sets: impl IntoIterator<Item = &'a mut Set>) -> bool {
    let mut is_all = true;
    for set in sets.into_iter().filter(|set| has_references(set)) {
        *set = set.iter().map(at_hand).collect();
        is_all &= !has_references(set);
    }
    is_all
}

/// Loads every reference in `sets`.
pub async fn load(sets: Vec<&mut Set>, buffers: &Arc<Buffers>) -> Result<(), Error> {
    for set in sets {
        if !load_at_hand([&mut *set]) {
            // A few at a time, so that a run that is dropped leaves no thread working for long.
            let mut items = Vec::with_capacity(set.len());
            for start in (0..set.len()).step_by(16) {
                let (some, buffers) = (set.slice(start..start + 16), buffers.clone());
                let all = move || some.iter().map(|item| from_disk(item, &buffers)).collect();
                items.append(&mut blocking::unblock::<Result<_, Error>, _>(all).await?);
            }
            *set = items.into();
        }
    }
    Ok(())
}

#[inline]
fn has_references(set: &Set) -> bool {
    set.iter().any(|item| item.reference().is_some())
}

fn at_hand(item: &Item) -> Item {
    let loaded = item.reference().and_then(|it| it.object.cached(it.range.clone()));
    loaded.map_or_else(|| item.clone(), |loaded| item.holding(loaded))
}

fn from_disk(item: &Item, buffers: &Buffers) -> Result<Item, Error> {
    let Some(reference) = item.reference() else { return Ok(item.clone()) };
    let mut loaded = buffers.adopt(reference.object.load(reference.range.clone())?)?;
    if loaded.place().is_none() {
        let mut held = buffers.memory().reservation();
        held.grow(loaded.size()).map_err(Error::from)?;
        loaded =
            Item::new(Bytes::from_owner(Charged { bytes: loaded.data().clone(), _held: held }));
    }
    Ok(item.holding(loaded))
}
