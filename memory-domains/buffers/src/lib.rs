//! Large items live in files, called buffers, so that they are written once and mapped by their readers.
//!
//! A [`Draft`] writes an item into one tenant's [`Buffers`]. Its file is in memory (a memfd) while the
//! data budget has room to spare, and spills to disk after that. A buffer is charged to its budget once,
//! however many items share it. [`map_file`] turns a file that is already stored into an item.
//!
//! The sandboxes build their shared memory from the same [`MemoryFile`] and [`Mapping`].

mod adopted;
mod buffers;
mod draft;
mod free_list;
#[expect(unsafe_code, reason = "wraps the system calls that map memory")]
mod mapping;
#[expect(unsafe_code, reason = "wraps the system calls that differ between systems")]
mod os;
#[expect(unsafe_code, reason = "reads a mapped file")]
mod sealed;
mod slot;

pub use buffers::Buffers;
pub use draft::Draft;
pub use mapping::{Mapping, MemoryFile, copy_of};
pub use os::limit_free_heap;
pub use sealed::map_file;
