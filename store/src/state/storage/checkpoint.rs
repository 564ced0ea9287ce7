//! Writes the dirty nodes of a frozen tree to new segments.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::entries;
use super::error::{Error, Result, at, syncing};
use super::files::checksum;
use super::manifest::{Manifest, Usage};
use super::node::{Address, Location, Node, NodeRef, Segment};
use super::segments::{PREFIX, Segments};
use super::tree::Tree;

/// A checkpoint whose segments are written, but whose nodes do not point to them yet.
pub struct Checkpoint<'a> {
    pub manifest: Manifest,
    /// The segments of the previous manifest that have no live node left.
    pub obsolete: BTreeSet<Segment>,
    segments: &'a Segments,
    segment_size: usize,
    /// The segments that are being filled.
    leaves: Option<OpenSegment>,
    branches: Option<OpenSegment>,
    written: Vec<(Arc<NodeRef>, Address)>,
}

/// A segment is written and synced in pieces of this size, since the journal's syncs queue behind each.
const PIECE: usize = 512 << 10;

struct OpenSegment {
    segment: Segment,
    files: Vec<(PathBuf, File)>,
    size: usize,
    unwritten: Vec<u8>,
}

impl OpenSegment {
    fn create(segment: Segment, folder: &Path) -> Result<Self> {
        let create = |path: PathBuf| File::create(&path).map_err(at(&path)).map(|it| (path, it));
        let files = segment.paths(folder).into_iter().map(create).collect::<Result<_>>()?;
        Ok(Self { segment, files, size: 0, unwritten: Vec::new() })
    }

    fn flush(&mut self) -> Result {
        for (path, file) in &mut self.files {
            file.write_all(&self.unwritten).map_err(at(path))?;
            file.sync_all().map_err(syncing(path))?;
            // Its nodes go to the cache of nodes.
            let _ = rustix::fs::fadvise(&*file, 0, None, rustix::fs::Advice::DontNeed);
        }
        self.unwritten.clear();
        Ok(())
    }
}

impl<'a> Checkpoint<'a> {
    /// Writes the checkpoint after `last`, whose `retired` nodes become garbage. This advances the
    /// number of `last`, so that no file name is reused even after a failure.
    pub fn write(
        last: &mut Manifest,
        tree: &'a Tree,
        retired: &[Arc<NodeRef>],
        segment_size: usize,
    ) -> Result<Self> {
        let mut this = Self {
            manifest: last.clone(),
            obsolete: BTreeSet::new(),
            segments: &tree.segments,
            segment_size,
            leaves: None,
            branches: None,
            written: Vec::new(),
        };
        let outcome = this.store_tree(tree);
        this.manifest.number += 1;
        last.number = this.manifest.number;
        if let Err(error) = outcome {
            let new = this.manifest.segments.keys().filter(|it| !last.segments.contains_key(it));
            new.for_each(|&segment| tree.segments.remove(segment));
            return Err(error);
        }
        // A retired node without an address was frozen for a checkpoint that failed.
        for address in retired.iter().filter_map(|node_ref| node_ref.address()) {
            let usage = this.manifest.segments.entry(address.segment).or_default();
            usage.live -= PREFIX + address.length;
        }
        let dead = this.manifest.segments.extract_if(.., |_, usage| usage.live == 0);
        this.obsolete = dead.map(|(segment, _)| segment).collect();
        Ok(this)
    }

    /// Points the nodes' references at their addresses, and moves the nodes to the cache.
    pub fn publish(self) -> Manifest {
        for (node_ref, address) in self.written {
            node_ref.move_to(address);
            self.segments.cache.add(&node_ref, node_ref.weight);
        }
        self.manifest
    }

    fn store_tree(&mut self, tree: &Tree) -> Result {
        let root =
            tree.root.as_ref().map(|root| Ok::<_, Error>((root.first.to_vec(), self.store(root)?)));
        self.manifest.root = root.transpose()?;
        [self.leaves.take(), self.branches.take()]
            .into_iter()
            .flatten()
            .try_for_each(|mut it| it.flush())
    }

    fn store(&mut self, node_ref: &Arc<NodeRef>) -> Result<Address> {
        let node = match node_ref.location() {
            Location::Disk(address) => return Ok(address),
            Location::Memory(node) => node,
        };
        let address = match &*node {
            Node::Leaf(entries) => self.append(entries.bytes(), true)?,
            Node::Branch(children) => {
                let mut bytes = Vec::new();
                for child in children.iter() {
                    let address = postcard::to_stdvec(&self.store(child)?)
                        .map_err(|error| Error::damaged(&self.segments.folder, error))?;
                    entries::encode(&mut bytes, &child.first, Some(&address))?;
                }
                self.append(&bytes, false)?
            }
        };
        self.written.push((node_ref.clone(), address));
        Ok(address)
    }

    fn append(&mut self, node: &[u8], is_leaf: bool) -> Result<Address> {
        let open = if is_leaf { &mut self.leaves } else { &mut self.branches };
        let mut current = match open.take() {
            Some(current) => current,
            None => {
                self.manifest.number += 1;
                let kind = if is_leaf { Segment::Leaves } else { Segment::Branches };
                // It is listed first, so that a failure removes its files.
                self.manifest.segments.insert(kind(self.manifest.number), Usage::default());
                OpenSegment::create(kind(self.manifest.number), &self.segments.folder)?
            }
        };
        let (segment, offset) = (current.segment, current.size + PREFIX);
        current.unwritten.extend_from_slice(&(node.len() as u64).to_le_bytes());
        current.unwritten.extend_from_slice(node);
        let size = offset + node.len();
        self.manifest.segments.insert(segment, Usage { size, live: size });
        if size >= self.segment_size || current.unwritten.len() >= PIECE {
            current.flush()?;
        }
        *open = (size < self.segment_size).then_some(OpenSegment { size, ..current });
        Ok(Address { segment, offset, length: node.len(), checksum: checksum(node) })
    }
}
