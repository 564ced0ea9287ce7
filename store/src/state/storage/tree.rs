//! Point lookups and range scans on one version of the B+ tree.

use std::ops::Range;
use std::sync::Arc;

use super::Slice;
use super::error::{Error, Result};
use super::node::{Address, Location, Node, NodeRef, Segment};
use super::segments::Segments;
use crate::state::Order;

/// An immutable snapshot of the tree. Clones are cheap.
#[derive(Clone)]
pub struct Tree {
    pub(super) root: Option<Arc<NodeRef>>,
    pub(super) segments: Arc<Segments>,
    /// Pins the snapshot's epoch. While it is held, no segment that the epoch needs is deleted.
    pub(super) pin: Arc<()>,
}

/// A range of keys that could not be read: `from` is inclusive, and `before` is exclusive.
pub struct Unreadable {
    pub from: Slice,
    pub before: Option<Slice>,
    pub error: Error,
}

impl Tree {
    pub(super) fn new(segments: Arc<Segments>, root: Option<Arc<NodeRef>>) -> Self {
        Self { root, segments, pin: Arc::default() }
    }

    /// Looks up `key`, and maps its value with `take`.
    pub fn get<T>(&self, key: &[u8], take: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        self.root.as_ref().map_or(Ok(None), |root| self.get_below(root, key, take))
    }

    fn get_below<T>(
        &self,
        node_ref: &Arc<NodeRef>,
        key: &[u8],
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        if key < &node_ref.first[..] || (node_ref.is_large && key != &node_ref.first[..]) {
            return Ok(None);
        }
        self.segments.visit(node_ref, |node| match &**node {
            Node::Leaf(entries) => Ok(entries.get(key).map(take)),
            Node::Branch(children) => self.get_below(&children[children.index_for(key)], key, take),
        })
    }

    /// Passes the keys in `range` to `take`, until that returns false.
    pub fn keys(
        &self,
        range: Range<&[u8]>,
        order: Order,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result {
        let visit = |root| self.keys_below(root, &range, order, &mut take).map(drop);
        self.root.as_ref().map_or(Ok(()), visit)
    }

    /// Every key and value, in order. The scan continues after unreadable nodes, and bypasses the
    /// cache.
    pub fn entries(&self) -> impl Iterator<Item = std::result::Result<(Slice, Slice), Unreadable>> {
        self.leaves(Segments::read).flat_map(|leaf| {
            let (leaf, unreadable) = match leaf {
                Ok(leaf) => (Some(leaf), None),
                Err(unreadable) => (None, Some(Err(unreadable))),
            };
            let entries = (0..).map_while(move |index| match leaf.as_deref()? {
                Node::Leaf(entries) if index < entries.len() => {
                    Some(Ok((entries.key(index).into(), entries.value(index).into())))
                }
                _ => None,
            });
            entries.chain(unreadable)
        })
    }

    /// Reads every copy of every node from the disk.
    pub(super) fn check(&self) -> Result {
        self.leaves(Segments::check).try_for_each(|leaf| leaf.map(drop).map_err(|it| it.error))
    }

    /// Loads the nodes on the path to `key`, except a leaf outside `segment`. Returns whether one of
    /// them is stored in `segment`.
    pub(super) fn load_path_to(&self, key: &[u8], segment: Segment) -> Result<bool> {
        let (mut next, mut is_found) = (self.root.clone(), false);
        while let Some(node_ref) = next.take() {
            match node_ref.address().map(|it| it.segment) {
                Some(found) if found == segment => is_found = true,
                Some(Segment::Leaves(_)) => break,
                _ => {}
            }
            if let Node::Branch(children) = &*self.segments.load(&node_ref)? {
                next = Some(children[children.index_for(key)].clone());
            }
        }
        Ok(is_found)
    }

    /// Scans a subtree, and returns whether the scan should continue.
    fn keys_below(
        &self,
        node_ref: &Arc<NodeRef>,
        range: &Range<&[u8]>,
        order: Order,
        take: &mut impl FnMut(&[u8]) -> bool,
    ) -> Result<bool> {
        if node_ref.is_large {
            return Ok(!range.contains(&&node_ref.first[..]) || take(&node_ref.first));
        }
        self.segments.visit(node_ref, |node| match &**node {
            Node::Leaf(entries) => {
                let indices = entries.seek(range.start)..entries.seek(range.end);
                Ok(order.apply(indices).all(|index| take(entries.key(index))))
            }
            Node::Branch(children) => {
                let end = children.count_below(range.end);
                for index in order.apply(children.index_for(range.start)..end) {
                    if !self.keys_below(&children[index], range, order, take)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        })
    }

    fn leaves(
        &self,
        read: fn(&Segments, Address) -> Result<Arc<Node>>,
    ) -> impl Iterator<Item = std::result::Result<Arc<Node>, Unreadable>> {
        let mut stack = Vec::from_iter(self.root.clone());
        std::iter::from_fn(move || {
            loop {
                let node_ref = stack.pop()?;
                let node = match node_ref.location() {
                    Location::Memory(node) => Ok(node),
                    Location::Disk(address) => read(&self.segments, address),
                };
                if let Ok(Node::Branch(children)) = node.as_deref() {
                    stack.extend(children.iter().rev().cloned());
                    continue;
                }
                return Some(node.map_err(|error| Unreadable {
                    from: node_ref.first.clone(),
                    before: stack.last().map(|next| next.first.clone()),
                    error,
                }));
            }
        })
    }
}
