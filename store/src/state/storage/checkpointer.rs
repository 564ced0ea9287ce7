//! The background thread that runs checkpoints and compaction, and deletes obsolete segments.
//!
//! A segment is obsolete once it has no live node, and is deleted when no snapshot can read it.
//! Snapshots are tracked by epoch, the interval between two freezes.
//!
//! A segment that is mostly garbage is compacted by copying its live nodes, which makes them dirty.
//! That needs free space for only one segment at a time, however large the state is.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::manifest::{Manifest, Usage};
use super::node::{NodeRef, Segment};
use super::reserve::{MIN_FREE, free_space};
use super::wal::{self, SyncMark};
use super::{Shared, files};

/// How often the sync mark is synced, and an engine that is idle or short of space looks for space
/// to reclaim.
const TICK: Duration = Duration::from_millis(500);

/// A segment is compacted when its live share, in thousandths, is below this: normally, on a full
/// disk, and when commits are about to use up the space that compaction needs.
const COMPACT_BELOW: usize = 500;
const COMPACT_BELOW_WHEN_FULL: usize = 900;
const COMPACT_BELOW_WHEN_URGENT: usize = 990;

/// How many nodes compaction copies under one hold of the writer's lock.
const COMPACTION_BATCH: usize = 64;

/// The room that compaction leaves for the manifest, and for rounding files up to whole blocks.
const CHECKPOINT_OVERHEAD: usize = 32 << 10;

/// The checkpointer's state. Holding its lock gives the right to run a checkpoint.
pub struct Checkpointer {
    manifest: Manifest,
    /// The nodes of the last checkpoint that the last frozen version no longer has.
    retired: Vec<Arc<NodeRef>>,
    /// The frozen epochs that may still have readers, oldest first.
    epochs: Vec<Epoch>,
    /// The new segments of manifests whose write failed, and which may or may not be on disk.
    in_doubt: BTreeSet<Segment>,
    /// The segments that cannot be compacted, because they are damaged.
    damaged: BTreeSet<Segment>,
    has_failed: bool,
}

struct Epoch {
    pin: Arc<()>,
    /// The epoch's snapshots need no segment above this number. It is known once their nodes have
    /// been written.
    newest: Option<u64>,
    /// Segments that no later epoch needs.
    obsolete: BTreeSet<Segment>,
}

impl Checkpointer {
    pub fn new(manifest: Manifest) -> Self {
        let (retired, epochs, in_doubt, damaged) = Default::default();
        Self { manifest, retired, epochs, in_doubt, damaged, has_failed: false }
    }

    /// Runs until the storage is closed.
    pub fn run(shared: &Shared) {
        let (mut seen, mut synced, mut has_worked) = (0, shared.writer.lock().wal.mark, false);
        loop {
            let mut is_closed = shared.is_closed.lock();
            let is_tick = !*is_closed
                && !has_worked
                && shared.wake.wait_for(&mut is_closed, TICK).timed_out();
            let is_last = *is_closed;
            drop(is_closed);
            let (sequence, mark) = {
                let wal = &shared.writer.lock().wal;
                (wal.sequence, wal.mark)
            };
            if (is_tick || is_last) && mark != synced {
                let _ =
                    File::open(SyncMark::path(&shared.folder)).and_then(|file| file.sync_data());
                synced = mark;
            }
            if is_last {
                return;
            }
            let is_idle = (is_tick || has_worked) && sequence == seen;
            if is_tick {
                seen = sequence;
            }
            has_worked = shared.checkpointer.lock().step(shared, is_tick, is_idle);
        }
    }

    /// Runs a checkpoint if one is due. Returns whether one ran and succeeded.
    pub fn step(&mut self, shared: &Shared, is_tick: bool, is_idle: bool) -> bool {
        self.remove_obsolete(shared);
        let (backlog, reserve) = {
            let writer = shared.writer.lock();
            (writer.backlog(), writer.reserve.size)
        };
        let room = free_space(&shared.folder) + reserve;
        let is_worth_it = || {
            let candidates = self.compaction_candidates(shared, room, backlog.dirty, false);
            let gain: usize = candidates.iter().map(|(_, usage)| usage.size - usage.live).sum();
            let least = if room < MIN_FREE {
                shared.limits.min_reclaim / 16
            } else {
                shared.limits.min_reclaim
            };
            gain + backlog.wal + backlog.garbage >= least
        };
        let is_due = match self.has_failed {
            true => is_tick,
            false => {
                backlog.exceeds(shared.limits, 1)
                    || ((is_idle || (is_tick && room < MIN_FREE)) && is_worth_it())
            }
        };
        is_due && self.checkpoint(shared).is_ok() && !self.has_failed
    }

