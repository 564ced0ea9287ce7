//! A copy-on-write map from names. It is split into reference-counted shards, so a clone shares
//! every shard that it has not changed.

use std::collections::HashMap;
use std::sync::Arc;

/// A clone increments this many reference counts, and a change copies one shard.
const SHARDS: usize = 256;

type Shard<V> = HashMap<Arc<str>, V>;

#[derive(Clone)]
pub(crate) struct CowMap<V>(Box<[Option<Arc<Shard<V>>>; SHARDS]>);

impl<V> Default for CowMap<V> {
    fn default() -> Self {
        Self(Box::new([const { None }; SHARDS]))
    }
}

impl<V: Clone> CowMap<V> {
    pub fn get(&self, name: &str) -> Option<&V> {
        self.0[shard_of(name)].as_ref()?.get(name)
    }

    /// The shard that `name` belongs in, which is copied first if it is shared.
    pub fn shard_mut(&mut self, name: &str) -> &mut Shard<V> {
        Arc::make_mut(self.0[shard_of(name)].get_or_insert_default())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.0.iter().flatten().flat_map(|shard| shard.iter()).map(|(name, value)| (&**name, value))
    }
}

/// The hash is cheap, since every request computes it. Names that are chosen to collide slow down
/// only their owner's changes.
#[inline]
fn shard_of(name: &str) -> usize {
    name.bytes().fold(0, |sum: usize, byte| sum.wrapping_mul(31).wrapping_add(byte.into())) % SHARDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_copies_few_names_and_leaves_the_original() {
        let mut first = CowMap::default();
        for number in 0..10_000 {
            let name = format!("f{number}");
            first.shard_mut(&name).insert(name.into(), Arc::new(number));
        }
        let mut second = first.clone();
        second.shard_mut("f7").remove("f7");
        assert_eq!((first.get("f7"), second.get("f7")), (Some(&Arc::new(7)), None));
        let copied = first.iter().filter(|(_, value)| Arc::strong_count(value) > 1).count();
        assert!(copied < 100, "{copied}");
    }
}
