//! The storage engine: a write-ahead log (WAL) in front of a copy-on-write B+ tree, whose nodes are
//! stored in immutable segment files.
//!
//! ```text
//! version                  the format
//! manifest, manifest.copy  the last checkpoint: the tree's root and its segments
//! journal-N                the WAL: the commits since that checkpoint, from sequence number N on
//! synced                   the sync mark: the sequence number of the last synced commit
//! leaves-N                 a segment of leaves, with keys and values
//! branches-N, ….copy       a segment of inner nodes
//! reserve                  a ballast file, which holds back disk space
//! ```
//!
//! A commit builds the next version of the tree in memory, appends a frame to the WAL, syncs it,
//! and only then publishes the version to readers, who each hold a snapshot. In the background, a
//! checkpoint writes the dirty nodes to new segments, switches the manifest to them, and deletes
//! the WAL files that it covers. Compaction copies the live nodes out of segments that are mostly
//! garbage.
//!
//! - There are no tombstones. A removed key or an old value leaves the tree at once, so past writes
//!   do not slow down reads or writes.
//! - The checksums form a Merkle tree: the manifest has that of the root, and each branch has those
//!   of its children. A node that is damaged, stale or misplaced is therefore always detected.
//! - Synced data is never overwritten, and a file is not used again after a failed write or sync. A
//!   failure therefore leaves the state as it was, and the next commit can proceed.

mod builder;
mod checkpoint;
mod checkpointer;
mod edit;
mod entries;
mod error;
mod files;
mod key_index;
mod legacy;
mod manifest;
mod node;
mod node_cache;
mod offline;
mod recovery;
mod reserve;
mod segments;
#[cfg(test)]
pub mod tests;
mod tree;
mod wal;

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arc_swap::ArcSwap;
pub use byteview::ByteView as Slice;
use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

pub use builder::Builder;
use checkpointer::Checkpointer;
use edit::{Edit, Frozen, Head};
pub use entries::Change;
use error::Result;
pub use error::{Error, at};
pub use files::sync_folder;
pub use offline::{Loss, Offline, copy_intact, keep_files, remove_leftovers};
use recovery::Recovery;
use reserve::Reserve;
pub use reserve::{MIN_FREE, free_space};
pub use tree::Tree;
use wal::Wal;

/// A write stall: commits wait for a checkpoint once the backlog reaches this multiple of a limit.
const STALL_FACTOR: usize = 3;

/// The most checkpoints that a commit waits for when the disk has no room for it.
const MAX_ATTEMPTS: usize = 64;

/// It gives up after this many in a row that gain nothing. One says little, because compacting
/// leaves makes garbage among the branches, which a later checkpoint reclaims.
const MAX_FRUITLESS: usize = 4;

/// Thresholds in bytes. Tests use smaller ones.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A checkpoint starts when the dirty nodes, the WAL or the garbage reach these sizes.
    pub dirty: usize,
    pub wal: usize,
    pub garbage: usize,
    /// A segment is sealed once it reaches this size.
    pub segment: usize,
    /// An idle engine runs a checkpoint if that would reclaim this much.
    pub min_reclaim: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        dirty: 16 << 20,
        wal: 24 << 20,
        garbage: 64 << 20,
        segment: 8 << 20,
        min_reclaim: 1 << 20,
    };
}

/// An open storage engine, with its checkpointer thread.
pub struct Storage {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// Locks are taken in the order of the fields.
struct Shared {
    folder: PathBuf,
    limits: Limits,
    checkpointer: Mutex<Checkpointer>,
    writer: Mutex<Writer>,
    /// The published version, which readers see.
    current: ArcSwap<Tree>,
    is_closed: Mutex<bool>,
    wake: Condvar,
}

struct Writer {
    head: Head,
    wal: Wal,
    /// The bytes written to the WAL since the last freeze.
    wal_size: usize,
    /// The backlog of frozen versions that no checkpoint has written yet.
    frozen: Backlog,
    /// The total size of the segments.
    stored: usize,
    reserve: Reserve,
    /// The disk's free bytes plus the reserve, when they were last measured.
    room: usize,
    /// Whether compaction has failed to restore its spare room since the last freeze. Small commits
    /// may then use that room, since they may be the removals that free much more.
    may_use_spare: bool,
}

/// The work that is waiting for the next checkpoint, in the units of [`Limits`].
#[derive(Clone, Copy, Default)]
struct Backlog {
    dirty: usize,
    wal: usize,
    garbage: usize,
}

impl Storage {
    /// Recovers the state in `folder`, after migrating it from format 1 if necessary. If the state
    /// is refused, no file has changed.
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let mut this = Self::open_without_thread(folder, limits)?;
        let shared = this.shared.clone();
        let thread = thread::Builder::new().name("checkpoints".into());
        this.thread = Some(thread.spawn(move || Checkpointer::run(&shared)).map_err(at(folder))?);
        Ok(this)
    }

