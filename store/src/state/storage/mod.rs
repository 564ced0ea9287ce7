//! The files of the state: a write-ahead log in front of a copy-on-write B+ tree.
//!
//! ```text
//! version                  the format
//! manifest, manifest.copy  the last checkpoint: the tree's root, and its segments
//! journal-N                the commits since then, from number N on
//! synced                   the number of the last commit that was synced
//! leaves-N                 a segment of the tree, with keys and values
//! branches-N, ….copy       a segment with the nodes above those
//! reserve                  zeros, which hold room on the disk
//! ```
//!
//! A commit makes the next version of the tree in memory, appends a frame to the journal, syncs that, and
//! only then shows the version to readers. In the background, checkpoints write the new nodes.
//!
//! - A removed key or an old value is gone from the tree at once, so nothing that is read or written
//!   costs more for what was there before.
//! - The manifest has the checksum of the root, and each branch those of its children. So a node that is
//!   damaged, outdated or misplaced is never taken for the right one.
//! - Nothing that was synced is overwritten, and a file whose write or sync has failed is not used again.
//!   So a failure leaves the state as it was, and the next commit can go ahead.

mod builder;
mod checkpoint;
mod edit;
mod entries;
mod error;
mod files;
mod journal;
mod legacy;
mod maintenance;
mod manifest;
mod node;
mod offline;
mod recovery;
mod reserve;
mod segments;
#[cfg(test)]
pub mod tests;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use byteview::ByteView as Slice;
use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

pub use builder::Builder;
use edit::{Edit, Frozen, Head};
pub use entries::Change;
use error::Result;
pub use error::{Error, at};
pub use files::sync_folder;
use journal::Journal;
use maintenance::Maintenance;
pub use offline::{Loss, Offline, copy_intact, keep_files, remove_leftovers};
use recovery::Found;
use reserve::Reserve;
pub use reserve::{MIN_FREE, free_space};
pub use tree::Tree;

/// Commits wait for a checkpoint once this many times a limit has built up.
const STALL: usize = 3;

/// A commit that lacks room waits for at most so many checkpoints to make some.
const ATTEMPTS: usize = 4;

/// Sizes in bytes, which tests make small.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A checkpoint begins at this much of new nodes, or of the journal, or of garbage.
    pub unwritten: usize,
    pub journal: usize,
    pub garbage: usize,
    /// A segment takes no further node once it has this much.
    pub segment: usize,
    /// An idle state makes a checkpoint if that frees this much.
    pub slack: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        unwritten: 16 << 20,
        journal: 24 << 20,
        garbage: 64 << 20,
        segment: 8 << 20,
        slack: 1 << 20,
    };
}

/// An open state.
pub struct Storage {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// Locks are taken in the order of the fields.
struct Shared {
    folder: PathBuf,
    limits: Limits,
    maintenance: Mutex<Maintenance>,
    writer: Mutex<Writer>,
    /// What readers see.
    current: Mutex<Tree>,
    is_closed: Mutex<bool>,
    wake: Condvar,
}

struct Writer {
    head: Head,
    journal: Journal,
    /// The bytes of the journal since the last freeze.
    journal_size: usize,
    /// What was frozen and is not yet in a checkpoint.
    frozen: Backlog,
    /// The bytes of the segments.
    stored: usize,
    reserve: Reserve,
    /// The free bytes of the disk with those of the reserve, at the last reading.
    room: usize,
}

/// What the next checkpoint has to deal with, in the terms of [`Limits`].
#[derive(Clone, Copy, Default)]
struct Backlog {
    unwritten: usize,
    journal: usize,
    garbage: usize,
}

impl Storage {
    /// Opens the state in `folder`, after converting one of format 1. If it is refused, no file has changed.
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let mut this = Self::open_without_thread(folder, limits)?;
        let shared = this.shared.clone();
        let thread = thread::Builder::new().name("checkpoints".into());
        this.thread = Some(thread.spawn(move || Maintenance::run(&shared)).map_err(at(folder))?);
        Ok(this)
    }

    fn open_without_thread(folder: &Path, limits: Limits) -> Result<Self> {
        if legacy::is_in(folder) {
            legacy::migrate(folder)?;
        }
        let (mut found, mut reserve) = (Found::read(folder)?, Reserve::new(folder));
        let head = found.head()?;
        let mark = found.settle().or_else(|error| {
            if !error.is_disk_full() {
                return Err(error);
            }
            reserve.release();
            found.settle()
        })?;
        let manifest = found.manifest().clone();
        let writer = Writer {
            journal: Journal::new(folder, manifest.marker, mark)?,
            journal_size: found.journal_size(),
            frozen: Backlog::default(),
            stored: manifest.size(),
            head,
            reserve,
            room: 0,
        };
        let shared = Shared {
            folder: folder.into(),
            limits,
            maintenance: Maintenance::new(manifest).into(),
            current: writer.head.tree.clone().into(),
            writer: writer.into(),
            is_closed: false.into(),
            wake: Condvar::new(),
        };
        Ok(Self { shared: shared.into(), thread: None })
    }

    /// The latest version.
    pub fn tree(&self) -> Tree {
        self.shared.current.lock().clone()
    }

    /// Whether the disk has less than [`MIN_FREE`]. While it has more, this keeps the reserve in shape.
    pub fn is_full(&self) -> bool {
        let mut writer = self.shared.writer.lock();
        let is_full = writer.read_room() < MIN_FREE;
        if !is_full {
            let size = writer.stored + writer.backlog().unwritten + writer.backlog().journal;
            writer.reserve.fit(size);
        }
        is_full
    }

