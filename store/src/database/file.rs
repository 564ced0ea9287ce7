//! redb's storage backend, with three guards that redb lacks.
//!
//! - Writes are buffered in memory until [`GuardedFile::release`]. redb writes while it opens a
//!   file, so this leaves a damaged file untouched, and lets an intact one be read on a full disk.
//! - redb verifies its checksums only when it opens. Here each page is hashed when it is first
//!   seen, and compared when it is read again, so later corruption is neither served nor copied
//!   into a new commit.
//! - Some space past the end is preallocated, so that rows can be removed on a full disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use crate::files::drop_cached_pages;

const PAGE: usize = 4096;

/// Clones refer to the same file.
#[derive(Clone, Debug)]
pub(super) struct GuardedFile(Arc<Mutex<Guarded>>);

#[derive(Debug)]
struct Guarded {
    file: File,
    /// The file's length once the `held` operations have been applied.
    len: u64,
    /// The buffered operations, or `None` once they have been released.
    held: Option<VecDeque<Operation>>,
    /// A hash of each page, or 0 if it has not been seen whole.
    hashes: Vec<u64>,
    is_reserved: bool,
}

#[derive(Debug)]
enum Operation {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

impl GuardedFile {
    pub fn new(file: File) -> io::Result<Self> {
        let (len, held) = (file.metadata()?.len(), Some(VecDeque::new()));
        let guarded = Guarded { file, len, held, hashes: Vec::new(), is_reserved: false };
        Ok(Self(Arc::new(guarded.into())))
    }

    /// Applies the buffered operations in order, and stops buffering. After an error, the file must
    /// be reopened.
    pub fn release(&self) -> io::Result<()> {
        let this = &mut *self.0.lock();
        while let Some(operation) = this.held.as_mut().and_then(VecDeque::pop_front) {
            match operation {
                Operation::Write(offset, bytes) => this.file.write_all_at(&bytes, offset)?,
                Operation::SetLen(len) => this.file.set_len(len)?,
                Operation::Sync => this.sync()?,
            }
        }
        this.held = None;
        Ok(())
    }

    /// Preallocates the file's holes and the spare space past its end. Fails if the disk is full.
    pub fn reserve(&self) -> io::Result<()> {
        self.0.lock().reserve()
    }
}

impl Guarded {
    fn sync(&self) -> io::Result<()> {
        // After a failed fsync, Linux marks pages as clean that never reached the disk.
        self.file.sync_data().inspect_err(|_| drop_cached_pages(&self.file))
    }

    fn reserve(&mut self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if !self.is_reserved {
            use rustix::fs::{FallocateFlags, fallocate};
            use rustix::io::Errno;
            const SPARE: u64 = 256 << 10;
            // Any other error means that the file system does not support `fallocate`.
            if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) =
                fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, self.len + SPARE)
            {
                return Err(full.into());
            }
        }
        self.is_reserved = true;
        Ok(())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        let Some(held) = self.held.as_ref().filter(|_| end <= self.len) else {
            return self.file.read_exact_at(out, offset);
        };
        let within = |position: u64| index(position.clamp(offset, end) - offset);
        let (stored, beyond) = out.split_at_mut(within(self.file.metadata()?.len()));
        self.file.read_exact_at(stored, offset)?;
        beyond.fill(0);
        for operation in held {
            match *operation {
                Operation::Write(start, ref bytes) => {
                    let part = &mut out[within(start)..within(start + bytes.len() as u64)];
                    let bytes = bytes.iter().skip(index(offset.saturating_sub(start)));
                    part.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
                }
                Operation::SetLen(len) => out[within(len)..].fill(0),
                Operation::Sync => {}
            }
        }
        Ok(())
    }

    /// For each page that `bytes` touch, yields its recorded hash and its current hash.
    fn hashes(&mut self, offset: u64, bytes: &[u8]) -> impl Iterator<Item = (&mut u64, u64)> {
        let (start, end) = (index(offset), index(offset) + bytes.len());
        let pages = start / PAGE..end.div_ceil(PAGE);
        self.hashes.resize(self.hashes.len().max(pages.end), 0);
        let now = pages.clone().map(move |page| {
            let whole = (page * PAGE).checked_sub(start).and_then(|at| bytes.get(at..at + PAGE));
            whole.map_or(0, |it| u64::from_le_bytes(blake3::hash(it).as_bytes().as_chunks().0[0]))
        });
        self.hashes[pages].iter_mut().zip(now)
    }
}

fn index(position: u64) -> usize {
    position.try_into().unwrap_or(usize::MAX)
}

impl StorageBackend for GuardedFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let this = &mut *self.0.lock();
        this.read(offset, out)?;
        for (known, now) in this.hashes(offset, out).filter(|&(_, now)| now != 0) {
            if *known != 0 && *known != now {
                let how = "a page has changed since it was last read or written";
                return Err(io::Error::new(ErrorKind::InvalidData, how).into());
            }
            *known = now;
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let this = &mut *self.0.lock();
        match &mut this.held {
            Some(held) => held.push_back(Operation::SetLen(len)),
            None => this.file.set_len(len)?,
        }
        this.hashes.truncate(index(len) / PAGE);
        (this.len, this.is_reserved) = (len, false);
        if this.held.is_none() {
            // Truncation releases the spare space. If it cannot be reserved again, the next growing
            // commit fails.
            let _ = this.reserve();
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let this = &mut *self.0.lock();
        match &mut this.held {
            Some(held) => held.push_back(Operation::Sync),
            None => this.sync()?,
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let this = &mut *self.0.lock();
        match &mut this.held {
            Some(held) => held.push_back(Operation::Write(offset, bytes.into())),
            None => this.file.write_all_at(bytes, offset)?,
        }
        this.hashes(offset, bytes).for_each(|(known, now)| *known = now);
        this.len = this.len.max(offset + bytes.len() as u64);
        Ok(())
    }
}
