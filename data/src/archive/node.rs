//! One entry of an archive that is being collected.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use dandelion_abi::archive::{BINARY, DEFAULT_TIME, FILE, FOLDER, KIND, LINK};

/// A file, a link, an empty folder, or the place of the function's binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its kind and permissions.
    pub mode: usize,
    /// When it was last modified, in nanoseconds since 1970.
    pub time: usize,
    /// A file's bytes, or a link's target.
    pub contents: Contents,
}

/// The bytes of a [`Node`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// They are in memory.
    Bytes(Bytes),
    /// They are in this file, which must stay as it was found.
    Disk(PathBuf, Stamp),
}

/// The metadata that changes whenever a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    size: usize,
    inode: u64,
    modified: i64,
    changed: i64,
}

impl Node {
    fn new(mode: usize, bytes: Bytes) -> Self {
        Self { mode, time: DEFAULT_TIME, contents: Contents::Bytes(bytes) }
    }

    /// A file with the default time and permissions.
    pub fn file(bytes: impl Into<Bytes>) -> Self {
        Self::new(FILE | 0o444, bytes.into())
    }

    /// The file at `source`, with the default time and permissions, so that equal contents give equal archives.
    pub fn on_disk(source: &Path, metadata: &Metadata) -> Self {
        Self { contents: Contents::Disk(source.into(), metadata.into()), ..Self::file("") }
    }

    /// The file at `source`, with its own time and execute permission. Python checks cached bytecode against
    /// that time.
    pub fn system_file(source: &Path, metadata: &Metadata) -> Self {
        Self {
            mode: FILE | if metadata.mode() & 0o111 == 0 { 0o444 } else { 0o555 },
            time: Stamp::from(metadata).modified.try_into().unwrap_or(0),
            ..Self::on_disk(source, metadata)
        }
    }

    /// A folder.
    pub fn folder() -> Self {
        Self::new(FOLDER | 0o555, Bytes::new())
    }

    /// A symbolic link.
    pub fn link(target: &str) -> Self {
        Self::new(LINK | 0o777, Bytes::copy_from_slice(target.as_bytes()))
    }

    /// The place where the function's own binary appears.
    pub fn binary() -> Self {
        Self::new(BINARY | 0o555, Bytes::new())
    }

    /// The [`KIND`] bits of its mode.
    pub fn kind(&self) -> usize {
        self.mode & KIND
    }
}

impl Contents {
    /// The number of bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Disk(_, stamp) => stamp.size,
        }
    }

    /// All the bytes.
    pub fn read(&self) -> io::Result<Bytes> {
        if let Self::Bytes(bytes) = self {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        self.copy(&mut bytes).map(|()| bytes.into())
    }

    /// The first `len` bytes, or all if there are fewer.
    pub(super) fn start(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut start = Vec::with_capacity(len);
        match self {
            Self::Bytes(bytes) => start.extend(bytes.iter().take(len)),
            Self::Disk(path, _) => {
                let read = |file: File| file.take(len as u64).read_to_end(&mut start);
                File::open(path).and_then(read).map_err(|error| unreadable(path, &error))?;
            }
        }
        Ok(start)
    }

    /// Writes exactly [`Self::size`] bytes, or fails.
    pub fn copy(&self, to: &mut impl io::Write) -> io::Result<()> {
        let (path, stamp) = match self {
            Self::Bytes(bytes) => return to.write_all(bytes),
            Self::Disk(path, stamp) => (path, stamp),
        };
        let unreadable = |error: io::Error| unreadable(path, &error);
        let mut file = File::open(path).map_err(unreadable)?;
        let changed =
            || io::Error::other(format!("{} has just changed; try again", path.display()));
        let mut buffer = vec![0; stamp.size.min(256 << 10)];
        let mut left = stamp.size;
        while left > 0 {
            let wanted = left.min(buffer.len());
            let count = file.read(&mut buffer[..wanted]).map_err(unreadable)?;
            to.write_all(Some(&buffer[..count]).filter(|_| count > 0).ok_or_else(changed)?)?;
            left -= count;
        }
        // The time of the last change is not compared, since a new hard link moves it too.
        let now = Stamp::from(&file.metadata().map_err(unreadable)?);
        (Stamp { changed: stamp.changed, ..now } == *stamp).then_some(()).ok_or_else(changed)
    }
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

impl Stamp {
    /// Its bytes, for the key of a cache.
    pub fn to_bytes(self) -> Vec<u8> {
        let Self { size, inode, modified, changed } = self;
        [size.to_le_bytes(), inode.to_le_bytes(), modified.to_le_bytes(), changed.to_le_bytes()]
            .concat()
    }
}

impl From<&Metadata> for Stamp {
    fn from(it: &Metadata) -> Self {
        let nanoseconds =
            |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            size: it.len().try_into().unwrap_or(usize::MAX),
            inode: it.ino(),
            modified: nanoseconds(it.mtime(), it.mtime_nsec()),
            changed: nanoseconds(it.ctime(), it.ctime_nsec()),
        }
    }
}
