//! The encoding of words, bytes and sets between the worker and an engine.
//!
//! A set is its item count, the length of what follows, and the items. An item is its key, the
//! lengths of its name and data, and those two, each padded to a whole word. Data that is
//! [shared](Data::Shared) has the top bit of its length set, and is its number and start instead.

use crate::program::NO_KEY;
use crate::tables::low_half;
use crate::{Data, ItemRef, Sink, WORD, read_words, write_words};

/// Appends to a buffer, which must be large enough.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
    set_start: usize,
}

/// Reads from the front of a buffer. `None` means that it ended too soon.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader<'a>(pub &'a [u8]);

/// An iterator that decodes the items of a set.
#[derive(Clone, Debug, Default)]
pub struct Items<'a> {
    count: usize,
    reader: Reader<'a>,
}

/// The most bytes that a set or an item takes beyond names and data.
pub const OVERHEAD: usize = 5 * WORD;

const SHARED: usize = 1 << 63;

impl<'a> Writer<'a> {
    /// A writer at the start of `buffer`.
    #[inline]
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0, set_start: 0 }
    }

    /// How many bytes have been written.
    #[inline]
    pub fn written(&self) -> usize {
        self.len
    }

    /// Truncates what has been written to `len` bytes.
    #[inline]
    pub fn rewind(&mut self, len: usize) {
        self.len = len;
    }

    /// Appends `words`.
    #[inline]
    pub fn words<const N: usize>(&mut self, words: [usize; N]) {
        self.patch(self.len, words);
        self.len += N * WORD;
    }

    /// Overwrites the words at `offset`.
    #[inline]
    pub fn patch<const N: usize>(&mut self, offset: usize, words: [usize; N]) {
        write_words(&mut self.buffer[offset..], words);
    }

    /// Appends `bytes`, whose length the reader must know.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.space(bytes.len()).copy_from_slice(bytes);
        }
    }

    /// Appends `len` bytes, for the caller to fill.
    #[inline]
    pub fn space(&mut self, len: usize) -> &mut [u8] {
        let start = self.len;
        self.len += len.next_multiple_of(WORD);
        &mut self.buffer[start..][..len]
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn begin_set(&mut self, items: usize) {
        self.words([items, 0]);
        self.set_start = self.len;
    }

    #[inline]
    fn item(&mut self, item: ItemRef<'_>) {
        let len = match item.data {
            Data::Here(bytes) => bytes.len(),
            Data::Shared { len, .. } => len | SHARED,
        };
        self.words([item.key.map_or(NO_KEY, |key| key as usize), item.name.len(), len]);
        self.bytes(item.name);
        match item.data {
            Data::Here(bytes) => self.bytes(bytes),
            Data::Shared { number, start, .. } => self.words([number, start]),
        }
    }

    #[inline]
    fn end_set(&mut self) {
        self.patch(self.set_start - WORD, [self.len - self.set_start]);
    }

    fn gathered_set(&mut self, fill: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        self.begin_set(1);
        self.words([NO_KEY, 0, 0]);
        let start = self.len;
        fill(&mut |piece| self.bytes(piece));
        self.patch(start - WORD, [self.len - start]);
        self.end_set();
    }
}

impl<'a> Reader<'a> {
    /// Takes `N` words.
    #[inline]
    pub fn words<const N: usize>(&mut self) -> Option<[usize; N]> {
        read_words(self.0.split_off(..N * WORD)?)
    }

    /// Takes `len` bytes and their padding.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len.checked_next_multiple_of(WORD)?)?.get(..len)
    }

    /// Takes a set, without looking at its items.
    #[inline]
    pub fn set(&mut self) -> Option<Items<'a>> {
        let [count, len] = self.words()?;
        let reader = Reader(self.bytes(len)?);
        (count <= len).then_some(Items { count, reader })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = ItemRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<ItemRef<'a>> {
        let left = self.count.checked_sub(1)?;
        let [key, name, len] = self.reader.words()?;
        let name = self.reader.bytes(name)?;
        let data = if len & SHARED == 0 {
            Data::Here(self.reader.bytes(len)?)
        } else {
            let [number, start] = self.reader.words()?;
            Data::Shared { number, start, len: len & !SHARED }
        };
        self.count = left;
        Some(ItemRef { name, key: (key != NO_KEY).then(|| low_half(key)), data })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

/// The iterator of a damaged set ends early, while its length is still above zero.
impl ExactSizeIterator for Items<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_reads_back_and_a_cut_one_does_not() {
        let items = [
            ItemRef { name: b"first", key: Some(u32::MAX), data: Data::Here(b"") },
            ItemRef { name: b"", key: None, data: Data::Here(b"nine byte") },
            ItemRef { name: b"", key: None, data: Data::Shared { number: 1, start: 2, len: 3 } },
        ];
        let mut buffer = [0; 256];
        let mut writer = Writer::new(&mut buffer);
        writer.begin_set(3);
        items.into_iter().for_each(|item| writer.item(item));
        writer.end_set();
        let len = writer.written();
        assert!(Reader(&buffer[..len]).set().unwrap().eq(items));
        assert!((0..len).all(|cut| Reader(&buffer[..cut]).set().is_none()));
    }
}
