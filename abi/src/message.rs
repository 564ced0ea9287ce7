//! The encoding of a call that a function makes, and of its reply. Binaries hold code for it, so it never changes.
//!
//! Every number is a little-endian `u32`, and nothing is padded.
//!
//! ```text
//! message: name length, name, set count, sets
//! set:     item count, items
//! item:    name length, data length, 1 if it has a key, key, name, data
//! ```
//!
//! A request is named after its callee, and has the inputs. A reply with no name has the outputs. Any other reply is a
//! failure: its name is the error's code, and its one set has two items, the error's text and the callee's standard error.

use crate::{Data, ItemRef};

/// A message whose every length has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The callee of a request, or the code of a failure.
    pub name: &'a [u8],
    /// How many sets it has.
    pub set_count: usize,
    /// How many items those have in all.
    pub item_count: usize,
    sets: &'a [u8],
}

/// An iterator over the items of a set.
#[derive(Clone, Debug)]
pub struct Items<'a> {
    left: usize,
    bytes: &'a [u8],
}

/// The bytes that an item takes beyond its name and its data.
pub const ITEM_HEADER: usize = 16;

fn number(bytes: &mut &[u8]) -> Option<u32> {
    bytes.split_off(..4)?.try_into().ok().map(u32::from_le_bytes)
}

/// Takes a set off the front of `bytes`.
fn set<'a>(bytes: &mut &'a [u8]) -> Option<Items<'a>> {
    let items = Items { left: number(bytes)? as usize, bytes };
    let mut rest = items.clone();
    rest.by_ref().for_each(drop);
    *bytes = rest.bytes;
    (rest.left == 0).then_some(items)
}

impl<'a> Message<'a> {
    /// Returns `None` unless `bytes` are exactly one message.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let len = number(&mut bytes)? as usize;
        let name = bytes.split_off(..len)?;
        let set_count = number(&mut bytes)? as usize;
        let (sets, mut item_count) = (bytes, 0);
        for _ in 0..set_count {
            item_count += set(&mut bytes)?.left;
        }
        bytes.is_empty().then_some(Self { name, set_count, item_count, sets })
    }

    /// Its sets, in order.
    pub fn sets(&self) -> impl Iterator<Item = Items<'a>> + use<'a> {
        let mut bytes = self.sets;
        core::iter::from_fn(move || set(&mut bytes))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = ItemRef<'a>;

    fn next(&mut self) -> Option<ItemRef<'a>> {
        let (left, bytes) = (self.left.checked_sub(1)?, &mut self.bytes);
        let [name, data, has_key, key] =
            [number(bytes)?, number(bytes)?, number(bytes)?, number(bytes)?];
        let (name, data) = (bytes.split_off(..name as usize)?, bytes.split_off(..data as usize)?);
        self.left = left;
        Some(ItemRef { name, key: (has_key != 0).then_some(key), data: Data::Here(data) })
    }
}

/// Passes a message to `write`, piece by piece. Each item is its name, its key and its data, all under 4 GiB.
pub fn write<'a, S>(
    name: &[u8],
    sets: impl ExactSizeIterator<Item = S>,
    mut write: impl FnMut(&[u8]),
) where
    S: ExactSizeIterator<Item = (&'a [u8], Option<u32>, &'a [u8])>,
{
    let narrow = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    write(&narrow(name.len()).to_le_bytes());
    write(name);
    write(&narrow(sets.len()).to_le_bytes());
    for set in sets {
        write(&narrow(set.len()).to_le_bytes());
        for (name, key, data) in set {
            let header =
                [narrow(name.len()), narrow(data.len()), key.is_some().into(), key.unwrap_or(0)];
            write(header.map(u32::to_le_bytes).as_flattened());
            write(name);
            write(data);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use dandelion_test_support::{Tally, rounds};

    use super::*;

    #[test]
    fn a_message_has_its_released_bytes_and_a_cut_one_is_refused() {
        let sets: [&[(&[u8], _, &[u8])]; 2] = [&[], &[(b"n", Some(7), b"data")]];
        let mut bytes = Vec::new();
        write(b"f", sets.iter().map(|set| set.iter().copied()), |piece| bytes.extend(piece));
        assert_eq!(
            bytes,
            b"\x01\0\0\0f\x02\0\0\0\0\0\0\0\x01\0\0\0\x01\0\0\0\x04\0\0\0\x01\0\0\0\x07\0\0\0ndata"
        );

        let message = Message::parse(&bytes).unwrap();
        assert_eq!((message.name, message.set_count, message.item_count), (&b"f"[..], 2, 1));
        let item = ItemRef { name: b"n", key: Some(7), data: Data::Here(b"data") };
        assert!(message.sets().map(Vec::from_iter).eq([Vec::new(), [item].into()]));
        assert!((0..bytes.len()).all(|cut| Message::parse(&bytes[..cut]).is_none()));
        bytes.push(0);
        assert!(Message::parse(&bytes).is_none());
    }

    #[test]
    fn fuzz_a_changed_message_is_refused_or_has_what_it_counts() {
        let sets: [&[(&[u8], _, &[u8])]; 3] =
            [&[(b"n", Some(7), b"data"), (b"", None, b"")], &[], &[(b"name", None, b"d")]];
        let (mut good, mut tally) = (Vec::new(), Tally::default());
        write(b"f", sets.iter().map(|set| set.iter().copied()), |piece| good.extend(piece));
        for mut round in rounds(5000) {
            let bytes = round.mutant(&good);
            let message = Message::parse(&bytes).inspect(|it| {
                let counts = (it.sets().count(), it.sets().flatten().count());
                assert_eq!(counts, (it.set_count, it.item_count));
            });
            tally.count(message.is_some());
        }
        tally.assert_both_sides();
    }
}
