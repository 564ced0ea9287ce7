//! A cached result as bytes.
//!
//! ```text
//! the items' bytes, each large one at the start of a page
//! the table: JSON, with the name, key, start and length of each item of each set
//! the table's length, in 8 bytes, little-endian | the result's key | "result 1"
//! the BLAKE3 hash of all that
//! ```
//!
//! Anything else, such as another version, reads as no result.

use std::io;
use std::io::Write;

use blake3::{Hash, Hasher, OUT_LEN};
use dandelion_data::{Item, LARGE, Outputs, Set};

const VERSION: &[u8; 8] = b"result 1";

/// A large item starts on a page boundary, so that engines can map it.
const ALIGNMENT: usize = 4096;

type Table = Vec<Vec<(String, Option<u32>, usize, usize)>>;

/// About how many bytes `outputs` come to.
pub(super) fn size(outputs: &[Set]) -> usize {
    let item = |item: &Item| Item::OVERHEAD + item.name().len() + item.size();
    outputs.iter().flatten().map(item).fold(2 * Item::OVERHEAD, usize::saturating_add)
}

/// Loads the references among `outputs`, and so may block.
pub(super) fn write(key: &Hash, outputs: &[Set], out: &mut dyn Write) -> io::Result<()> {
    let (mut hasher, mut end, mut table) = (Hasher::new(), 0_usize, Table::new());
    let mut put = |bytes: &[u8]| {
        hasher.update(bytes);
        out.write_all(bytes)
    };
    for set in outputs {
        let mut rows = Vec::with_capacity(set.len());
        for item in set {
            let loaded = item.reference().map(|it| it.object.load(it.range.clone()));
            let loaded = loaded.transpose().map_err(io::Error::other)?;
            let data = loaded.as_ref().unwrap_or(item).data();
            let start = if data.len() < LARGE { end } else { end.next_multiple_of(ALIGNMENT) };
            put(&[0; ALIGNMENT][..start - end])?;
            put(data)?;
            end = start + data.len();
            rows.push((item.name().into(), item.own_key(), start, data.len()));
        }
        table.push(rows);
    }
    let table = serde_json::to_vec(&table)?;
    for part in [&table[..], &table.len().to_le_bytes(), key.as_bytes(), VERSION] {
        put(part)?;
    }
    out.write_all(hasher.finalize().as_bytes())
}

/// Whether `bytes` are as they were written.
pub(super) fn is_intact(bytes: &[u8]) -> bool {
    bytes.split_last_chunk::<OUT_LEN>().is_some_and(|(rest, hash)| blake3::hash(rest) == *hash)
}

/// The outputs, as parts of `whole`.
pub(super) fn read(key: &Hash, whole: &Item) -> Option<Outputs> {
    let rest = whole.data().split_last_chunk::<OUT_LEN>()?.0;
    let (rest, len) =
        rest.strip_suffix(VERSION)?.strip_suffix(key.as_bytes())?.split_last_chunk()?;
    let table = &rest[rest.len().checked_sub(usize::from_le_bytes(*len))?..];
    let item = |(name, key, start, len): (String, Option<u32>, usize, usize)| {
        let item = whole.slice(start..start.saturating_add(len)).with_name(&name);
        key.into_iter().fold(item, Item::with_key)
    };
    let table: Table = serde_json::from_slice(table).ok()?;
    Some(table.into_iter().map(|rows| rows.into_iter().map(item).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_result_reads_back_and_no_changed_one_does() {
        let items = vec![
            Item::new((0..=255).collect::<Vec<u8>>()).with_name("é\"").with_key(0),
            Item::new(""),
        ];
        let (key, outputs, mut bytes) =
            (blake3::hash(b"key"), [items.into(), Set::default()], Vec::new());
        write(&key, &outputs, &mut bytes).unwrap();
        let read_back = read(&key, &Item::new(bytes.clone())).unwrap();
        assert_eq!(read_back[..], outputs);
        assert_eq!([0, 1].map(|at| read_back[0][at].own_key()), [Some(0), None]);
        assert!(
            is_intact(&bytes) && read(&blake3::hash(b"other"), &Item::new(bytes.clone())).is_none()
        );
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(!is_intact(&changed) && !is_intact(&bytes[..at]));
        }
        // Even unchecked, damage only gives parts of the file.
        for mut round in dandelion_test_support::rounds(3000) {
            let damaged = Item::new(round.mutant(&bytes[256..]));
            let outputs = read(&key, &damaged).unwrap_or_default();
            assert!(outputs.iter().flatten().all(|item| item.size() <= damaged.size()));
        }
    }
}
