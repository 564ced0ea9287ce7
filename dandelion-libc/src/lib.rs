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

/// With this in its environment, a script's runtime stops short of the handler or the program. It then
/// exits with 1 if the script can never work.
pub const CHECK_ONLY: &str = "DANDELION_CHECK_ONLY=1";

/// What the last line of standard error then begins with, if the script has seeded a generator itself.
/// The rest of the line differs if the seeds do.
pub const SEEDED: &str = "seeded with ";
