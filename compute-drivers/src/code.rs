//! Where a function's binary is stored, and why one may be refused.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Write};

use dandelion_buffers::MemoryFile;
use dandelion_data::Bytes;
use dandelion_memory_domains::{BinaryError, ImageError};

/// Where a function's binary is kept while it is not loaded.
pub trait Code: Debug + Send + Sync {
    /// The binary.
    fn read(&self) -> io::Result<Bytes>;

    /// The binary as a read-only file, which must never change. A dynamically linked program is mapped from it.
    fn open(&self) -> io::Result<File> {
        file_in_memory(&self.read()?)
    }

    /// A program's archives of read-only files, which must never change. A later one hides the files of an
    /// earlier one.
    fn archives(&self) -> io::Result<Vec<File>> {
        Ok(Vec::new())
    }

    /// Whether it is known to be a bare function of a few pages.
    fn is_small(&self) -> bool {
        false
    }

    /// A hash of the binary. It determines the function's addresses.
    fn fingerprint(&self) -> usize;

    /// What [`Code::keep_compiled`] was last given, if that is still there. It may be stale or damaged.
    fn compiled(&self) -> Option<Bytes> {
        None
    }

    /// Stores a backend's compiled code if it can, so that the binary need not be compiled again.
    fn keep_compiled(&self, _compiled: Bytes) {}
}

/// Why a binary cannot be a function with the settings given.
#[derive(Debug, thiserror::Error)]
pub enum InvalidFunction {
    /// The ELF file is invalid.
    #[error(transparent)]
    Binary(#[from] BinaryError),
    /// The settings do not suit the binary.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// It is a module that its backend cannot compile or run.
    #[error("{0}")]
    Module(String),
}

/// A read-only file that holds `bytes`, for an archive that is not on disk.
pub fn file_in_memory(bytes: &[u8]) -> io::Result<File> {
    let file = MemoryFile::new(c"dandelion-files", 0)?;
    (&*file).write_all(bytes)?;
    file.read_only()
}

/// A binary that is simply kept in memory.
impl Code for Bytes {
    fn read(&self) -> io::Result<Bytes> {
        Ok(self.clone())
    }

    fn fingerprint(&self) -> usize {
        self.iter().fold(self.len(), |hash, &byte| {
            (hash.rotate_left(5) ^ usize::from(byte)).wrapping_mul(0x517C_C1B7_2722_0A95)
        })
    }
}
