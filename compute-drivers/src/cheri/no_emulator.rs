//! In place of `emulator.rs` where the system is not Linux: there is never an emulator.

use std::io;
use std::os::unix::net::UnixStream;

use dandelion_buffers::MemoryFile;

use crate::process::Process;

pub(super) enum Emulator {}

pub(super) enum Log {}

impl Emulator {
    pub fn find() -> Result<Self, String> {
        Err("this is not a Morello board, and its emulator needs Linux".into())
    }

    pub fn boot(&self, _: &MemoryFile, _: UnixStream) -> io::Result<(Process, Log)> {
        match *self {}
    }
}

pub(super) fn is_bloated(_: &Process, _: usize) -> bool {
    false
}

impl Log {
    pub fn last_line(&self) -> Option<String> {
        match *self {}
    }
}
