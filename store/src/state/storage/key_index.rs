//! Abbreviated keys, which let a search of a node read a few cache lines and not one or two for each step.

use std::cmp::Ordering;
use std::sync::OnceLock;

use super::Slice;

/// The memory of an index for each key.
pub const BYTES_PER_KEY: usize = size_of::<u64>();

/// An index of sorted keys, which is built by the first search.
#[derive(Clone, Default)]
pub struct KeyIndex(OnceLock<Abbreviated>);

#[derive(Clone)]
struct Abbreviated {
    /// What all the keys begin with.
    prefix: Slice,
    /// The eight bytes of each that come next.
    heads: Box<[u64]>,
}

impl KeyIndex {
    /// How many keys are below `key`, or with [`Ordering::is_le`] for `is_before`, not above it. The `len` keys that
    /// `key_at` gives must be the same at each call.
    pub fn partition_point<'a>(
        &self,
        key: &[u8],
        is_before: impl Fn(Ordering) -> bool,
        (len, key_at): (usize, impl Fn(usize) -> &'a [u8]),
    ) -> usize {
        let Abbreviated { prefix, heads } = self.0.get_or_init(|| Abbreviated::of(len, &key_at));
        let (start, rest) = key.split_at(key.len().min(prefix.len()));
        match start.cmp(prefix) {
            Ordering::Less => return 0,
            Ordering::Greater => return len,
            Ordering::Equal => {}
        }
        let head = head_of(rest);
        let mut low = heads.partition_point(|&it| it < head);
        let mut high = low + heads[low..].iter().take_while(|&&it| it == head).count();
        while low < high {
            let middle = low.midpoint(high);
            if is_before(key_at(middle).cmp(key)) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

impl Abbreviated {
    fn of<'a>(len: usize, key_at: impl Fn(usize) -> &'a [u8]) -> Self {
        let [first, last] =
            len.checked_sub(1).map(|last| [0, last].map(&key_at)).unwrap_or_default();
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let head = |index| head_of(key_at(index).get(shared..).unwrap_or_default());
        Self { prefix: first[..shared].into(), heads: (0..len).map(head).collect() }
    }
}

/// Zeros fill it up, so the heads of sorted keys are sorted too.
fn head_of(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(
        bytes
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))),
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            let mut key = |start: usize| {
                let rest = Vec::from_iter(
                    (0..random.usize(..12)).map(|_| [0, 0, 0, 1, 255][random.usize(..5)]),
                );
                [vec![1; start], rest].concat()
            };
            let keys = Vec::from_iter(BTreeSet::from_iter((0..round % 40).map(|_| key(round % 7))));
            let index = KeyIndex::default();
            for wanted in (0..50).map(|it| key(it % 8)).chain(keys.clone()) {
                for is_before in [Ordering::is_lt, Ordering::is_le] {
                    let found = index.partition_point(
                        &wanted,
                        is_before,
                        (keys.len(), |at: usize| &keys[at][..]),
                    );
                    assert_eq!(
                        found,
                        keys.partition_point(|it| is_before(it.cmp(&wanted))),
                        "{wanted:?} in {keys:?}"
                    );
                }
            }
        }
    }
}