    /// Makes all the changes, which are sorted, or none. Readers see them once they are written, and if
    /// `sync`, on the disk. They are refused if the disk has no room for their checkpoint, as only a
    /// checkpoint gives space back.
    pub fn commit(&self, changes: &[Change], sync: bool) -> Result {
        let shared = &*self.shared;
        if changes.is_empty() {
            return Ok(());
        }
        let is_behind = || shared.writer.lock().backlog().exceeds(shared.limits, STALL);
        if is_behind() {
            let mut maintenance = shared.maintenance.lock();
            match is_behind().then(|| maintenance.checkpoint(shared)) {
                // These changes may be the removals that let the next one fit.
                Some(Err(error)) if !error.is_disk_full() => return Err(error),
                _ => {}
            }
        }
        match shared.commit(changes, sync, Writer::has_room_for) {
            Err(error) if error.is_disk_full() => shared.make_room_and_commit(changes, sync),
            outcome => outcome,
        }
    }

    /// Reads the files that a start would. What it gives reads all nodes too, which takes long and needs
    /// no open storage, and gives the version that was found.
    pub fn begin_check(&self) -> Result<impl FnOnce() -> Result<Tree> + use<>> {
        let (_maintenance, writer) = (self.shared.maintenance.lock(), self.shared.writer.lock());
        let (mut found, pin) = (Found::read(&self.shared.folder)?, writer.head.tree.pin.clone());
        found.segments = writer.head.tree.segments.uncached();
        Ok(move || Ok(Tree { pin, ..found.check()? }))
    }

    /// Closes it, and renames its folder to the empty one `to`. That is removed once no tree reads it.
    pub fn close_into(self, to: TempDir) -> Result {
        let segments = self.tree().segments;
        drop(self);
        segments.move_to(to)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.shared.writer.lock().journal.rotate();
        *self.shared.is_closed.lock() = true;
        self.shared.wake.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn make_room_and_commit(&self, changes: &[Change], sync: bool) -> Result {
        let (mut maintenance, mut attempts) = (self.maintenance.lock(), 1..ATTEMPTS);
        loop {
            let before = self.writer.lock().read_room();
            let has_failed = maintenance.make_room(self).is_err();
            let has_gained = self.writer.lock().read_room() > before;
            // Changes that leave less to write may be what lets the next checkpoint fit.
            let fits = |writer: &mut Writer, edit: &Edit, frame, limits| {
                writer.has_room_for(edit, frame, limits)
                    || (has_failed && writer.head.is_no_larger_after(edit))
            };
            match self.commit(changes, sync, fits) {
                Err(Error::NoRoom) if has_gained && attempts.next().is_some() => {}
                Err(error @ Error::NoRoom) => return Err(error),
                Err(error) if error.is_disk_full() => {
                    self.writer.lock().reserve.release();
                    return self.commit(changes, sync, fits);
                }
                outcome => return outcome,
            }
        }
    }

    fn commit(
        &self,
        changes: &[Change],
        sync: bool,
        fits: impl Fn(&mut Writer, &Edit, usize, Limits) -> bool,
    ) -> Result {
        let mut writer = self.writer.lock();
        let edit = writer.head.edit(changes)?;
        if !fits(&mut writer, &edit, changes.iter().map(entries::size).sum(), self.limits) {
            return Err(Error::NoRoom);
        }
        writer.journal_size += writer.journal.append(changes, sync)?;
        writer.head.accept(edit);
        self.publish(&writer);
        if writer.backlog().exceeds(self.limits, 1) {
            self.wake.notify_one();
        }
        Ok(())
    }

    fn publish(&self, writer: &Writer) {
        // The old version is freed once the lock has been released.
        let _old = std::mem::replace(&mut *self.current.lock(), writer.head.tree.clone());
    }

    /// The latest version, and the number of its commit.
    fn freeze(&self) -> (Frozen, u64) {
        let mut writer = self.writer.lock();
        writer.frozen = writer.backlog();
        writer.journal_size = 0;
        writer.journal.rotate();
        let frozen = writer.head.freeze();
        self.publish(&writer);
        (frozen, writer.journal.sequence)
    }
}

impl Writer {
    fn read_room(&mut self) -> usize {
        self.room = free_space(&self.head.tree.segments.folder) + self.reserve.size;
        self.room
    }

    /// Whether a journal `frame` and the checkpoint of `edit` fit. Unless they are small, they must leave
    /// room to empty a segment, or the garbage that they make could never be freed.
    fn has_room_for(&mut self, edit: &Edit, frame: usize, limits: Limits) -> bool {
        let needed = self.frozen.unwritten + edit.unwritten + frame;
        let spare = (limits.segment * 3 / 2).min(self.stored / 2);
        let spare = if needed > limits.slack { spare } else { spare.min(needed) };
        needed + spare <= self.room || needed + spare <= self.read_room()
    }

    fn backlog(&self) -> Backlog {
        Backlog {
            unwritten: self.frozen.unwritten + self.head.unwritten,
            journal: self.frozen.journal + self.journal_size,
            garbage: self.frozen.garbage + self.head.garbage,
        }
    }
}

impl Backlog {
    fn exceeds(self, limits: Limits, times: usize) -> bool {
        self.unwritten >= times * limits.unwritten
            || self.journal >= times * limits.journal
            || self.garbage >= times * limits.garbage
    }
}
