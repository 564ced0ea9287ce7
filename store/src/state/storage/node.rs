//! The nodes of the B+ tree. Nodes are immutable, and the address of each includes its checksum.

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwapOption, Guard};
use serde::{Deserialize, Serialize};

use super::Slice;
use super::entries::Entries;
use super::files::Checksum;
use super::key_index::{BYTES_PER_KEY, KeyIndex};

/// The most bytes of a leaf, unless it has only one entry.
pub const MAX_LEAF: usize = 8 << 10;

/// The most children of a branch.
pub const MAX_CHILDREN: usize = 48;

/// The memory of a [`NodeRef`], including its allocation and the pointer to it.
const NODE_REF_SIZE: usize = size_of::<NodeRef>() + 40;

/// A node, which is never empty.
pub enum Node {
    Leaf(Entries),
    /// On disk a branch is encoded like a leaf, with each child's first key and its address.
    Branch(Children),
}

/// The children of a branch, by their first keys.
pub struct Children {
    refs: Vec<Arc<NodeRef>>,
    index: KeyIndex,
}

/// Identifies a segment file by its kind and number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Segment {
    Leaves(u64),
    Branches(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub segment: Segment,
    pub offset: usize,
    pub length: usize,
    pub checksum: Checksum,
}

/// A reference to a node, in memory, on disk or both. All versions that have the node share one
/// reference, so a checkpoint frees the node's memory for all of them.
pub struct NodeRef {
    /// The first key at or below the node.
    pub first: Slice,
    /// Whether the node is an oversized leaf, which has exactly one key. Searches then need not
    /// read it.
    pub is_large: bool,
    /// The node's approximate size in bytes.
    pub weight: usize,
    /// The epoch in which the node was created, from 1, or 0 if it was read from disk.
    pub epoch: u64,
    /// Set once the node is on disk. Only then can [`Self::node`] be empty.
    address: OnceLock<Address>,
    node: ArcSwapOption<Node>,
    /// Whether it has been read since the cache last asked.
    is_used: AtomicBool,
}

/// Where the original of a node is.
pub enum Location {
    Memory(Arc<Node>),
    Disk(Address),
}

impl Node {
    pub fn parse(segment: Segment, bytes: Vec<u8>) -> Option<Self> {
        let entries = Entries::parse(bytes).filter(|it| it.len() > 0)?;
        let node_ref = |index| {
            Some(NodeRef::stored(
                entries.key(index),
                postcard::from_bytes(entries.value(index)).ok()?,
            ))
        };
        Some(match segment {
            Segment::Leaves(_) => Self::Leaf(entries),
            Segment::Branches(_) => {
                Self::Branch((0..entries.len()).map(node_ref).collect::<Option<Vec<_>>>()?.into())
            }
        })
    }

    /// The node's memory, without its children. It is an upper bound on its size on disk, where a
    /// branch is stored twice.
    pub fn weight(&self) -> usize {
        NODE_REF_SIZE
            + match self {
                Self::Leaf(entries) => entries.weight(),
                Self::Branch(children) => children
                    .iter()
                    .map(|it| NODE_REF_SIZE + BYTES_PER_KEY + 2 * it.first.len())
                    .sum(),
            }
    }
}

impl NodeRef {
    pub fn new(node: Node, epoch: u64) -> Arc<Self> {
        let (first, is_large) = match &node {
            Node::Leaf(entries) => (entries.key(0).into(), entries.bytes().len() > MAX_LEAF),
            Node::Branch(children) => (children[0].first.clone(), false),
        };
        let (weight, node) = (node.weight(), ArcSwapOption::from_pointee(node));
        let (address, is_used) = Default::default();
        Arc::new(Self { first, is_large, weight, epoch, address, node, is_used })
    }

    pub fn stored(first: &[u8], address: Address) -> Arc<Self> {
        Arc::new(Self {
            first: first.into(),
            is_large: matches!(address.segment, Segment::Leaves(_)) && address.length > MAX_LEAF,
            weight: address.length,
            epoch: 0,
            address: address.into(),
            node: ArcSwapOption::empty(),
            is_used: false.into(),
        })
    }

    pub fn location(&self) -> Location {
        loop {
            if let Some(address) = self.address() {
                return Location::Disk(address);
            } else if let Some(node) = self.node.load_full() {
                return Location::Memory(node);
            }
            // It has been stored and evicted in between.
        }
    }

    pub fn address(&self) -> Option<Address> {
        self.address.get().copied()
    }

    /// Records that the node has been stored.
    pub fn move_to(&self, address: Address) {
        self.address.get_or_init(|| address);
    }

    /// The node, if it is in memory. For one that is read often, this writes to no memory that other threads use.
    pub fn node(&self) -> Guard<Option<Arc<Node>>> {
        let node = self.node.load();
        if node.is_some() && !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
        node
    }

    /// Keeps a node that has been read from the disk. Returns `false` if another reader has been quicker.
    pub fn offer(&self, node: Arc<Node>) -> bool {
        self.node.compare_and_swap(&None::<Arc<Node>>, Some(node)).is_none()
    }

    /// Whether the node has been read since the last call.
    pub fn take_use(&self) -> bool {
        self.is_used.swap(false, Relaxed)
    }

    /// Whether it is a branch with a child in memory, which would go with it.
    pub fn holds_others(&self) -> bool {
        let Some(node) = &*self.node.load() else { return false };
        matches!(&**node, Node::Branch(children) if children.iter().any(|it| it.node.load().is_some()))
    }

    /// Frees the memory of a node that is on disk.
    pub fn evict(&self) {
        self.address().inspect(|_| self.node.store(None));
    }
}

impl Children {
    /// How many children begin below `key`.
    pub fn count_below(&self, key: &[u8]) -> usize {
        self.index.partition_point(
            key,
            Ordering::is_lt,
            (self.len(), |index: usize| &self.refs[index].first[..]),
        )
    }

    /// The index of the child that has `key`, or would have it.
    pub fn index_for(&self, key: &[u8]) -> usize {
        let keys = (self.len(), |index: usize| &self.refs[index].first[..]);
        self.index.partition_point(key, Ordering::is_le, keys).saturating_sub(1)
    }
}

impl From<Vec<Arc<NodeRef>>> for Children {
    fn from(refs: Vec<Arc<NodeRef>>) -> Self {
        Self { refs, index: KeyIndex::default() }
    }
}

impl Deref for Children {
    type Target = [Arc<NodeRef>];

    fn deref(&self) -> &Self::Target {
        &self.refs
    }
}
