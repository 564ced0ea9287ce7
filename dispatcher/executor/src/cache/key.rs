//! The key of a cached result: a hash of the code, its settings and the inputs.

use blake3::{Hash, Hasher};
use dandelion_data::{Item, Set};

/// Up to this many bytes are hashed on the thread that asks, in a few microseconds.
const MAX_INLINE: usize = 32 << 10;

/// The key for a call on `inputs` of what has this `fingerprint`. A reference is hashed by its
/// object's id and its range, and is not loaded.
pub async fn key(fingerprint: Hash, inputs: &[Set]) -> Hash {
    let cost = |item: &Item| {
        Item::OVERHEAD + if item.known_id().is_some() { 0 } else { item.data().len() }
    };
    let mut costs = inputs.iter().flatten().map(cost);
    if costs.try_fold(MAX_INLINE, usize::checked_sub).is_some() {
        return hash(&fingerprint, inputs);
    }
    let inputs = inputs.to_vec();
    blocking::unblock(move || hash(&fingerprint, &inputs)).await
}

fn hash(fingerprint: &Hash, inputs: &[Set]) -> Hash {
    let mut hasher = Hasher::new_keyed(fingerprint.as_bytes());
    for set in inputs {
        hasher.update(&set.len().to_le_bytes());
        for item in set {
            // A composition may give an item back, and a loop then treats it by whether it has a key.
            let key = item.own_key().map_or(usize::MAX, |key| key as usize);
            let (id, start) = match item.reference() {
                Some(reference) => (reference.object.id(), reference.range.start),
                None => (item.id(), 0),
            };
            let numbers = [key, start, item.size(), item.name().len()].map(usize::to_le_bytes);
            hasher
                .update(numbers.as_flattened())
                .update(item.name().as_bytes())
                .update(id.as_bytes());
        }
    }
    hasher.finalize()
}
