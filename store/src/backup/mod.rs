//! The backup format: the data of one or more tenants, as a stream that is written and read
//! sequentially.
//!
//! Inside the framing of `chunks` is a series of entries in postcard's encoding, each after its
//! length in 4 little-endian bytes. The bytes of a binary or an object follow its entry. A backup
//! is logical, not a copy of the data folder's files, so a restored folder has the formats of the
//! release that restores it.

mod chunks;
mod restore;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::path::PathBuf;

use dandelion_data::{Bytes, ObjectId};
use serde::{Deserialize, Serialize};

use crate::error::StoreError;
use crate::objects::ObjectInfo;
pub use chunks::CHUNK;
use chunks::{ChunkReader, ChunkWriter};
pub use restore::restore;

/// This is a stored format: variants are added only at the end, and with a new version in `chunks`.
#[derive(Debug, Serialize, Deserialize)]
enum Entry {
    /// The tenant of the entries that follow. `None` is the default tenant.
    Tenant(Option<String>),
    Record(String, Bytes),
    Code {
        hash: [u8; 32],
        size: u64,
    },
    Object {
        hash: [u8; 32],
        size: u64,
        used: u64,
        is_pinned: bool,
    },
    /// A key of the shared state, and its value. These come last.
    State(Bytes, Bytes),
}

/// How much data one tenant has in a backup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// `None` for the default tenant.
    pub tenant: Option<String>,
    /// Its functions and compositions.
    pub names: u64,
    /// Their binaries and archives.
    pub files: u64,
    /// Its objects.
    pub objects: u64,
    /// The keys of its shared state and its runs.
    pub entries: u64,
}

/// Why a backup could not be read or restored.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BackupError {
    #[error("that is not a backup; give a file that `dandelion backup` wrote")]
    NotABackup,
    #[error("the backup has a format that this release does not read; use a newer release")]
    Format,
    #[error("the backup is damaged: {0}; use another copy of it")]
    Damaged(String),
    #[error("the worker could not finish the backup: {0}")]
    Aborted(String),
    #[error("cannot read the backup: {0}")]
    Unreadable(io::Error),
    #[error("{} is not empty; restore into a new or empty --data-dir", .0.display())]
    NotEmpty(PathBuf),
    #[error(transparent)]
    Store(StoreError),
}

impl From<io::Error> for BackupError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Unreadable)
    }
}

impl From<StoreError> for BackupError {
    fn from(error: StoreError) -> Self {
        match error {
            // Files are written while the backup is read, so the error may come from either side.
            StoreError::Io { path, source } => source
                .downcast()
                .unwrap_or_else(|source| Self::Store(StoreError::Io { path, source })),
            error => Self::Store(error),
        }
    }
}

/// Writes a backup. Each tenant's shared state must come after its other entries.
pub struct Writer<W>(ChunkWriter<W>);

impl<W: Write> Writer<W> {
    /// Writes the header.
    pub fn new(to: W) -> io::Result<Self> {
        ChunkWriter::new(to).map(Self)
    }

    /// Starts a tenant's section. `None` is the default tenant.
    pub fn tenant(&mut self, name: Option<&str>) -> io::Result<()> {
        self.entry(&Entry::Tenant(name.map(Into::into)))
    }

    /// Adds a registered name.
    pub fn record(&mut self, name: &str, record: &[u8]) -> io::Result<()> {
        self.entry(&Entry::Record(name.into(), Bytes::copy_from_slice(record)))
    }

    /// Starts a binary or an archive. All its [bytes](Self::bytes) must follow.
    pub fn code(&mut self, hash: blake3::Hash, size: usize) -> io::Result<()> {
        self.entry(&Entry::Code { hash: hash.into(), size: size as u64 })
    }

    /// Starts an object. All its [bytes](Self::bytes) must follow.
    pub fn object(&mut self, info: &ObjectInfo) -> io::Result<()> {
        let (hash, size, used) = (*info.id.as_bytes(), info.size as u64, info.used_millis());
        self.entry(&Entry::Object { hash, size, used, is_pinned: info.is_pinned })
    }

