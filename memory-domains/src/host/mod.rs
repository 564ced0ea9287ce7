//! The worker's half: from a binary to an image that engines can map.

mod binary;
mod image;
#[expect(unsafe_code, reason = "wraps the system calls that map memory")]
mod mapping;
mod pool;
pub mod scan;

pub use binary::{Binary, BinaryError, Facts};
pub use image::{Image, ImageError, Interface};
pub use mapping::{Mapping, MemoryFile};
pub use pool::pool_file;