    pub fn checkpoint(&mut self, shared: &Shared) -> Result {
        let mut writer = shared.writer.lock();
        let (room, backlog) = (writer.read_room(), writer.backlog());
        drop(writer);
        // It is urgent only after new commits, since compaction makes some garbage itself and would
        // otherwise never end.
        let is_urgent = backlog.wal > 0 && room < backlog.dirty + 2 * shared.limits.segment;
        self.compact_and_write(shared, is_urgent)
    }

    /// Runs a checkpoint that reclaims all it can, for a commit that has no room.
    pub fn make_room(&mut self, shared: &Shared) -> Result {
        self.remove_obsolete(shared);
        self.compact_and_write(shared, true)
    }

    /// The most bytes that further calls of [`Self::make_room`] can add to `room`.
    pub fn reclaimable(&self, shared: &Shared, room: usize) -> usize {
        if self.compaction_candidates(shared, room, 0, true).is_empty() {
            return 0;
        }
        self.manifest
            .segments
            .iter()
            .map(|(it, usage)| it.copies() * (usage.size - usage.live))
            .sum()
    }

    fn compact_and_write(&mut self, shared: &Shared, is_urgent: bool) -> Result {
        let mut writer = shared.writer.lock();
        let candidates = self.compaction_candidates(
            shared,
            writer.read_room(),
            writer.backlog().dirty,
            is_urgent,
        );
        drop(writer);
        let (mut compacted, mut failure) = (Vec::new(), None);
        for (segment, _) in candidates {
            match compact(shared, segment) {
                Ok(()) => compacted.push(segment),
                Err(error) if error.is_damage() => {
                    tracing::error!("{error}");
                    self.damaged.insert(segment);
                }
                // The next checkpoint has the room that this one reclaims.
                Err(Error::NoRoom) if !compacted.is_empty() => {}
                Err(error) => failure = Some(error),
            }
        }
        let outcome = self.write(shared).or_else(|error| {
            if !error.is_disk_full() {
                return Err(error);
            }
            shared.writer.lock().reserve.release();
            self.write(shared)
        });
        if outcome.is_ok() {
            // A compacted segment that is still live is damaged in a way that hid some of its keys.
            self.damaged
                .extend(compacted.iter().filter(|it| self.manifest.segments.contains_key(it)));
        }
        let failure = outcome.as_ref().err().or(failure.as_ref());
        if let Some(error) = failure.filter(|_| !self.has_failed) {
            tracing::error!(
                "a checkpoint of the state has failed, and will be tried again: {error}"
            );
        }
        self.has_failed = failure.is_some();
        self.remove_obsolete(shared);
        outcome
    }

    fn write(&mut self, shared: &Shared) -> Result {
        let (frozen, sequence) = shared.freeze();
        self.retired.extend(frozen.retired);
        self.retired.retain(|node_ref| node_ref.address().is_some());
        let pin = frozen.tree.pin.clone();
        self.epochs.push(Epoch { pin, newest: None, obsolete: BTreeSet::new() });
        let mut checkpoint = Checkpoint::write(
            &mut self.manifest,
            &frozen.tree,
            &self.retired,
            shared.limits.segment,
        )?;
        checkpoint.manifest.sequence = sequence;
        if let Err(failure) = checkpoint.manifest.write(&shared.folder) {
            let new = checkpoint
                .manifest
                .segments
                .keys()
                .filter(|it| !self.manifest.segments.contains_key(it));
            match failure.is_in_doubt {
                true => self.in_doubt.extend(new),
                false => new.for_each(|&segment| frozen.tree.segments.remove(segment)),
            }
            return Err(failure.error);
        }
        if let Some(epoch) = self.epochs.last_mut() {
            epoch.obsolete.append(&mut checkpoint.obsolete);
            epoch.obsolete.append(&mut self.in_doubt);
        }
        for epoch in &mut self.epochs {
            epoch.newest.get_or_insert(checkpoint.manifest.number);
        }
        self.manifest = checkpoint.publish();
        self.retired.clear();
        let mut writer = shared.writer.lock();
        (writer.frozen, writer.stored) = (Default::default(), self.manifest.size());
        drop(writer);
        // Truncate the WAL. A file that cannot be deleted now is deleted by the next checkpoint.
        for name in files::names(&shared.folder).unwrap_or_default() {
            if wal::number(&name).is_some_and(|number| number <= sequence) {
                let _ = fs::remove_file(shared.folder.join(name));
            }
        }
        Ok(())
    }

