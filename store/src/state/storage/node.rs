//! The nodes of the B+ tree. Nodes are immutable, and the address of each includes its checksum.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::Slice;
use super::entries::Entries;
use super::files::Checksum;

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
    Branch(Vec<Arc<NodeRef>>),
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

/// A reference to a node, in memory or on disk. All versions that have the node share one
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
    location: RwLock<Location>,
}

#[derive(Clone)]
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
                Self::Branch((0..entries.len()).map(node_ref).collect::<Option<_>>()?)
            }
        })
    }

    /// The node's memory, without its children. It is an upper bound on its size on disk, where a
    /// branch is stored twice.
    pub fn weight(&self) -> usize {
        NODE_REF_SIZE
            + match self {
                Self::Leaf(entries) => entries.weight(),
                Self::Branch(children) => {
                    children.iter().map(|it| NODE_REF_SIZE + 2 * it.first.len()).sum()
                }
            }
    }
}

impl NodeRef {
    pub fn new(node: Node, epoch: u64) -> Arc<Self> {
        let (first, is_large) = match &node {
            Node::Leaf(entries) => (entries.key(0).into(), entries.bytes().len() > MAX_LEAF),
            Node::Branch(children) => (children[0].first.clone(), false),
        };
        let (weight, location) = (node.weight(), Location::Memory(node.into()).into());
        Arc::new(Self { first, is_large, weight, epoch, location })
    }

    pub fn stored(first: &[u8], address: Address) -> Arc<Self> {
        Arc::new(Self {
            first: first.into(),
            is_large: matches!(address.segment, Segment::Leaves(_)) && address.length > MAX_LEAF,
            weight: address.length,
            epoch: 0,
            location: Location::Disk(address).into(),
        })
    }

    pub fn location(&self) -> Location {
        self.location.read().clone()
    }

    pub fn address(&self) -> Option<Address> {
        if let Location::Disk(address) = *self.location.read() { Some(address) } else { None }
    }

    pub fn move_to(&self, address: Address) {
        *self.location.write() = Location::Disk(address);
    }
}

/// The index of the child that has `key`, or would have it.
pub fn child_for(children: &[Arc<NodeRef>], key: &[u8]) -> usize {
    children.partition_point(|child| &child.first[..] <= key).saturating_sub(1)
}
