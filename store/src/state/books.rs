//! Log books: records at positions from 1, found by position or by tag.

use std::ops::Range;

use dandelion_data::Bytes;
use dandelion_data::units::Size;
use serde::{Deserialize, Serialize};

use super::keys::{Key, RUN_BOOKS, Table, last_number, name_at};
use super::machine::{Machine, bounded};
use super::{Event, Order, Result, StateError, View};

/// The most bytes of a record, a JSON object, a message or a signal.
pub const MAX_RECORD: usize = 1 << 20;

/// The most tags of a record.
pub const MAX_TAGS: usize = 64;

/// The bytes that a key is charged, besides its names.
const OVERHEAD: u64 = 32;

/// One command removes about this many bytes of trimmed records, and leaves the rest for later.
const SWEEP: u64 = 1 << 20;

/// A record of a book.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Its position in the book.
    #[serde(skip)]
    pub position: u64,
    /// When it was appended.
    pub time: u64,
    /// The tags by which it can be found.
    pub tags: Vec<String>,
    /// Its bytes.
    pub data: Bytes,
}

/// The range of positions that a book has records at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Records up to this position are trimmed.
    pub trimmed: u64,
    /// The last position that has been assigned, or 0.
    pub tail: u64,
    /// Records up to this position have also been swept from the disk.
    pub(super) swept: u64,
}

impl View {
    /// A book's extent, which is empty if the book has never been written.
    pub fn extent(&self, book: &str) -> Result<Extent> {
        let extent: Extent = self.get(&Table::Books.name(book))?.unwrap_or_default();
        bounded(extent.tail.max(extent.trimmed)).map(|_| extent)
    }

    /// The names of up to `limit` books that come `after` that one.
    pub fn books(&self, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        // The names of internal books sort before a space.
        let start = Table::Books.name(after.unwrap_or_default().max(" ")).end();
        let keys = self.keys(start..Table::Books.key().end(), Order::Forward, limit)?;
        Ok(keys.iter().map(|key| name_at(key, 1)).collect())
    }

    /// The position of the book's last record, or of the last that has `tag`; or else 0.
    pub fn tail(&self, book: &str, tag: Option<&str>) -> Result<u64> {
        match tag {
            None => Ok(self.extent(book)?.tail),
            tag => Ok(self.positions(book, tag, Order::Backward, u64::MAX, 1)?.pop().unwrap_or(0)),
        }
    }

    /// The record at a position.
    pub fn record(&self, book: &str, position: u64) -> Result<Option<Record>> {
        if position > self.extent(book)?.trimmed { self.fetch(book, position) } else { Ok(None) }
    }

    /// The positions of up to `limit` records that lie `beyond` one, in `order`.
    pub fn positions(
        &self,
        book: &str,
        tag: Option<&str>,
        order: Order,
        beyond: u64,
        limit: usize,
    ) -> Result<Vec<u64>> {
        let Extent { trimmed, tail, .. } = self.extent(book)?;
        let range = match order {
            Order::Forward => beyond.max(trimmed).saturating_add(1)..tail + 1,
            Order::Backward => trimmed + 1..beyond.min(tail + 1),
        };
        let key = |at| tag.map_or_else(|| record_key(book, at), |tag| tag_key(book, tag, at));
        let keys = self.keys(key(range.start)..key(range.end), order, limit)?;
        Ok(keys.iter().map(|key| last_number(key)).collect())
    }

    /// The nearest record `beyond` a position.
    pub fn next_record(
        &self,
        book: &str,
        tag: Option<&str>,
        order: Order,
        beyond: u64,
    ) -> Result<Option<Record>> {
        let position = self.positions(book, tag, order, beyond, 1)?.pop();
        position.map_or(Ok(None), |position| self.fetch(book, position))
    }

    pub(super) fn last_record(&self, book: &str, tag: &str) -> Result<Option<Record>> {
        self.next_record(book, Some(tag), Order::Backward, u64::MAX)
    }

    /// Reads a record, even if it is trimmed.
    pub(super) fn fetch(&self, book: &str, position: u64) -> Result<Option<Record>> {
        let record = self.get::<Record>(&record_key(book, position))?;
        Ok(record.map(|record| Record { position, ..record }))
    }

    pub(super) fn first_unswept(&self) -> Result<Option<String>> {
        Ok(self.first_key(Table::Unswept.key().all(), Order::Forward)?.map(|key| name_at(&key, 1)))
    }
}