    fn remove_obsolete(&mut self, shared: &Shared) {
        let segments = shared.current.load().segments.clone();
        // Each obsolete segment is passed back to the latest epoch that still has readers and may
        // need it. The rest are deleted.
        let mut obsolete = BTreeSet::new();
        for index in (0..self.epochs.len()).rev() {
            let epoch = &mut self.epochs[index];
            obsolete.append(&mut epoch.obsolete);
            if Arc::get_mut(&mut epoch.pin).is_some() {
                self.epochs.remove(index);
            } else {
                let newest = epoch.newest.unwrap_or(u64::MAX);
                epoch.obsolete = obsolete.extract_if(.., |it| it.number() <= newest).collect();
            }
        }
        obsolete.into_iter().for_each(|segment| segments.remove(segment));
    }

    /// Picks the segments to compact in the next checkpoint, given `room` free bytes on the disk.
    fn compaction_candidates(
        &self,
        shared: &Shared,
        room: usize,
        dirty: usize,
        is_urgent: bool,
    ) -> Vec<(Segment, Usage)> {
        let left = room.saturating_sub(dirty);
        let (threshold, mut budget) = match (is_urgent, room < MIN_FREE) {
            (true, _) => (COMPACT_BELOW_WHEN_URGENT, left / 4 * 3),
            (false, true) => (COMPACT_BELOW_WHEN_FULL, left / 2),
            (false, false) => (COMPACT_BELOW, left / 2),
        };
        // Tiny segments count as sparse, so that they do not accumulate.
        let share =
            |usage: &Usage| 1000 * usage.live / usage.size.max(shared.limits.min_reclaim / 16);
        let mut candidates: Vec<_> =
            (self.manifest.segments.iter().map(|(segment, usage)| (*segment, *usage)))
                .filter(|(segment, usage)| {
                    share(usage) < threshold && !self.damaged.contains(segment)
                })
                .collect();
        candidates.sort_by_key(|(_, usage)| share(usage));
        let mut limit = shared.limits.dirty;
        candidates.retain(|(segment, usage)| {
            let left = budget.checked_sub(segment.copies() * usage.live);
            let left = left.zip(limit.checked_sub(usage.live));
            left.inspect(|&left| (budget, limit) = left).is_some()
        });
        candidates
    }
}

/// Makes the live nodes of `segment` dirty, so that the next checkpoint writes them elsewhere.
fn compact(shared: &Shared, segment: Segment) -> Result {
    let segments = shared.current.load().segments.clone();
    let mut keys = segments.first_keys(segment)?;
    keys.sort();
    keys.dedup();
    // A segment that is copied only in part takes room and gives none back, so on a full disk it is
    // copied whole or not at all.
    let is_full = shared.writer.lock().read_room() < MIN_FREE;
    for keys in keys.chunks(if is_full { usize::MAX } else { COMPACTION_BATCH }) {
        let (tree, mut live) = (shared.current.load_full(), Vec::new());
        for key in keys {
            // The nodes are loaded before the writer's lock is taken, so that no commit waits for
            // the disk.
            if tree.load_path_to(key, segment)? {
                live.push(key.clone());
            }
        }
        let mut writer = shared.writer.lock();
        let edit = writer.head.relocate(segment, &live)?;
        // The copies of ancestors, and commits since compaction began, also need room.
        if writer.frozen.dirty + edit.dirty + CHECKPOINT_OVERHEAD > writer.read_room() {
            return Err(Error::NoRoom);
        }
        writer.head.accept(edit);
        shared.publish(&writer);
    }
    Ok(())
}
