//! The framing of a backup, which detects corruption before any affected byte is used.
//!
//! A line that names the format is followed by chunks. Each has a kind in one byte, a length in 4
//! little-endian bytes, that many bytes, and the BLAKE3 hash of the whole file up to that point. A
//! chunk that is changed, moved or omitted therefore fails a hash, and a truncated file lacks its
//! end marker.

use std::io::{self, ErrorKind, Read, Write};

use blake3::{Hasher, OUT_LEN};

use super::BackupError;

const NAME: &[u8] = b"Dandelion backup ";
const VERSION: &[u8] = b"1\n";

/// The most bytes in a chunk.
pub const CHUNK: usize = 256 << 10;

/// The kinds of chunk: data, the end marker, and the reason why the backup was aborted.
const DATA: u8 = b'D';
const END: u8 = b'E';
const FAILED: u8 = b'F';

pub(super) struct ChunkWriter<W> {
    to: W,
    hasher: Hasher,
    /// The data of the next chunk.
    data: Vec<u8>,
}

pub(super) struct ChunkReader<R> {
    from: R,
    hasher: Hasher,
    data: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut to: W) -> io::Result<Self> {
        let (line, mut hasher) = ([NAME, VERSION].concat(), Hasher::new());
        hasher.update(&line);
        to.write_all(&line).map(|()| Self { to, hasher, data: Vec::new() })
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (some, rest) = bytes.split_at(bytes.len().min(CHUNK - self.data.len()));
            self.data.extend_from_slice(some);
            bytes = rest;
            if self.data.len() == CHUNK {
                self.send(DATA)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.send(DATA)?;
        self.send(END)?;
        self.to.flush()
    }

    pub fn fail(mut self, reason: &str) -> io::Result<()> {
        self.data = reason.bytes().take(CHUNK).collect();
        self.send(FAILED)?;
        self.to.flush()
    }

    fn send(&mut self, kind: u8) -> io::Result<()> {
        let length = u32::try_from(self.data.len()).map_err(io::Error::other)?;
        let mut chunk = [&[kind][..], &length.to_le_bytes(), &self.data].concat();
        let hash = self.hasher.update(&chunk).finalize();
        self.hasher.update(hash.as_bytes());
        chunk.extend_from_slice(hash.as_bytes());
        self.data.clear();
        self.to.write_all(&chunk)
    }
}

impl<R: Read> ChunkReader<R> {
    pub fn new(from: R) -> Result<Self, BackupError> {
        let mut this =
            Self { from, hasher: Hasher::new(), data: Default::default(), has_ended: false };
        match this.pull(NAME.len() + VERSION.len()) {
            Ok(line) if line.strip_prefix(NAME) == Some(VERSION) => Ok(this),
            Ok(line) if line.starts_with(NAME) => Err(BackupError::Format),
            Ok(_) | Err(BackupError::Damaged(_)) => Err(BackupError::NotABackup),
            Err(error) => Err(error),
        }
    }

    fn pull(&mut self, count: usize) -> Result<Vec<u8>, BackupError> {
        let mut bytes = vec![0; count];
        self.from.read_exact(&mut bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => BackupError::Damaged("it is cut short".into()),
            _ => BackupError::Unreadable(error),
        })?;
        self.hasher.update(&bytes);
        Ok(bytes)
    }

    fn next_chunk(&mut self) -> Result<(), BackupError> {
        let start = self.hasher.count();
        let damaged =
            || BackupError::Damaged(format!("the part at byte {start} fails its checksum"));
        let head = self.pull(5)?;
        let length = u32::from_le_bytes(head[1..].as_chunks().0[0]) as usize;
        let data = self.pull(Some(length).filter(|&it| it <= CHUNK).ok_or_else(damaged)?)?;
        let hash = self.hasher.finalize();
        match (self.pull(OUT_LEN)? == hash.as_bytes(), head[0]) {
            (true, DATA) => self.data = io::Cursor::new(data),
            (true, END) if self.pull(1).is_ok() => {
                return Err(BackupError::Damaged("other bytes follow its end".into()));
            }
            (true, END) => self.has_ended = true,
            (true, FAILED) => {
                return Err(BackupError::Aborted(String::from_utf8_lossy(&data).into()));
            }
            _ => return Err(damaged()),
        }
        Ok(())
    }
}

/// The I/O errors wrap a [`BackupError`].
impl<R: Read> Read for ChunkReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.data.read(buffer)? {
                0 if !buffer.is_empty() && !self.has_ended => {
                    self.next_chunk().map_err(io::Error::other)?;
                }
                count => return Ok(count),
            }
        }
    }
}