    fn open_without_thread(folder: &Path, limits: Limits) -> Result<Self> {
        if legacy::is_in(folder) {
            legacy::migrate(folder)?;
        }
        let (mut recovery, mut reserve) = (Recovery::read(folder)?, Reserve::new(folder));
        let head = recovery.head()?;
        let mark = recovery.finish().or_else(|error| {
            if !error.is_disk_full() {
                return Err(error);
            }
            reserve.release();
            recovery.finish()
        })?;
        let manifest = recovery.manifest().clone();
        let writer = Writer {
            wal: Wal::new(folder, manifest.salt, mark)?,
            wal_size: recovery.wal_size(),
            frozen: Backlog::default(),
            stored: manifest.size(),
            head,
            reserve,
            room: 0,
            may_use_spare: false,
        };
        let shared = Shared {
            folder: folder.into(),
            limits,
            checkpointer: Checkpointer::new(manifest).into(),
            current: ArcSwap::from_pointee(writer.head.tree.clone()),
            writer: writer.into(),
            is_closed: false.into(),
            wake: Condvar::new(),
        };
        Ok(Self { shared: shared.into(), thread: None })
    }

    /// A snapshot of the latest committed version.
    pub fn tree(&self) -> Tree {
        Tree::clone(&self.shared.current.load())
    }

    /// Whether the disk has less than [`MIN_FREE`]. While it has more, this also resizes the
    /// reserve.
    pub fn is_full(&self) -> bool {
        let mut writer = self.shared.writer.lock();
        let is_full = writer.read_room() < MIN_FREE;
        if !is_full {
            let size = writer.stored + writer.backlog().dirty + writer.backlog().wal;
            writer.reserve.fit(size);
        }
        is_full
    }

    /// Atomically commits the changes, which must be sorted. Readers see them once they are in the
    /// WAL, and with `sync` once that is synced. They are refused if the disk has no room for their
    /// checkpoint, because only a checkpoint reclaims space.
    pub fn commit(&self, changes: &[Change], sync: bool) -> Result {
        let shared = &*self.shared;
        if changes.is_empty() {
            return Ok(());
        }
        let is_behind = || shared.writer.lock().backlog().exceeds(shared.limits, STALL_FACTOR);
        if is_behind() {
            let mut checkpointer = shared.checkpointer.lock();
            match is_behind().then(|| checkpointer.checkpoint(shared)) {
                // A full disk is not fatal here, since these changes may be the removals that let
                // the next checkpoint fit.
                Some(Err(error)) if !error.is_disk_full() => return Err(error),
                _ => {}
            }
        }
        match shared.commit(changes, sync, Writer::has_room_for) {
            Err(error) if error.is_disk_full() => shared.make_room_and_commit(changes, sync),
            outcome => outcome,
        }
    }

    /// Reads the manifest and the WAL, as recovery would. The returned function verifies every node
    /// and returns the recovered version. It takes long, and does not need the engine to stay open.
    pub fn begin_check(&self) -> Result<impl FnOnce() -> Result<Tree> + use<>> {
        let (_checkpointer, writer) = (self.shared.checkpointer.lock(), self.shared.writer.lock());
        let (mut recovery, pin) =
            (Recovery::read(&self.shared.folder)?, writer.head.tree.pin.clone());
        recovery.segments = writer.head.tree.segments.uncached();
        Ok(move || Ok(Tree { pin, ..recovery.check()? }))
    }

