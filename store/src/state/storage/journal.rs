//! The write-ahead log: a frame for each commit since the last checkpoint.
//!
//! A file `journal-N` has the commits from number `N` on, up to where the next file begins. A frame is the
//! manifest's marker, a [`Header`], the changes, and a checksum of all that.
//!
//! A torn write and a damaged one look alike, so after each sync the commit's number is also written to
//! the file `synced`. That write needs no sync of its own: it can lag behind the journal, but never be
//! ahead of it. Whatever it covers must be intact.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::entries::{self, Change};
use super::error::{Error, Result, at, reading, syncing};
use super::files::{Checksum, checked, sync_folder, with_checksum};

/// A small frame is written over zeros that were written this far ahead. Its sync then leaves the size of
/// the file and its blocks as they are, which spares it a commit of the file system's own journal.
const AHEAD: usize = 128 << 10;
const SMALL: usize = AHEAD / 8;

/// The bytes of a frame around its changes.
const BEFORE: usize = size_of::<[u64; 5]>();
const AFTER: usize = size_of::<Checksum>();

const MARK_FILE: &str = "synced";

/// Little-endian numbers of 8 bytes. A fourth is the length of the changes.
#[derive(Clone, Copy)]
pub struct Header {
    /// The commit's number, from 1.
    pub sequence: u64,
    /// The last commit that had been synced when this one was written.
    pub synced: u64,
    /// When that was.
    pub time: u64,
}

/// The last commit that is known to be synced, and the number of its file.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark {
    pub sequence: u64,
    pub file: u64,
}

pub struct Journal {
    folder: PathBuf,
    marker: [u8; 8],
    /// The last commit that has been written.
    pub sequence: u64,
    pub mark: Mark,
    mark_file: File,
    /// `None` until the first commit after a start, a checkpoint or a failure.
    active: Option<Active>,
}

struct Active {
    file: File,
    path: PathBuf,
    number: u64,
    /// Where the frames end, and where the zeros do.
    end: u64,
    zeroed: u64,
}

pub fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("journal-{number}"))
}

/// The number of the file with this name, if it is one of the journal's.
pub fn number(name: &str) -> Option<u64> {
    name.strip_prefix("journal-")?.parse().ok()
}

/// The header and the size of the frame that `bytes` begin with, if it is intact.
pub fn parse_frame(bytes: &[u8]) -> Option<(Header, usize)> {
    let [_marker, sequence, synced, time, length] = numbers(bytes)?;
    let size = usize::try_from(length).ok()?.checked_add(BEFORE + AFTER)?;
    checked(bytes.get(..size)?).map(|_| (Header { sequence, synced, time }, size))
}

/// The changes in an intact frame.
pub fn changes_of(frame: &[u8]) -> &[u8] {
    &frame[BEFORE..frame.len() - AFTER]
}

fn numbers<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    bytes.as_chunks().0.first_chunk().map(|all| all.map(u64::from_le_bytes))
}

impl Mark {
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

    /// They lie within one sector, so a write of them is never torn.
    pub fn bytes(self) -> Vec<u8> {
        with_checksum([self.sequence, self.file].map(u64::to_le_bytes).concat())
    }
}

impl Journal {
    /// Goes on after the commit that `mark` names.
    pub fn new(folder: &Path, marker: [u8; 8], mark: Mark) -> Result<Self> {
        let path = Mark::path(folder);
        let mark_file = File::options().write(true).open(&path).map_err(at(&path))?;
        let (folder, sequence) = (folder.into(), mark.sequence);
        Ok(Self { folder, marker, sequence, mark, mark_file, active: None })
    }

    /// Gives the size of the frame.
    pub fn append(&mut self, changes: &[Change], sync: bool) -> Result<usize> {
        let frame = self.frame(changes)?;
        let mut active = self.active.take().map_or_else(|| self.create(), Ok)?;
        if let Err(error) = active.write(&frame, sync) {
            // After a failed sync the kernel may hold pages as clean that never reached the disk, so this
            // file is not written again. The next begins with the same number, and so overrides the frame.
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

    /// Has the next commit begin a new file.
    pub fn rotate(&mut self) {
        if let Some(active) = self.active.take() {
            self.close(active);
        }
    }

    /// The start of a file says that all before it is synced. If this sync fails, what is lost by that
    /// was not promised to last, and its loss is noticed as damage.
    fn close(&mut self, active: Active) {
        if self.mark.sequence < self.sequence && active.file.sync_data().is_ok() {
            self.set_mark(active.number);
        }
    }

    fn set_mark(&mut self, file: u64) {
        self.mark = Mark { sequence: self.sequence, file };
        // The commit is safe without it, and the next writes it again.
        let _ = self.mark_file.write_all_at(&self.mark.bytes(), 0);
    }

    fn frame(&self, changes: &[Change]) -> Result<Vec<u8>> {
        let length: usize = changes.iter().map(entries::size).sum();
        let header = [self.sequence + 1, self.mark.sequence, crate::state::now(), length as u64];
        let mut frame = Vec::with_capacity(BEFORE + length + AFTER);
        frame.extend_from_slice(&self.marker);
        frame.extend_from_slice(header.map(u64::to_le_bytes).as_flattened());
        for (key, value) in changes {
            entries::encode(&mut frame, key, value.as_deref())?;
        }
        Ok(with_checksum(frame))
    }

    fn create(&self) -> Result<Active> {
        let number = self.sequence + 1;
        let path = path(&self.folder, number);
        // One that is there has no commit, and its sync may have failed.
        let _ = fs::remove_file(&path);
        let file = File::create_new(&path).map_err(at(&path))?;
        sync_folder(&self.folder)?;
        Ok(Active { file, path, number, end: 0, zeroed: 0 })
    }
}

impl Active {
    fn write(&mut self, frame: &[u8], sync: bool) -> Result {
        let end = self.end + frame.len() as u64;
        if sync && end > self.zeroed && frame.len() <= SMALL {
            // On a disk that is nearly full, the frame alone may still fit.
            let _ = self.file.write_all_at(&vec![0; AHEAD], self.end);
            self.zeroed = self.end + AHEAD as u64;
        }
        self.file.write_all_at(frame, self.end).map_err(at(&self.path))?;
        if sync {
            self.file.sync_data().map_err(syncing(&self.path))?;
        }
        self.end = end;
        Ok(())
    }
}
