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

mod compiler;
#[doc(hidden)]
pub mod python;
#[doc(hidden)]
pub mod rust;
mod target;

pub use compiler::{BuildError, Compiled, Compiler, Tool};
pub use dandelion_data::archive::{BadPath, Files};
pub use target::{Target, UnknownTarget};

/// The executable that stands under an x86-64 program's C library, built from `libos/`. Empty if this
/// build has none.
#[doc(hidden)]
pub const LAYER_X86_64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libos-x86_64"));

/// The same for AArch64.
#[doc(hidden)]
pub const LAYER_AARCH64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libos-aarch64"));
