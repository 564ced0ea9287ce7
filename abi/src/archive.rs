//! The format of an archive: a layer of a function's read-only files, as one file that is mapped into its contexts.
//!
//! An archive is a [`Header`], one [`Entry`] for each file, and then all the paths and then the contents.
//! Every field is a little-endian word. Paths are absolute, without their first slash, and the entries are
//! sorted by the bytes of their paths. A folder needs an entry only if it is empty.
//!
//! Archives are stored with functions, so [`Table`] reads every version that has been released. In version 1,
//! an entry lacks its last two fields. `dandelion_data::archive` writes them.

use core::ops::Range;

use crate::tables::table;
use crate::{PAGE, WORD, read_words};

/// The first word. Its last byte is the version of the format.
pub const MAGIC: usize = usize::from_le_bytes(*b"dlfiles2");

const MAGIC_1: usize = usize::from_le_bytes(*b"dlfiles1");

/// The alignment of a file's contents.
pub const ALIGNMENT: usize = 16;

/// An ELF file, and any file of at least this size, has whole pages to itself, so that a program can map it
/// without a copy. A writer should use the largest pages for an AArch64 ELF file, and for a file that fills 16 of them.
pub const PAGE_ALIGNED_FROM: usize = 16 * PAGE;

/// The bits of a mode that hold the kind of file. The low twelve hold its permissions, as on Linux.
pub const KIND: usize = 0o170_000;
/// An ordinary file.
pub const FILE: usize = 0o100_000;
/// A folder.
pub const FOLDER: usize = 0o040_000;
/// A symbolic link, whose contents are its target.
pub const LINK: usize = 0o120_000;
/// The function's own binary. That is stored apart from the archive, so the entry has no contents.
pub const BINARY: usize = 0o160_000;

/// The time of a file that has none of its own, in nanoseconds since 1970: the start of the year 2000.
pub const DEFAULT_TIME: usize = 946_684_800_000_000_000;

table! {
    /// The start of an archive.
    Header {
        /// [`MAGIC`].
        magic,
        /// The number of entries that follow.
        count,
    }
}

table! {
    /// One file. Offsets count from the start of the archive.
    Entry {
        /// The offset of its path.
        path,
        /// The length of its path.
        path_len,
        /// The offset of its contents.
        data,
        /// The length of its contents.
        data_len,
        /// Its [`KIND`] and permissions.
        mode,
        /// When it was last modified, in nanoseconds since 1970.
        time,
    }
}

/// The entries and paths of an archive of any version. A damaged one gives wrong answers, but no panic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Table<'a> {
    bytes: &'a [u8],
    count: usize,
    stride: usize,
}

impl<'a> Table<'a> {
    /// Reads the archive that begins with `bytes`, which need not reach beyond its last path.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let Header { magic, count } = Header::read(bytes)?;
        let stride = match magic {
            MAGIC => Entry::SIZE,
            MAGIC_1 => 4 * WORD,
            _ => return None,
        };
        (count <= (bytes.len() - Header::SIZE) / stride).then_some(Self { bytes, count, stride })
    }

    /// The indices of its entries.
    pub fn indices(&self) -> Range<usize> {
        0..self.count
    }

    /// The entry at `index`.
    pub fn entry(&self, index: usize) -> Option<Entry> {
        let bytes =
            &self.bytes[Header::SIZE + (index < self.count).then_some(index)? * self.stride..];
        if self.stride == Entry::SIZE {
            return Entry::read(bytes);
        }
        let [path, path_len, data, data_len] = read_words(bytes)?;
        Some(Entry { path, path_len, data, data_len, mode: FILE | 0o444, time: DEFAULT_TIME })
    }

    /// The path of the entry at `index`.
    pub fn path(&self, index: usize) -> Option<&'a [u8]> {
        let Entry { path, path_len, .. } = self.entry(index)?;
        self.bytes.get(path..)?.get(..path_len)
    }

    /// The first index in `range` whose path is not `is_before`, by binary search.
    pub fn partition_point(&self, range: Range<usize>, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let Range { mut start, mut end } = range;
        while start < end {
            let middle = start + (end - start) / 2;
            if self.path(middle).is_some_and(&is_before) {
                start = middle + 1;
            } else {
                end = middle;
            }
        }
        start
    }
}
