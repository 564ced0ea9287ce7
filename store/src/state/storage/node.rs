//! The nodes of the tree. None ever changes, and each is named by a link that has its checksum.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Slice;
use super::entries::Entries;
use super::files::Checksum;

/// The most bytes of a leaf, unless it has only one entry.
pub const MAX_LEAF: usize = 8 << 10;

/// The most children of a branch.
pub const MAX_CHILDREN: usize = 48;

/// The memory that a link takes, with its allocation and the pointer to that.
const LINK: usize = size_of::<Link>() + 40;

/// It is never empty.
pub enum Node {
    Leaf(Entries),
    /// On disk, these are entries too: each child's first key, and its address.
    Branch(Vec<Arc<Link>>),
}

/// A file of nodes, with its number.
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

/// All versions of the tree that have a node share its link, so a checkpoint frees its memory for all.
pub struct Link {
    /// The first key at or below the node.
    pub first: Slice,
    /// Whether the node is a leaf that is too large to have any other key. Searches then need not read it.
    pub is_large: bool,
    /// Roughly the bytes of the node.
    pub weight: usize,
    /// The interval between checkpoints in which it was made, from 1; or 0 if it was read.
    pub epoch: u64,
    place: Mutex<Place>,
}

#[derive(Clone)]
pub enum Place {
    Memory(Arc<Node>),
    Disk(Address),
}

impl Node {
    pub fn parse(segment: Segment, bytes: Vec<u8>) -> Option<Self> {
        let entries = Entries::parse(bytes).filter(|it| it.len() > 0)?;
        let link = |index| {
            Some(Link::stored(entries.key(index), postcard::from_bytes(entries.value(index)).ok()?))
        };
        Some(match segment {
            Segment::Leaves(_) => Self::Leaf(entries),
            Segment::Branches(_) => {
                Self::Branch((0..entries.len()).map(link).collect::<Option<_>>()?)
            }
        })
    }

    /// The memory that it takes, without its children. It is no less than it takes on disk, where a
    /// branch is kept twice.
    pub fn weight(&self) -> usize {
        LINK + match self {
            Self::Leaf(entries) => entries.weight(),
            Self::Branch(children) => children.iter().map(|it| LINK + 2 * it.first.len()).sum(),
        }
    }
}

impl Link {
    pub fn new(node: Node, epoch: u64) -> Arc<Self> {
        let (first, is_large) = match &node {
            Node::Leaf(entries) => (entries.key(0).into(), entries.bytes().len() > MAX_LEAF),
            Node::Branch(children) => (children[0].first.clone(), false),
        };
        let (weight, place) = (node.weight(), Place::Memory(node.into()).into());
        Arc::new(Self { first, is_large, weight, epoch, place })
    }

    pub fn stored(first: &[u8], address: Address) -> Arc<Self> {
        Arc::new(Self {
            first: first.into(),
            is_large: matches!(address.segment, Segment::Leaves(_)) && address.length > MAX_LEAF,
            weight: address.length,
            epoch: 0,
            place: Place::Disk(address).into(),
        })
    }

    pub fn place(&self) -> Place {
        self.place.lock().clone()
    }

    pub fn address(&self) -> Option<Address> {
        if let Place::Disk(address) = *self.place.lock() { Some(address) } else { None }
    }

    pub fn move_to(&self, address: Address) {
        *self.place.lock() = Place::Disk(address);
    }
}

/// The index of the child that has `key`, or would have it.
pub fn child_for(children: &[Arc<Link>], key: &[u8]) -> usize {
    children.partition_point(|child| &child.first[..] <= key).saturating_sub(1)
}