    /// Closes the engine, and renames its folder to the empty folder `to`, which is deleted once no
    /// snapshot reads from it.
    pub fn close_into(self, to: TempDir) -> Result {
        let segments = self.tree().segments;
        drop(self);
        segments.move_to(to)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.shared.writer.lock().wal.rotate();
        *self.shared.is_closed.lock() = true;
        self.shared.wake.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    /// Compacts until the changes fit, or until that is of no more use. Only then may they use the
    /// spare room, because without it thinly spread garbage could never be reclaimed.
    fn make_room_and_commit(&self, changes: &[Change], sync: bool) -> Result {
        let (mut checkpointer, mut best, mut fruitless) = (self.checkpointer.lock(), 0, 0);
        for _ in 0..MAX_ATTEMPTS {
            let has_failed = checkpointer.make_room(self).is_err();
            let room = self.writer.lock().read_room();
            (best, fruitless) = if room > best { (room, 0) } else { (best, fruitless + 1) };
            let reclaimable = match has_failed || fruitless == MAX_FRUITLESS {
                true => 0,
                false => checkpointer.reclaimable(self, room),
            };
            let fits = |writer: &mut Writer, edit: &Edit, frame, limits| {
                writer.may_use_spare |= writer.shortfall(edit, frame, limits) > reclaimable;
                // Changes that shrink the dirty set are allowed, since they may be what lets the
                // next checkpoint fit.
                writer.has_room_for(edit, frame, limits)
                    || (has_failed && writer.head.is_no_larger_after(edit))
            };
            match self.commit(changes, sync, fits) {
                Err(Error::NoRoom) if mem::take(&mut self.writer.lock().may_use_spare) => break,
                Err(Error::NoRoom) => {}
                Err(error) if error.is_disk_full() => {
                    self.writer.lock().reserve.release();
                    return self.commit(changes, sync, fits);
                }
                outcome => return outcome,
            }
        }
        Err(Error::NoRoom)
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
        // On a full disk, preallocation could take the room that the checkpoint needs.
        let preallocate = writer.room >= MIN_FREE;
        writer.wal_size += writer.wal.append(changes, sync, preallocate)?;
        writer.head.accept(edit);
        self.publish(&writer);
        if writer.backlog().exceeds(self.limits, 1) {
            self.wake.notify_one();
        }
        Ok(())
    }

    fn publish(&self, writer: &Writer) {
        self.current.store(Arc::new(writer.head.tree.clone()));
    }

    /// Freezes the latest version for a checkpoint, and rotates the WAL. Also returns the sequence
    /// number of its last commit.
    fn freeze(&self) -> (Frozen, u64) {
        let mut writer = self.writer.lock();
        writer.frozen = writer.backlog();
        (writer.wal_size, writer.may_use_spare) = (0, false);
        writer.wal.rotate();
        let frozen = writer.head.freeze();
        self.publish(&writer);
        (frozen, writer.wal.sequence)
    }
}

impl Writer {
    fn read_room(&mut self) -> usize {
        self.room = free_space(&self.head.tree.segments.folder) + self.reserve.size;
        self.room
    }

    fn has_room_for(&mut self, edit: &Edit, frame: usize, limits: Limits) -> bool {
        self.shortfall(edit, frame, limits) == 0
    }

    /// The bytes that the disk lacks for a WAL `frame`, the checkpoint of `edit`, and the spare room
    /// in which a segment is compacted.
    fn shortfall(&mut self, edit: &Edit, frame: usize, limits: Limits) -> usize {
        let needed = self.frozen.dirty + edit.dirty + frame;
        let mut spare = (limits.segment * 3 / 2).min(self.stored / 2);
        if self.may_use_spare && needed <= limits.min_reclaim {
            spare = spare.min(needed);
        }
        match needed + spare {
            total if total <= self.room => 0,
            total => total.saturating_sub(self.read_room()),
        }
    }

    fn backlog(&self) -> Backlog {
        Backlog {
            dirty: self.frozen.dirty + self.head.dirty,
            wal: self.frozen.wal + self.wal_size,
            garbage: self.frozen.garbage + self.head.garbage,
        }
    }
}

impl Backlog {
    fn exceeds(self, limits: Limits, times: usize) -> bool {
        self.dirty >= times * limits.dirty
            || self.wal >= times * limits.wal
            || self.garbage >= times * limits.garbage
    }
}
