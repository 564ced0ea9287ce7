//! The work in the background: checkpoints, and giving back the space of what has been removed.
//!
//! A segment is removed once the tree needs nothing in it. One that is mostly garbage is emptied first, by
//! setting a key of each of its nodes to the value that it has, which copies those nodes. That takes room
//! for one segment at a time, however large the state is.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::journal::{self, Mark};
use super::manifest::{Manifest, Usage};
use super::node::{Link, Segment};
use super::reserve::{MIN_FREE, free_space};
use super::{Shared, Slice, files};

/// How often the mark is synced, and a state that is idle or short of room is tidied.
const TICK: Duration = Duration::from_millis(500);

/// A segment is emptied when fewer of its bytes than so many in 1000 are live: as a rule, on a full disk,
/// and when commits are about to take the room that emptying needs.
const SPARSE: usize = 500;
const SPARSE_WHEN_FULL: usize = 900;
const SPARSE_WHEN_URGENT: usize = 990;

/// So many keys are set again under one hold of the writer's lock.
const AT_ONCE: usize = 64;

/// Whoever holds this may make a checkpoint.
pub struct Maintenance {
    manifest: Manifest,
    /// The nodes that the manifest's tree has, and the last frozen one does not.
    retired: Vec<Arc<Link>>,
    /// The epochs that have been frozen and may still be read, in order.
    epochs: Vec<Epoch>,
    /// Those of manifests whose write failed, which the disk may or may not have.
    in_doubt: BTreeSet<Segment>,
    /// Those that could not be emptied, as they are damaged.
    stuck: BTreeSet<Segment>,
    has_failed: bool,
}

struct Epoch {
    pin: Arc<()>,
    /// Its trees need no segment above this number, which is known once their nodes have been written.
    newest: Option<u64>,
    /// Segments that no later epoch needs.
    unneeded: BTreeSet<Segment>,
}

impl Maintenance {
    pub fn new(manifest: Manifest) -> Self {
        let (retired, epochs, in_doubt, stuck) = Default::default();
        Self { manifest, retired, epochs, in_doubt, stuck, has_failed: false }
    }

    /// Runs until the storage is closed.
    pub fn run(shared: &Shared) {
        let (mut seen, mut synced, mut has_worked) = (0, shared.writer.lock().journal.mark, false);
        loop {
            let mut is_closed = shared.is_closed.lock();
            let is_tick = !*is_closed
                && !has_worked
                && shared.wake.wait_for(&mut is_closed, TICK).timed_out();
            let is_last = *is_closed;
            drop(is_closed);
            let (sequence, mark) = {
                let journal = &shared.writer.lock().journal;
                (journal.sequence, journal.mark)
            };
            if (is_tick || is_last) && mark != synced {
                let _ = File::open(Mark::path(&shared.folder)).and_then(|file| file.sync_data());
                synced = mark;
            }
            if is_last {
                return;
            }
            let is_idle = (is_tick || has_worked) && sequence == seen;
            if is_tick {
                seen = sequence;
            }
            has_worked = shared.maintenance.lock().step(shared, is_tick, is_idle);
        }
    }

