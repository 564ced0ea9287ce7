//! The program's memory: its address space, the system calls on that, and the files that are mapped into it.

mod calls;
mod mapped_files;
mod rewriting;
mod space;

pub use mapped_files::{Direction, SharedMapping};
pub use space::Space;
