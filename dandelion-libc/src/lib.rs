//! The function's side of Dandelion: the library OS under a program's C library, `include/dandelion.h`
//! and the runtimes behind it, the Rust SDK, and the ways to build functions with them.
//!
//! The sources are embedded, so a worker can build functions wherever there is a compiler.

#![forbid(unsafe_code)]

/// The path and the text of each file, in a folder of this crate.
macro_rules! embed {
    ($folder:literal, $($path:literal),*) => {
        &[$(($path, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), $folder, $path)))),*]
    };
}

pub mod bundle;
mod compiler;
pub mod javascript;
pub mod python;
pub mod rust;
mod target;

pub use compiler::{BuildError, Compiled, Compiler, Tool};
pub use target::{Target, UnknownTarget};
