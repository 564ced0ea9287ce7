//! Bulk-loads a new tree, beside whatever files the folder has. The tree takes effect only when its
//! manifest is written.

use std::collections::BTreeMap;
use std::io;
use std::mem;
use std::path::Path;

use super::checkpoint::Checkpoint;
use super::edit::Head;
use super::entries::{self, Change};
use super::error::{Result, at};
use super::manifest::{Manifest, declare_format};
use super::node::Segment;
use super::recovery::remove_obsolete;
use super::segments::Segments;
use super::tree::Tree;
use super::wal::{self, SyncMark};
use super::{Limits, Slice, files};

/// Changes go into the tree in batches of this many bytes.
const BATCH: usize = 256 << 10;

/// A bulk load. Dropping it unfinished deletes what it has written.
pub struct Builder {
    head: Head,
    manifest: Manifest,
    batch: BTreeMap<Slice, Option<Slice>>,
    batch_size: usize,
    /// The new segments, until the folder's manifest refers to them.
    segments: Vec<Segment>,
}

impl Builder {
    pub fn new(folder: &Path) -> Result<Self> {
        let mut manifest = Manifest::default();
        getrandom::fill(&mut manifest.salt).map_err(io::Error::other).map_err(at(folder))?;
        // The new numbers start above all existing ones, so that the old files are obsolete once
        // this finishes.
        manifest.number = Manifest::read(folder).map_or(0, |it| it.latest.number);
        manifest.sequence = SyncMark::read(folder).map_or(0, |it| it.sequence);
        for name in files::names(folder)? {
            manifest.number = manifest.number.max(Segment::named(&name).map_or(0, Segment::number));
            manifest.sequence = manifest.sequence.max(wal::number(&name).unwrap_or(0));
        }
        let head = Head::new(manifest.tree(Segments::new(folder)));
        Ok(Self { head, manifest, batch: BTreeMap::new(), batch_size: 0, segments: Vec::new() })
    }

    pub fn folder(&self) -> &Path {
        &self.head.tree.segments.folder
    }

    /// Adds a change. Changes may come in any order.
    pub fn add(&mut self, change: Change) -> Result {
        self.batch_size += entries::size(&change);
        self.batch.insert(change.0, change.1);
        if self.batch_size < BATCH {
            return Ok(());
        }
        self.apply()?;
        if self.head.dirty < Limits::DEFAULT.dirty { Ok(()) } else { self.write() }
    }

    /// A snapshot of what has been added so far.
    pub fn tree(&mut self) -> Result<Tree> {
        self.apply().map(|()| self.head.tree.clone())
    }

    /// Writes the manifest, and deletes the files of the previous state.
    pub fn finish(mut self) -> Result {
        self.apply()?;
        self.write()?;
        let folder = self.folder().to_owned();
        let outcome = self.manifest.write(&folder);
        if outcome.as_ref().err().is_none_or(|failure| failure.is_in_doubt) {
            self.segments.clear();
        }
        outcome.map_err(|failure| failure.error)?;
        let mark = SyncMark { sequence: self.manifest.sequence, file: 0 };
        files::replace(&SyncMark::path(&folder), &mark.bytes())?;
        files::sync_folder(&folder)?;
        declare_format(&folder)?;
        remove_obsolete(&folder, &self.manifest)
    }

    fn apply(&mut self) -> Result {
        self.batch_size = 0;
        self.head.apply(&Vec::from_iter(mem::take(&mut self.batch)))
    }

    fn write(&mut self) -> Result {
        let (frozen, last) = (self.head.freeze(), self.manifest.number);
        let size = Limits::DEFAULT.segment;
        self.manifest =
            Checkpoint::write(&mut self.manifest, &frozen.tree, &frozen.retired, size)?.publish();
        self.segments.extend(self.manifest.segments.keys().filter(|it| it.number() > last));
        Ok(())
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        self.segments.iter().for_each(|&segment| self.head.tree.segments.remove(segment));
    }
}