    /// Appends bytes to the binary or object that was started last.
    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write(bytes)
    }

    /// Adds a key of the shared state.
    pub fn state(&mut self, key: Bytes, value: Bytes) -> io::Result<()> {
        self.entry(&Entry::State(key, value))
    }

    /// Writes the end marker, without which readers reject the backup as truncated.
    pub fn finish(self) -> io::Result<()> {
        self.0.finish()
    }

    /// Aborts the backup. Readers reject it and report `reason`.
    pub fn fail(self, reason: &str) -> io::Result<()> {
        self.0.fail(reason)
    }

    fn entry(&mut self, entry: &Entry) -> io::Result<()> {
        let bytes = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        self.0.write(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.0.write(&bytes)
    }
}

struct Reader<R> {
    from: ChunkReader<R>,
    /// The counts of the entries read so far.
    counts: Vec<Counts>,
}

impl<R: Read> Reader<R> {
    fn new(from: R) -> Result<Self, BackupError> {
        Ok(Self { from: ChunkReader::new(from)?, counts: Vec::new() })
    }

    /// Returns `None` at the end, once the whole backup has been verified.
    fn next(&mut self) -> Result<Option<Entry>, BackupError> {
        let mut take = |count: u32| {
            let mut bytes = Vec::new();
            self.from.by_ref().take(count.into()).read_to_end(&mut bytes).map(|_| bytes)
        };
        let length = match <[u8; 4]>::try_from(take(4)?) {
            Ok(length) => u32::from_le_bytes(length),
            Err(rest) if rest.is_empty() => return Ok(None),
            Err(_) => return Err(malformed("an entry is cut short")),
        };
        let entry = postcard::from_bytes(&take(length)?).map_err(malformed)?;
        if let Entry::Tenant(name) = &entry {
            if name.as_deref().is_some_and(|name| !dandelion_data::is_name(name))
                || self.counts.iter().any(|earlier| earlier.tenant == *name)
            {
                return Err(malformed("a tenant has no valid name of its own"));
            }
            self.counts.push(Counts { tenant: name.clone(), ..Counts::default() });
        }
        let counts = self.counts.last_mut().ok_or_else(|| malformed("it names no tenant"))?;
        match entry {
            Entry::Tenant(_) => {}
            Entry::State(..) => counts.entries += 1,
            _ if counts.entries > 0 => return Err(malformed("its entries are out of order")),
            Entry::Record(ref key, _) => counts.names += u64::from(dandelion_data::is_name(key)),
            Entry::Code { .. } => counts.files += 1,
            Entry::Object { .. } => counts.objects += 1,
        }
        Ok(Some(entry))
    }

    /// Lets `take` read all the bytes that follow an entry, and verifies them against its `hash`.
    fn bytes(
        &mut self,
        (hash, size): ([u8; 32], u64),
        take: impl FnOnce(&mut Hashing<io::Take<&mut ChunkReader<R>>>) -> Result<(), BackupError>,
    ) -> Result<(), BackupError> {
        let mut bytes = Hashing(self.from.by_ref().take(size), blake3::Hasher::new());
        take(&mut bytes)?;
        let id = ObjectId::from_bytes(hash);
        let matches = bytes.1.finalize() == hash && bytes.1.count() == size;
        matches.then_some(()).ok_or_else(|| malformed(format!("{id} does not match its hash")))
    }
}

struct Hashing<R>(R, blake3::Hasher);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.update(&buffer[..count]))
    }
}

fn malformed(how: impl ToString) -> BackupError {
    BackupError::Damaged(how.to_string())
}

/// Verifies a whole backup, and returns what it holds.
pub fn check(from: impl Read) -> Result<Vec<Counts>, BackupError> {
    let mut reader = Reader::new(from)?;
    while let Some(entry) = reader.next()? {
        if let Entry::Code { hash, size } | Entry::Object { hash, size, .. } = entry {
            reader.bytes((hash, size), |bytes| Ok(io::copy(bytes, &mut io::sink()).map(drop)?))?;
        }
    }
    Ok(reader.counts)
}
