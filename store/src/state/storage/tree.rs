//! Reads one version of the tree.

use std::ops::Range;
use std::sync::Arc;

use super::Slice;
use super::error::{Error, Result};
use super::node::{Address, Link, Node, Place, Segment, child_for};
use super::segments::Segments;
use crate::state::Order;

/// The state at one moment. A clone is cheap, and later commits do not change it.
#[derive(Clone)]
pub struct Tree {
    pub(super) root: Option<Arc<Link>>,
    pub(super) segments: Arc<Segments>,
    /// Shared by the versions of one epoch. While it is held, no segment that they need is removed.
    pub(super) pin: Arc<()>,
}

/// Keys that could not be read: those `from` one on, and `before` another.
pub struct Unreadable {
    pub from: Slice,
    pub before: Option<Slice>,
    pub error: Error,
}

impl Tree {
    pub(super) fn new(segments: Arc<Segments>, root: Option<Arc<Link>>) -> Self {
        Self { root, segments, pin: Arc::default() }
    }

    /// What `take` makes of the value of `key`.
    pub fn get<T>(&self, key: &[u8], take: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let child = |link: &Link| {
            let is_absent = key < &link.first[..] || (link.is_large && key != &link.first[..]);
            if is_absent { Ok(None) } else { self.segments.load(link).map(Some) }
        };
        let mut next = self.root.as_deref().map_or(Ok(None), child)?;
        while let Some(node) = next {
            match &*node {
                Node::Leaf(entries) => return Ok(entries.get(key).map(take)),
                Node::Branch(children) => next = child(&children[child_for(children, key)])?,
            }
        }
        Ok(None)
    }

    /// Gives the keys in `range` to `take`, for as long as that returns true.
    pub fn keys(
        &self,
        range: Range<&[u8]>,
        order: Order,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result {
        let visit = |root: &Link| self.keys_below(root, &range, order, &mut take).map(drop);
        self.root.as_deref().map_or(Ok(()), visit)
    }

    /// Every key and value, in order. It goes on after what it cannot read, and leaves the cache alone.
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

    /// Whether a node on the way to `key` is in `segment`.
    pub(super) fn passes_through(&self, key: &[u8], segment: Segment) -> Result<bool> {
        let mut next = self.root.clone();
        while let Some(link) = next.take() {
            match link.address().map(|it| it.segment) {
                Some(found) if found == segment => return Ok(true),
                Some(Segment::Leaves(_)) => {}
                _ => {
                    if let Node::Branch(children) = &*self.segments.load(&link)? {
                        next = Some(children[child_for(children, key)].clone());
                    }
                }
            }
        }
        Ok(false)
    }

    /// Says whether to go on.
    fn keys_below(
        &self,
        link: &Link,
        range: &Range<&[u8]>,
        order: Order,
        take: &mut impl FnMut(&[u8]) -> bool,
    ) -> Result<bool> {
        if link.is_large {
            return Ok(!range.contains(&&link.first[..]) || take(&link.first));
        }
        match &*self.segments.load(link)? {
            Node::Leaf(entries) => {
                let indices = entries.seek(range.start)..entries.seek(range.end);
                Ok(order.apply(indices).all(|index| take(entries.key(index))))
            }
            Node::Branch(children) => {
                let end = children.partition_point(|child| &child.first[..] < range.end);
                for index in order.apply(child_for(children, range.start)..end) {
                    if !self.keys_below(&children[index], range, order, take)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    fn leaves(
        &self,
        read: fn(&Segments, Address) -> Result<Arc<Node>>,
    ) -> impl Iterator<Item = std::result::Result<Arc<Node>, Unreadable>> {
        let mut stack = Vec::from_iter(self.root.clone());
        std::iter::from_fn(move || {
            loop {
                let link = stack.pop()?;
                let node = match link.place() {
                    Place::Memory(node) => Ok(node),
                    Place::Disk(address) => read(&self.segments, address),
                };
                if let Ok(Node::Branch(children)) = node.as_deref() {
                    stack.extend(children.iter().rev().cloned());
                    continue;
                }
                return Some(node.map_err(|error| Unreadable {
                    from: link.first.clone(),
                    before: stack.last().map(|next| next.first.clone()),
                    error,
                }));
            }
        })
    }
}