    /// Says whether it has made a checkpoint.
    pub fn step(&mut self, shared: &Shared, is_tick: bool, is_idle: bool) -> bool {
        self.remove_unneeded(shared);
        let (backlog, reserve) = {
            let writer = shared.writer.lock();
            (writer.backlog(), writer.reserve.size)
        };
        let room = free_space(&shared.folder) + reserve;
        let is_worth_it = || {
            let sparse = self.sparse(shared, room, backlog.unwritten, false);
            let gain: usize = sparse.iter().map(|(_, usage)| usage.size - usage.live).sum();
            let least =
                if room < MIN_FREE { shared.limits.slack / 16 } else { shared.limits.slack };
            gain + backlog.journal + backlog.garbage >= least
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
        // Only after commits, since emptying makes a little garbage itself and would never end.
        let is_urgent = backlog.journal > 0 && room < backlog.unwritten + 2 * shared.limits.segment;
        self.empty_and_write(shared, is_urgent)
    }

    /// A checkpoint that frees what it can, for a commit that lacks room.
    pub fn make_room(&mut self, shared: &Shared) -> Result {
        self.remove_unneeded(shared);
        self.empty_and_write(shared, true)
    }

    fn empty_and_write(&mut self, shared: &Shared, is_urgent: bool) -> Result {
        let mut writer = shared.writer.lock();
        let sparse = self.sparse(shared, writer.read_room(), writer.backlog().unwritten, is_urgent);
        drop(writer);
        let (mut emptied, mut failure) = (Vec::new(), None);
        for (segment, _) in sparse {
            match empty(shared, segment) {
                Ok(()) => emptied.push(segment),
                Err(error) if error.is_damage() => {
                    tracing::error!("{error}");
                    self.stuck.insert(segment);
                }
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
            // Damage has hidden some of their keys.
            self.stuck.extend(emptied.iter().filter(|it| self.manifest.segments.contains_key(it)));
        }
        let failure = outcome.as_ref().err().or(failure.as_ref());
        if let Some(error) = failure.filter(|_| !self.has_failed) {
            tracing::error!(
                "a checkpoint of the state has failed, and will be tried again: {error}"
            );
        }
        self.has_failed = failure.is_some();
        self.remove_unneeded(shared);
        outcome
    }

    fn write(&mut self, shared: &Shared) -> Result {
        let (frozen, sequence) = shared.freeze();
        self.retired.extend(frozen.retired);
        self.retired.retain(|link| link.address().is_some());
        let pin = frozen.tree.pin.clone();
        self.epochs.push(Epoch { pin, newest: None, unneeded: BTreeSet::new() });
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
            epoch.unneeded.append(&mut checkpoint.unneeded);
            epoch.unneeded.append(&mut self.in_doubt);
        }
        for epoch in &mut self.epochs {
            epoch.newest.get_or_insert(checkpoint.manifest.number);
        }
        self.manifest = checkpoint.publish();
        self.retired.clear();
        let mut writer = shared.writer.lock();
        (writer.frozen, writer.stored) = (Default::default(), self.manifest.size());
        drop(writer);
        // A file that stays by a failure here is removed the next time.
        for name in files::names(&shared.folder).unwrap_or_default() {
            if journal::number(&name).is_some_and(|number| number <= sequence) {
                let _ = fs::remove_file(shared.folder.join(name));
            }
        }
        Ok(())
    }

    fn remove_unneeded(&mut self, shared: &Shared) {
        let segments = shared.current.lock().segments.clone();
        // Each segment is handed back to the latest epoch that is still read and may need it.
        let mut unneeded = BTreeSet::new();
        for index in (0..self.epochs.len()).rev() {
            let epoch = &mut self.epochs[index];
            unneeded.append(&mut epoch.unneeded);
            if Arc::get_mut(&mut epoch.pin).is_some() {
                self.epochs.remove(index);
            } else {
                let newest = epoch.newest.unwrap_or(u64::MAX);
                epoch.unneeded = unneeded.extract_if(.., |it| it.number() <= newest).collect();
            }
        }
        unneeded.into_iter().for_each(|segment| segments.remove(segment));
    }

    /// The segments to empty in the next checkpoint, which has `room` bytes on the disk.
    fn sparse(
        &self,
        shared: &Shared,
        room: usize,
        unwritten: usize,
        is_urgent: bool,
    ) -> Vec<(Segment, Usage)> {
        let left = room.saturating_sub(unwritten);
        let (most, budget) = match (is_urgent, room < MIN_FREE) {
            (true, _) => (SPARSE_WHEN_URGENT, left / 4 * 3),
            (false, true) => (SPARSE_WHEN_FULL, left / 2),
            (false, false) => (SPARSE, left / 2),
        };
        // Tiny ones count as sparse, so that their number does not grow.
        let share = |usage: &Usage| 1000 * usage.live / usage.size.max(shared.limits.slack / 16);
        let mut sparse: Vec<_> =
            (self.manifest.segments.iter().map(|(segment, usage)| (*segment, *usage)))
                .filter(|(segment, usage)| share(usage) < most && !self.stuck.contains(segment))
                .collect();
        sparse.sort_by_key(|(_, usage)| share(usage));
        let mut budget = shared.limits.unwritten.min(budget);
        sparse.retain(|(_, usage)| {
            budget.checked_sub(usage.live).inspect(|&left| budget = left).is_some()
        });
        sparse
    }
}

/// Copies the nodes that the tree has in `segment` to memory.
fn empty(shared: &Shared, segment: Segment) -> Result {
    let segments = shared.current.lock().segments.clone();
    let mut keys = segments.first_keys(segment)?;
    keys.sort();
    keys.dedup();
    for keys in keys.chunks(AT_ONCE) {
        let (tree, mut live) = (shared.current.lock().clone(), Vec::new());
        for key in keys {
            // This also reads the leaf, so that no commit waits for that.
            if tree.passes_through(key, segment)? && tree.get(key, |_| ())?.is_some() {
                live.push(key);
            }
        }
        let mut writer = shared.writer.lock();
        let as_it_is =
            |key: &Slice| Ok((key.clone(), writer.head.tree.get(key, |value| value.into())?));
        let changes: Vec<_> = live.into_iter().map(as_it_is).collect::<Result<_>>()?;
        let edit = writer.head.edit(&changes)?;
        // Commits may have taken the room since this began.
        if writer.frozen.unwritten + edit.unwritten > writer.read_room() {
            return Err(Error::NoRoom);
        }
        writer.head.accept(edit);
        shared.publish(&writer);
    }
    Ok(())
}
