//! Reads nodes from segment files, through a cache that readers take no lock of.
//!
//! A segment is immutable. It is a sequence of nodes, each after its length in 8 little-endian
//! bytes. A segment of branches is kept in two copies, since a lost branch would cut off its whole
//! subtree.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;

use super::error::{Error, Result, at, reading};
use super::files::checksum;
use super::node::{Address, Location, Node, NodeRef, Segment};
use super::node_cache::NodeCache;
use super::{Slice, entries};

const MAX_OPEN_FILES: usize = 64;

/// The size of each node's length prefix.
pub const PREFIX: usize = 8;

#[cfg(test)]
thread_local! {
    /// How many nodes this thread has visited.
    pub static VISITS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub struct Segments {
    pub folder: PathBuf,
    /// Where the files are after the state has been replaced. They are deleted with their last
    /// reader.
    moved: Arc<RwLock<Option<TempDir>>>,
    files: Mutex<LruCache<PathBuf, Arc<File>>>,
    pub cache: NodeCache,
}

impl Segment {
    /// The segment that a file of this name holds.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim_end_matches(".copy").split_once('-')? {
            ("leaves", number) => number.parse().ok().map(Self::Leaves),
            ("branches", number) => number.parse().ok().map(Self::Branches),
            _ => None,
        }
    }

    pub fn number(self) -> u64 {
        let (Self::Leaves(number) | Self::Branches(number)) = self;
        number
    }

    /// How many files hold it.
    pub fn copies(self) -> usize {
        match self {
            Self::Leaves(_) => 1,
            Self::Branches(_) => 2,
        }
    }

    /// Its file, and any copy.
    pub fn paths(self, folder: &Path) -> Vec<PathBuf> {
        match self {
            Self::Leaves(number) => vec![folder.join(format!("leaves-{number}"))],
            Self::Branches(number) => {
                ["", ".copy"].map(|end| folder.join(format!("branches-{number}{end}"))).into()
            }
        }
    }
}

impl Segments {
    pub fn new(folder: &Path) -> Arc<Self> {
        Self::in_folder(folder, Arc::default())
    }

    /// The same files, with nothing open or cached.
    pub fn uncached(&self) -> Arc<Self> {
        Self::in_folder(&self.folder, self.moved.clone())
    }

    fn in_folder(folder: &Path, moved: Arc<RwLock<Option<TempDir>>>) -> Arc<Self> {
        let cache = NodeCache::default();
        let (folder, files) = (folder.into(), LruCache::unbounded().into());
        Arc::new(Self { folder, moved, files, cache })
    }

    /// Renames the folder to the empty folder `to`, from which reads continue.
    pub fn move_to(&self, to: TempDir) -> Result {
        let mut moved = self.moved.write();
        fs::rename(&self.folder, to.path()).map_err(at(&self.folder))?;
        *moved = Some(to);
        Ok(())
    }

    pub fn load(&self, node_ref: &Arc<NodeRef>) -> Result<Arc<Node>> {
        self.visit(node_ref, |node| Ok(node.clone()))
    }

    /// Passes a node to `look`. Unlike [`Self::load`], this changes no reference count, which all cores would contend for.
    pub fn visit<T>(
        &self,
        node_ref: &Arc<NodeRef>,
        look: impl FnOnce(&Arc<Node>) -> Result<T>,
    ) -> Result<T> {
        #[cfg(test)]
        VISITS.set(VISITS.get() + 1);
        match &*node_ref.node() {
            Some(node) => look(node),
            None => look(&self.fetch(node_ref)?),
        }
    }

    #[cold]
    fn fetch(&self, node_ref: &Arc<NodeRef>) -> Result<Arc<Node>> {
        let node = match node_ref.location() {
            Location::Memory(node) => return Ok(node),
            Location::Disk(address) => self.read(address)?,
        };
        if node_ref.offer(node.clone()) {
            self.cache.add(node_ref, node.weight());
        }
        Ok(node)
    }

    /// Reads a node from the first copy in which it is intact, bypassing the cache.
    pub fn read(&self, address: Address) -> Result<Arc<Node>> {
        self.in_any_copy(address.segment, |path| self.read_in(path, address))
    }

    /// Like [`Self::read`], but the node must be intact in every copy.
    pub fn check(&self, address: Address) -> Result<Arc<Node>> {
        self.with_paths(address.segment, |paths| {
            paths[1..].iter().try_for_each(|copy| self.read_in(copy, address).map(drop))?;
            self.read_in(&paths[0], address)
        })
    }

    /// Fails unless one of the segment's copies has at least `size` bytes.
    pub fn check_size(&self, segment: Segment, size: usize) -> Result {
        self.in_any_copy(segment, |path| match fs::metadata(path).map_err(reading(path))?.len() {
            found if found >= size as u64 => Ok(()),
            found => Err(Error::damaged(path, format_args!("it has {found} of its {size} bytes"))),
        })
    }

    /// The first key of each node in a segment. No checksum covers these, so they are only hints.
    pub fn first_keys(&self, segment: Segment) -> Result<Vec<Slice>> {
        let bytes = self.in_any_copy(segment, |path| fs::read(path).map_err(reading(path)))?;
        let mut rest = &bytes[..];
        let next = || {
            let length = rest.split_off(..PREFIX)?.try_into().map(u64::from_le_bytes).ok()?;
            Some(entries::decode(&mut rest.split_off(..length.try_into().ok()?)?)?.0.into())
        };
        Ok(std::iter::from_fn(next).collect())
    }

    /// Deletes a segment. A file that cannot be deleted now is deleted at the next start.
    pub fn remove(&self, segment: Segment) {
        for path in segment.paths(&self.folder) {
            self.files.lock().pop(&path);
            let _ = fs::remove_file(path);
        }
    }

    fn in_any_copy<T>(&self, segment: Segment, read: impl Fn(&Path) -> Result<T>) -> Result<T> {
        self.with_paths(segment, |paths| {
            read(&paths[0]).or_else(|error| paths.get(1).map_or(Err(error), |copy| read(copy)))
        })
    }

    /// Calls `read` with the paths of the segment's copies, which are not moved meanwhile.
    fn with_paths<T>(&self, segment: Segment, read: impl FnOnce(&[PathBuf]) -> T) -> T {
        let moved = self.moved.read();
        read(&segment.paths(moved.as_ref().map_or(&self.folder, TempDir::path)))
    }

    fn read_in(&self, path: &Path, address: Address) -> Result<Arc<Node>> {
        let Address { segment, offset, length, .. } = address;
        let mut bytes = vec![0; length];
        self.file(path)?.read_exact_at(&mut bytes, offset as u64).map_err(reading(path))?;
        let is_intact = checksum(&bytes) == address.checksum;
        is_intact.then(|| Node::parse(segment, bytes)).flatten().map(Arc::new).ok_or_else(|| {
            Error::damaged(path, format_args!("the {length} bytes at {offset} fail their checksum"))
        })
    }

    fn file(&self, path: &Path) -> Result<Arc<File>> {
        let mut files = self.files.lock();
        if files.len() >= MAX_OPEN_FILES && !files.contains(path) {
            files.pop_lru();
        }
        files
            .try_get_or_insert(path.into(), || File::open(path).map(Arc::new))
            .cloned()
            .map_err(reading(path))
    }
}
