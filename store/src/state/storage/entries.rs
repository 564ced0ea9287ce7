//! The encoding of entries in nodes and in the WAL: the key's length in 2 little-endian bytes, the
//! value's length in 4, the key and the value. In the WAL, a removal has the maximum length and no
//! value.

use std::cmp::Ordering;
use std::ops::Range;

use super::Slice;
use super::error::{Error, Result};
use super::key_index::{BYTES_PER_KEY, KeyIndex};

const HEADER: usize = 6;
const REMOVED: u32 = u32::MAX;

/// A key and its new value. `None` removes it.
pub type Change = (Slice, Option<Slice>);

/// Entries that are sorted by key.
#[derive(Clone, Default)]
pub struct Entries {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    index: KeyIndex,
}

/// The bytes that [`encode`] adds.
pub fn size((key, value): &Change) -> usize {
    HEADER + key.len() + value.as_ref().map_or(0, Slice::len)
}

/// Adds an entry to `bytes`.
pub fn encode(bytes: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) -> Result {
    let length = |value: &[u8]| u32::try_from(value.len()).ok().filter(|&it| it != REMOVED);
    let (Ok(key_length), Some(value_length)) =
        (u16::try_from(key.len()), value.map_or(Some(REMOVED), length))
    else {
        return Err(Error::Size(key.len(), value.map_or(0, <[u8]>::len)));
    };
    bytes.extend_from_slice(&key_length.to_le_bytes());
    bytes.extend_from_slice(&value_length.to_le_bytes());
    bytes.extend_from_slice(key);
    bytes.extend_from_slice(value.unwrap_or_default());
    Ok(())
}

/// Decodes the entry at the front of `bytes`, and advances past it.
pub fn decode<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let (&[a, b, length @ ..], rest) = bytes.split_first_chunk::<HEADER>()?;
    let (key, mut rest) = rest.split_at_checked(u16::from_le_bytes([a, b]).into())?;
    let value = match u32::from_le_bytes(length) {
        REMOVED => None,
        length => Some(rest.split_off(..length as usize)?),
    };
    *bytes = rest;
    Some((key, value))
}

impl Entries {
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let (mut rest, mut starts) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            starts.push(bytes.len() - rest.len());
            decode(&mut rest)?.1?;
        }
        Some(Self { bytes, starts, index: KeyIndex::default() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn key(&self, index: usize) -> &[u8] {
        self.key_at(self.starts[index])
    }

    pub fn value(&self, index: usize) -> &[u8] {
        &self.bytes[self.starts[index] + HEADER + self.key(index).len()..self.start(index + 1)]
    }

    /// The index of the first key that is not below `key`.
    pub fn seek(&self, key: &[u8]) -> usize {
        self.index.partition_point(key, Ordering::is_lt, (self.len(), |index| self.key(index)))
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let index = self.seek(key);
        (index < self.len() && self.key(index) == key).then(|| self.value(index))
    }

    /// Returns a copy with `changes` applied, which must be sorted.
    pub fn merged(&self, changes: &[Change]) -> Result<Self> {
        let mut new = Self {
            bytes: Vec::with_capacity(self.bytes.len() + changes.iter().map(size).sum::<usize>()),
            starts: Vec::with_capacity(self.len() + changes.len()),
            index: KeyIndex::default(),
        };
        let mut next = 0;
        for (key, value) in changes {
            if next < self.len() {
                // These entries are about to be replaced, so an index would not pay.
                let index = self.starts.partition_point(|&start| self.key_at(start) < &key[..]);
                new.extend(self, next..index);
                next = index + usize::from(index < self.len() && self.key(index) == &key[..]);
            }
            if let Some(value) = value {
                new.starts.push(new.bytes.len());
                encode(&mut new.bytes, key, Some(value))?;
            }
        }
        new.extend(self, next..self.len());
        Ok(new)
    }

    /// Splits the entries into nodes of about equal size. A node with more than `most` bytes has a
    /// single entry.
    pub fn split(mut self, most: usize, mut take: impl FnMut(Self)) {
        if self.bytes.is_empty() {
            return;
        } else if self.bytes.len() <= most || self.len() == 1 {
            self.bytes.shrink_to_fit();
            return take(self);
        }
        let (goal, mut first) = (self.bytes.len() / self.bytes.len().div_ceil(most), 0);
        for end in 1..=self.len() {
            let size = |end| self.start(end) - self.start(first);
            if end == self.len() || size(end) >= goal || size(end + 1) > most {
                let mut piece = Self::default();
                piece.extend(&self, first..end);
                take(piece);
                first = end;
            }
        }
    }

    /// The entries' size in memory.
    pub fn weight(&self) -> usize {
        self.bytes.len() + size_of_val(&self.starts[..]) + BYTES_PER_KEY * self.len()
    }

    fn extend(&mut self, from: &Self, range: Range<usize>) {
        let (start, here) = (from.start(range.start), self.bytes.len());
        self.bytes.extend_from_slice(&from.bytes[start..from.start(range.end)]);
        self.starts.extend(from.starts[range].iter().map(|it| it - start + here));
    }

    fn start(&self, index: usize) -> usize {
        self.starts.get(index).copied().unwrap_or(self.bytes.len())
    }

    fn key_at(&self, start: usize) -> &[u8] {
        let length = u16::from_le_bytes([self.bytes[start], self.bytes[start + 1]]);
        &self.bytes[start + HEADER..start + HEADER + usize::from(length)]
    }
}
