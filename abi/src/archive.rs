//! The format of an archive: a function's read-only files, as one file that is mapped into its contexts.
//!
//! An archive is a [`Header`], one [`Entry`] for each file, and then the paths and the contents. Every
//! field is a little-endian word. Paths are absolute, without their first slash.
//!
//! Archives are stored with functions, so readers must accept every version that has been released.
//! `dandelion_data::archive` writes them, and the library OS and the Wasm backend read them.

use crate::PAGE;
use crate::tables::table;

/// The first word. Its last byte is the version of the format.
pub const MAGIC: usize = usize::from_le_bytes(*b"dlfiles1");

/// The alignment of a file's contents.
pub const ALIGNMENT: usize = 16;

/// A file of at least this size has whole pages to itself, so that a program can map it without a copy.
pub const PAGE_ALIGNED_FROM: usize = 16 * PAGE;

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
    }
}
