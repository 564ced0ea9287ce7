//! The state of the standard streams and of the outputs, which lives in the `Vfs` itself.

use crate::buffer::Buffer;

/// How far standard input has been read.
pub struct Position {
    pub item: usize,
    pub offset: usize,
}

impl Position {
    pub const START: Self = Self { item: 0, offset: 0 };
}

pub struct State {
    pub stdout: Buffer,
    /// Whether the set `stdout` has been filled other than by printing.
    pub is_stdout_filled: bool,
    /// Whether anything has been put under `/out`.
    pub has_files: bool,
    /// Whether a file under `/out` could not be made.
    pub is_incomplete: bool,
}

impl State {
    pub const fn new() -> Self {
        Self {
            stdout: Buffer::new(),
            is_stdout_filled: false,
            has_files: false,
            is_incomplete: false,
        }
    }
}