impl Machine {
    pub fn append(&mut self, book: &str, tags: &[String], records: &[Bytes]) -> Result<Range<u64>> {
        let mut extent = self.extent(book)?;
        if records.is_empty() {
            return Ok(0..0);
        } else if extent.tail == 0 {
            self.bytes += charge(book, &[], &[]);
        }
        // A salvage sets this floor above all positions that may have been assigned before.
        if !book.starts_with(RUN_BOOKS) {
            extent.tail = extent.tail.max(self.meta("floor")?);
        }
        let first = extent.tail + 1;
        for data in records {
            extent.tail += 1;
            self.put_record(book, extent.tail, tags, data)?;
        }
        self.put(&Table::Books.name(book), &extent)?;
        Ok(first..extent.tail + 1)
    }

    /// Puts another record in the place of `old`.
    pub fn overwrite(&mut self, book: &str, old: &Record, tags: &[String], data: &Bytes) -> Result {
        self.erase(book, old);
        self.put_record(book, old.position, tags, data)
    }

    fn put_record(&mut self, book: &str, position: u64, tags: &[String], data: &Bytes) -> Result {
        self.bytes += charge(book, tags, data);
        // This tuple encodes like a `Record`, and avoids a copy.
        let record = (self.time, tags, data);
        self.put(&record_key(book, position), &record)?;
        tags.iter().try_for_each(|tag| self.put(&tag_key(book, tag, position), &()))
    }

    /// Deletes one record from a book.
    pub fn erase(&mut self, book: &str, Record { position, tags, data, .. }: &Record) {
        self.remove(record_key(book, *position));
        tags.iter().for_each(|tag| self.remove(tag_key(book, tag, *position)));
        self.bytes = self.bytes.saturating_sub(charge(book, tags, data));
    }

    /// Trims the records `before` a position, and returns the first position that is not trimmed.
    pub fn trim(&mut self, book: &str, before: u64) -> Result<u64> {
        let mut extent = self.extent(book)?;
        let last = before.saturating_sub(1).min(extent.tail);
        if last > extent.trimmed {
            extent.trimmed = last;
            self.sweep(book, extent)?;
        }
        Ok(extent.trimmed + 1)
    }

    pub fn sweep_some(&mut self) -> Result {
        self.first_unswept()?.map_or(Ok(()), |book| self.sweep(&book, self.extent(&book)?))
    }

    fn sweep(&mut self, book: &str, mut extent: Extent) -> Result {
        let (goal, mark) = (self.bytes.saturating_sub(SWEEP), Table::Unswept.name(book));
        while extent.swept < extent.trimmed && self.bytes >= goal {
            let next = extent.swept + 1;
            if let Some(record) = self.fetch(book, next)? {
                self.erase(book, &record);
                extent.swept = next;
            } else {
                // A salvage leaves gaps.
                let rest = record_key(book, next + 1)..record_key(book, extent.trimmed + 1);
                let found = self.first_key(rest, Order::Forward)?;
                extent.swept = found.map_or(extent.trimmed, |key| last_number(&key) - 1);
            }
        }
        if extent.swept < extent.trimmed {
            self.emit(Event::Trimmed);
            self.put(&mark, &())?;
        } else if self.get::<()>(&mark)?.is_some() {
            self.remove(mark);
        }
        // A user's book keeps its extent, so that no position is assigned twice.
        if extent.swept == extent.tail && book.starts_with(RUN_BOOKS) {
            self.bytes = self.bytes.saturating_sub(charge(book, &[], &[]));
            self.remove(Table::Books.name(book));
            return Ok(());
        }
        self.put(&Table::Books.name(book), &extent)
    }
}

pub(super) fn check_size(data: &[u8]) -> Result {
    if data.len() <= MAX_RECORD {
        return Ok(());
    }
    Err(StateError::TooLarge(format!(
        "a record, JSON object, message or signal can have {}, and this has {} bytes; keep it with \
         `system_Store`, and pass its id",
        Size::of(MAX_RECORD),
        data.len()
    )))
}

pub(super) fn charge(book: &str, tags: &[String], data: &[u8]) -> u64 {
    let key = OVERHEAD + book.len() as u64;
    key + data.len() as u64 + tags.iter().map(|tag| key + 2 * tag.len() as u64).sum::<u64>()
}

pub(super) fn record_key(book: &str, position: u64) -> Key {
    Table::Records.name(book).number(position)
}

pub(super) fn tag_key(book: &str, tag: &str, position: u64) -> Key {
    Table::Tags.name(book).name(tag).number(position)
}
