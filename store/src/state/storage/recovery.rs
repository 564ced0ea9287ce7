//! Crash recovery: reads the manifest, replays the WAL, and tells a torn tail from corruption. Only
//! [`Recovery::finish`] writes, after everything has been validated.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;

use super::edit::Head;
use super::entries::{self, Change};
use super::error::{Error, Result, at, reading, syncing};
use super::files::{self, sync_folder};
use super::manifest::{Copies, Manifest, declare_format};
use super::node::Segment;
use super::segments::Segments;
use super::tree::Tree;
use super::wal::{self, Header, SyncMark, parse_frame};
use super::{Loss, legacy};

/// The manifest and the WAL, as they were found on disk.
pub struct Recovery {
    folder: PathBuf,
    pub segments: Arc<Segments>,
    pub copies: Copies,
    mark: Result<SyncMark>,
    /// The contents of the WAL files after the checkpoint, by number.
    files: BTreeMap<u64, Vec<u8>>,
    /// The intact frames, in order.
    frames: Vec<Frame>,
    /// The commits that were synced, but have no intact frame.
    pub gaps: Vec<(Error, Loss)>,
}

struct Frame {
    header: Header,
    file: u64,
    offset: usize,
    size: usize,
}

impl Recovery {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut this = Self {
            folder: folder.into(),
            segments: Segments::new(folder),
            copies: Manifest::read(folder)?,
            mark: match SyncMark::read(folder) {
                Err(error) if !error.is_damage() => return Err(error),
                mark => mark,
            },
            files: BTreeMap::new(),
            frames: Vec::new(),
            gaps: Vec::new(),
        };
        let numbers = files::names(folder)?.into_iter().filter_map(|name| wal::number(&name));
        for number in numbers.filter(|&it| it > this.copies.latest.sequence) {
            let path = wal::path(folder, number);
            this.files.insert(number, fs::read(&path).map_err(reading(&path))?);
        }
        this.find_frames();
        this.find_gaps();
        Ok(this)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.copies.latest
    }

    /// The tree of the checkpoint.
    pub fn tree(&self) -> Tree {
        self.manifest().tree(self.segments.clone())
    }

    /// The total size of the intact frames.
    pub fn wal_size(&self) -> usize {
        self.frames.iter().map(|frame| frame.size).sum()
    }

    /// The net changes of all frames, sorted by key.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = BTreeMap::new();
        for frame in &self.frames {
            let mut rest = wal::changes_of(self.bytes(frame));
            changes.extend(std::iter::from_fn(|| entries::decode(&mut rest)));
        }
        changes.into_iter().map(|(key, value)| (key.into(), value.map(Into::into))).collect()
    }

    /// Replays the WAL onto the checkpoint. Fails if something that is needed is known to be
    /// damaged. This reads few nodes.
    pub fn head(&mut self) -> Result<Head> {
        if !self.gaps.is_empty() {
            return Err(self.gaps.swap_remove(0).0);
        }
        let mut head = Head::new(self.tree());
        for (&segment, usage) in &self.manifest().segments {
            head.tree.segments.check_size(segment, usage.size)?;
        }
        head.apply(&self.changes()).map(|()| head)
    }

    /// Like [`Self::head`], but verifies every node, and also fails for damage that a redundant
    /// copy covers.
    pub fn check(mut self) -> Result<Tree> {
        let head = self.head()?;
        self.tree().check()?;
        self.copies.damage.or(self.mark.err()).map_or(Ok(head.tree), Err)
    }

    /// Makes the recovered commits durable, repairs redundant files, and deletes obsolete ones.
    /// Returns the sync mark of the last commit.
    pub fn finish(&self) -> Result<SyncMark> {
        let (folder, old) = (&self.folder, self.mark.as_ref().ok().copied());
        let marked = old.map_or(0, |mark| mark.sequence);
        // Frames past the mark may exist only in the page cache, even as clean pages if their fsync
        // failed. Rewriting them makes those pages dirty again.
        let unmarked =
            &self.frames[self.frames.partition_point(|it| it.header.sequence <= marked)..];
        for frames in unmarked.chunk_by(|a, b| a.file == b.file) {
            let (first, last) = (&frames[0], &frames[frames.len() - 1]);
            let path = wal::path(folder, first.file);
            let file = File::options().write(true).open(&path).map_err(at(&path))?;
            let bytes = &self.files[&first.file][first.offset..last.offset + last.size];
            file.write_all_at(bytes, first.offset as u64).map_err(at(&path))?;
            file.sync_data().map_err(syncing(&path))?;
        }
        sync_folder(folder)?;
        let mark = match self.frames.last() {
            Some(last) => SyncMark { sequence: last.header.sequence, file: last.file },
            None => SyncMark { sequence: self.manifest().sequence, file: 0 },
        };
        if old.is_none_or(|old| old.sequence < mark.sequence) {
            files::replace(&SyncMark::path(folder), &mark.bytes())?;
            sync_folder(folder)?;
        }
        if !self.copies.are_equal {
            self.manifest().write(folder).map_err(|it| it.error)?;
        }
        declare_format(folder)?;
        for error in self.copies.damage.iter().chain(self.mark.as_ref().err()) {
            if let Error::Damaged { path, what } = error {
                tracing::warn!("repaired {}, which was damaged: {what}", path.display());
            }
        }
        remove_obsolete(folder, self.manifest()).map(|()| mark)
    }

    fn bytes(&self, frame: &Frame) -> &[u8] {
        &self.files[&frame.file][frame.offset..frame.offset + frame.size]
    }

    fn find_frames(&mut self) {
        let finder = memmem::Finder::new(&self.copies.latest.salt);
        for (&file, bytes) in &self.files {
            let limit = self.files.range(file + 1..).next().map_or(u64::MAX, |(&next, _)| next);
            let (mut offset, mut next) = (0, file);
            while let Some(skipped) = finder.find(&bytes[offset..]) {
                offset += skipped;
                match parse_frame(&bytes[offset..]) {
                    Some((header, size)) if (next..limit).contains(&header.sequence) => {
                        self.frames.push(Frame { header, file, offset, size });
                        (offset, next) = (offset + size, header.sequence + 1);
                    }
                    _ => offset += 1,
                }
            }
        }
    }

    /// Finds the synced commits that are missing. Also drops the frames after a torn one, since
    /// unsynced writes reach the disk in any order.
    fn find_gaps(&mut self) {
        let checkpoint = self.manifest().sequence;
        let mark = self.mark.as_ref().ok().copied();
        let mut synced = (self.frames.iter().map(|it| it.header.synced))
            .chain(self.files.keys().map(|number| number - 1))
            .fold(mark.map_or(0, |it| it.sequence), u64::max);
        if let Some(mark) =
            mark.filter(|it| it.sequence > checkpoint && !self.files.contains_key(&it.file))
        {
            // The marked file is missing, and an earlier file may have a frame that it superseded.
            self.frames.retain(|it| !(mark.file..=mark.sequence).contains(&it.header.sequence));
        } else if mark.is_none() && self.has_trailing_garbage() {
            // Without the mark, a damaged commit cannot be told from a torn one.
            synced = synced.max(self.frames.last().map_or(checkpoint, |it| it.header.sequence) + 1);
        }
        for index in 0..=self.frames.len() {
            let before = index.checked_sub(1).map(|it| &self.frames[it]);
            let after = self.frames.get(index).map(|it| it.header);
            let first = before.map_or(checkpoint, |it| it.header.sequence) + 1;
            let end = after.map_or(synced + 1, |it| it.sequence);
            if first < end && first > synced {
                return self.frames.truncate(index);
            } else if first < end {
                let missing =
                    mark.map(|it| it.file).filter(|it| (checkpoint + 1..=first).contains(it));
                let file = self.files.range(..=first).next_back().map(|it| *it.0).max(missing);
                let path = wal::path(&self.folder, file.unwrap_or(first));
                let what = format!("commit {first}, which had been synced, is not intact there");
                let (after, before) = (before.map(|it| it.header.time), after.map(|it| it.time));
                let loss = Loss::Commits { count: Some(end - first), after, before };
                self.gaps.push((Error::damaged(&path, what), loss));
            }
        }
    }

    /// Whether anything but zeros follows the last frame of the last file.
    fn has_trailing_garbage(&self) -> bool {
        self.files.last_key_value().is_some_and(|(&file, bytes)| {
            let last = self.frames.last().filter(|it| it.file == file);
            bytes[last.map_or(0, |it| it.offset + it.size)..].iter().any(|&byte| byte != 0)
        })
    }
}

/// Deletes the files that `manifest` does not need. Both its copies must be durable.
pub fn remove_obsolete(folder: &Path, manifest: &Manifest) -> Result {
    for name in files::names(folder)? {
        if Segment::named(&name).is_some_and(|it| !manifest.segments.contains_key(&it))
            || wal::number(&name).is_some_and(|it| it <= manifest.sequence)
            || name.ends_with(".new")
        {
            let _ = fs::remove_file(folder.join(name));
        } else if legacy::owns(&name) {
            let path = folder.join(name);
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
    }
    Ok(())
}
