//! The file system that a function sees, with Linux's semantics, held in memory. The library OS serves
//! Linux's system calls from it, and the Wasm backend serves WASI.
//!
//! A [`Vfs`] is one tree: the function's archives as read-only layers, its inputs in `/in`, its outputs in
//! `/out`, `/tmp` and `/dev`. All that lies outside the tree comes from a [`Host`].
//!
//! For Wasm this code runs in the worker and is trusted. So no path, offset or archive makes it panic,
//! nothing recurses, what it keeps is metered, and no operation does more than a pass over the function's
//! memory, inputs or archive tables.
//!
//! The tree is built when it is first needed. The standard streams never need it, and write only to the
//! [`Vfs`] itself and to the buffer of standard output.
//!
//! An operation on a path takes the folder where a relative path starts, as `openat` does.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod buffer;
mod calls;
pub mod clock;
mod descriptors;
mod entries;
mod error;
pub mod flags;
mod host;
mod inputs;
mod io;
mod layers;
mod layout;
mod listing;
pub mod log;
mod metadata;
mod names;
mod node;
mod open;
mod outputs;
pub mod random;
mod rename;
mod resolve;
mod streams;
mod tree;

pub use calls::Calls;
pub use descriptors::Descriptors;
pub use error::{End, Errno, Error, Result};
pub use host::{Host, InputItem, Join, Side};
pub use io::{Source, Whence};
pub use layers::binary_path;
pub use layout::Provided;
pub use listing::DirEntry;
pub use metadata::{SetTime, Stat};
pub use node::{Device, NodeId};
pub use open::OpenFile;
pub use outputs::{Contents, Output};
pub use rename::Rename;

/// The longest name of a file, in bytes.
pub const MAX_NAME: usize = 255;
/// The longest path, in bytes.
pub const MAX_PATH: usize = 4095;
/// The most symbolic links that one path may lead through.
pub const MAX_LINKS_FOLLOWED: usize = 40;

/// The file system of one call.
pub struct Vfs<H> {
    /// What it runs on.
    pub host: H,
    tree: tree::Tree,
    working_folder: NodeId,
    umask: u32,
    stdin: streams::Position,
    output: streams::State,
}

impl<H> Vfs<H> {
    /// Allocates nothing. The working folder is `/app`, and the umask is 022.
    pub const fn new(host: H) -> Self {
        Self {
            host,
            tree: tree::Tree::new(),
            working_folder: NodeId::APP,
            umask: 0o022,
            stdin: streams::Position::START,
            output: streams::State::new(),
        }
    }
}
