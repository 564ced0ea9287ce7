//! The write-ahead log: a frame for each commit since the last checkpoint.
//!
//! A file `journal-N` has the commits from sequence number `N` up to where the next file begins. A
//! frame is the manifest's salt, a [`Header`], the changes, and a checksum of all that.
//!
//! A torn write looks like corruption, so after each sync the commit's sequence number is also
//! written to the file `synced`, the sync mark. That write needs no sync of its own: the mark can
//! lag behind the WAL, but is never ahead of it. Every commit up to the mark must be intact.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::entries::{self, Change};
use super::error::{Error, Result, at, reading, syncing};
use super::files::{Checksum, checked, sync_folder, with_checksum};

/// Small frames overwrite zeros that were preallocated this far ahead. Their sync then changes no
/// metadata, which spares it a commit of the file system's own journal.
const PREALLOCATE: usize = 128 << 10;
const SMALL_FRAME: usize = PREALLOCATE / 8;

/// The bytes of a frame before and after its changes.
const HEADER_SIZE: usize = size_of::<[u64; 5]>();
const TRAILER_SIZE: usize = size_of::<Checksum>();

const MARK_FILE: &str = "synced";

/// A frame's header, stored as 8-byte little-endian numbers. The length of the changes follows as a
/// fourth.
#[derive(Clone, Copy)]
pub struct Header {
    /// The commit's sequence number, from 1.
    pub sequence: u64,
    /// The last commit that had been synced when this one was written.
    pub synced: u64,
    /// When this commit was written.
    pub time: u64,
}

/// The last commit that is known to be synced, and the number of its WAL file.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SyncMark {
    pub sequence: u64,
    pub file: u64,
}

pub struct Wal {
    folder: PathBuf,
    salt: [u8; 8],
    /// The last commit that has been written.
    pub sequence: u64,
    pub mark: SyncMark,
    mark_file: File,
    /// `None` until the first commit after a start, a checkpoint or a failure.
    active: Option<Active>,
}

struct Active {
    file: File,
    path: PathBuf,
    number: u64,
    /// The end of the frames, and the end of the preallocated zeros.
    end: u64,
    zeroed: u64,
}

pub fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("journal-{number}"))
}

/// The number in a file name, if it is that of a WAL file.
pub fn number(name: &str) -> Option<u64> {
    name.strip_prefix("journal-")?.parse().ok()
}

/// The header and the size of the frame that `bytes` begin with, if it is intact.
pub fn parse_frame(bytes: &[u8]) -> Option<(Header, usize)> {
    let [_salt, sequence, synced, time, length] = numbers(bytes)?;
    let size = usize::try_from(length).ok()?.checked_add(HEADER_SIZE + TRAILER_SIZE)?;
    checked(bytes.get(..size)?).map(|_| (Header { sequence, synced, time }, size))
}

/// The changes in an intact frame.
pub fn changes_of(frame: &[u8]) -> &[u8] {
    &frame[HEADER_SIZE..frame.len() - TRAILER_SIZE]
}

fn numbers<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    bytes.as_chunks().0.first_chunk().map(|all| all.map(u64::from_le_bytes))
}

impl SyncMark {
    pub fn path(folder: &Path) -> PathBuf {
        folder.join(MARK_FILE)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = Self::path(folder);
        let numbers = checked(&fs::read(&path).map_err(reading(&path))?).and_then(numbers);
        let [sequence, file] =
            numbers.ok_or_else(|| Error::damaged(&path, "it fails its checksum"))?;
        Ok(Self { sequence, file })
    }

    /// The encoded mark. It fits in one sector, so writing it is never torn.
    pub fn bytes(self) -> Vec<u8> {
        with_checksum([self.sequence, self.file].map(u64::to_le_bytes).concat())
    }
}

impl Wal {
    /// Continues the log after the commit that `mark` names.
    pub fn new(folder: &Path, salt: [u8; 8], mark: SyncMark) -> Result<Self> {
        let path = SyncMark::path(folder);
        let mark_file = File::options().write(true).open(&path).map_err(at(&path))?;
        let (folder, sequence) = (folder.into(), mark.sequence);
        Ok(Self { folder, salt, sequence, mark, mark_file, active: None })
    }

    /// Appends a commit, and returns the size of its frame.
    pub fn append(&mut self, changes: &[Change], sync: bool, preallocate: bool) -> Result<usize> {
        let frame = self.frame(changes)?;
        let mut active = self.active.take().map_or_else(|| self.create(), Ok)?;
        if let Err(error) = active.write(&frame, sync, preallocate) {
            // After a failed fsync the kernel may mark pages as clean that never reached the disk,
            // so this file is not written again. The next file begins with the same sequence
            // number, and so supersedes the frame.
            let _ = active.file.set_len(active.end);
            self.close(active);
            return Err(error);
        }
        self.sequence += 1;
        if sync {
            self.set_mark(active.number);
        }
        self.active = Some(active);
        Ok(frame.len())
    }

    /// Closes the active file, so that the next commit starts a new one.
    pub fn rotate(&mut self) {
        if let Some(active) = self.active.take() {
            self.close(active);
        }
    }

    /// Syncs the file's unsynced commits, because recovery takes the existence of a later file to
    /// mean that all earlier commits are synced. If this sync fails, the commits at risk were never
    /// promised to be durable, and their loss is detected as damage.
    fn close(&mut self, active: Active) {
        if self.mark.sequence < self.sequence && active.file.sync_data().is_ok() {
            self.set_mark(active.number);
        }
    }

    fn set_mark(&mut self, file: u64) {
        self.mark = SyncMark { sequence: self.sequence, file };
        // The commit is durable without the mark, and the next commit writes the mark again.
        let _ = self.mark_file.write_all_at(&self.mark.bytes(), 0);
    }

    fn frame(&self, changes: &[Change]) -> Result<Vec<u8>> {
        let length: usize = changes.iter().map(entries::size).sum();
        let header = [self.sequence + 1, self.mark.sequence, crate::state::now(), length as u64];
        let mut frame = Vec::with_capacity(HEADER_SIZE + length + TRAILER_SIZE);
        frame.extend_from_slice(&self.salt);
        frame.extend_from_slice(header.map(u64::to_le_bytes).as_flattened());
        for (key, value) in changes {
            entries::encode(&mut frame, key, value.as_deref())?;
        }
        Ok(with_checksum(frame))
    }

    fn create(&self) -> Result<Active> {
        let number = self.sequence + 1;
        let path = path(&self.folder, number);
        // An existing file of this name has no commit, and its sync may have failed.
        let _ = fs::remove_file(&path);
        let file = File::create_new(&path).map_err(at(&path))?;
        sync_folder(&self.folder)?;
        Ok(Active { file, path, number, end: 0, zeroed: 0 })
    }
}

impl Active {
    fn write(&mut self, frame: &[u8], sync: bool, preallocate: bool) -> Result {
        let end = self.end + frame.len() as u64;
        if sync && preallocate && end > self.zeroed && frame.len() <= SMALL_FRAME {
            // On a disk that is nearly full, the frame alone may still fit.
            let _ = self.file.write_all_at(&vec![0; PREALLOCATE], self.end);
            self.zeroed = self.end + PREALLOCATE as u64;
        }
        self.file.write_all_at(frame, self.end).map_err(at(&self.path))?;
        if sync {
            self.file.sync_data().map_err(syncing(&self.path))?;
        }
        self.end = end;
        Ok(())
    }
}
