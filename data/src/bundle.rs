//! A function's code as it is handed to a registry: a binary, and the layers of files that it needs.

use std::fmt;
use std::fs::File;
use std::sync::Arc;

use blake3::Hash;
use bytes::Bytes;

/// An immutable binary or archive, known by its BLAKE3 hash. Clones share its bytes.
#[derive(Clone)]
pub struct Blob {
    hash: Hash,
    size: usize,
    source: Source,
}

/// Where the bytes of a [`Blob`] are.
#[derive(Clone)]
pub enum Source {
    /// In memory.
    Bytes(Bytes),
    /// In a read-only file, which may be mapped.
    File(Arc<File>),
}

/// A binary or a script, with the layers of read-only files that it finds under `/`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bundle {
    /// The binary, or the script.
    pub binary: Blob,
    /// Archives, of which each hides the files of the earlier ones.
    pub layers: Vec<Blob>,
}

impl Blob {
    /// A read-only `file` that is known to have this hash and size, and that nothing will write to.
    #[doc(hidden)]
    pub fn of_file(file: File, hash: Hash, size: usize) -> Self {
        Self { hash, size, source: Source::File(file.into()) }
    }

    /// Its BLAKE3 hash.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where its bytes are.
    #[doc(hidden)]
    pub fn source(&self) -> &Source {
        &self.source
    }
}

impl<T: Into<Bytes>> From<T> for Blob {
    fn from(bytes: T) -> Self {
        let bytes = bytes.into();
        Self { hash: blake3::hash(&bytes), size: bytes.len(), source: Source::Bytes(bytes) }
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Blob {}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({}, {} bytes)", self.hash, self.size)
    }
}

impl Bundle {
    /// `binary` on top of `layers`.
    pub fn new(binary: impl Into<Blob>, layers: impl IntoIterator<Item = Blob>) -> Self {
        Self { binary: binary.into(), layers: layers.into_iter().collect() }
    }

    /// Its layers, and then its binary.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.layers.iter().chain([&self.binary])
    }
}

impl<T: Into<Bytes>> From<T> for Bundle {
    fn from(binary: T) -> Self {
        Self::new(binary, [])
    }
}
