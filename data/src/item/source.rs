//! The two other places where an item's bytes can be, beside the heap: a mapped buffer, or a stored object.

use std::any::Any;
use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{Exhausted, Item, ObjectId};

/// A file that never changes, and the worker's mapping of it.
pub trait Buffer: Debug + Send + Sync {
    /// All of it. The rest of the last page is zeros.
    fn bytes(&self) -> &[u8];

    /// The file, for engines to map. It is `None` if the process was short of descriptors.
    fn file(&self) -> Option<&File>;

    /// The cached hash of its bytes.
    fn id(&self) -> &OnceLock<ObjectId>;
}

/// A stored object, which is not garbage-collected while this handle lives.
pub trait Object: Any + Debug + Send + Sync {
    /// The hash of its bytes.
    fn id(&self) -> ObjectId;

    /// Its size in bytes.
    fn size(&self) -> usize;

    /// The bytes at `range`, if they are cached in memory.
    fn cached(&self, range: Range<usize>) -> Option<Item>;

    /// Reads the bytes at `range`, from a file that has been checked against its id. This blocks.
    fn load(&self, range: Range<usize>) -> Result<Item, Unloadable>;

    /// For a remote item, which is not stored at all, the worker that holds it for its readers.
    fn remote_holder(&self) -> Option<u64> {
        None
    }
}

/// Part or all of an object.
#[derive(Clone, Debug)]
pub struct Reference {
    /// The object.
    pub object: Arc<dyn Object>,
    /// Which of its bytes.
    pub range: Range<usize>,
}

/// Part or all of a buffer.
#[derive(Clone, Debug)]
pub struct Place<'a> {
    /// The buffer.
    pub buffer: &'a Arc<dyn Buffer>,
    /// Which of its bytes.
    pub range: Range<usize>,
}

/// Why large data could be kept neither in memory nor on disk.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoRoom {
    /// It is too small to spill, and the data budget is spent.
    #[error(transparent)]
    Memory(#[from] Exhausted),
    /// It would not fit in an idle worker either.
    #[error("{0}")]
    Ever(String),
    /// It may fit later.
    #[error("{0}")]
    Now(String),
}

/// Why an object could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unloadable {
    /// Its file has been removed.
    #[error("{0}")]
    Missing(String),
    /// Its file cannot be read, or does not match its id.
    #[error("{0}")]
    Damaged(String),
    /// The worker has no room for it.
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

#[derive(Debug)]
pub(super) enum Source {
    Buffer(Arc<dyn Buffer>),
    Reference(Reference),
}

/// Lets `Bytes` own a buffer.
pub(super) struct Mapped(pub Arc<dyn Buffer>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Reference {
    /// Whether it refers to all of the object.
    pub fn is_whole(&self) -> bool {
        self.range.len() == self.object.size()
    }
}

impl PartialEq for Reference {
    fn eq(&self, other: &Self) -> bool {
        (self.object.id(), &self.range) == (other.object.id(), &other.range)
    }
}

impl Place<'_> {
    /// Whether it is all of the buffer.
    pub fn is_whole(&self) -> bool {
        self.range.len() == self.buffer.bytes().len()
    }
}
