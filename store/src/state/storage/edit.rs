//! Makes the next version of the tree, by copying the paths to the keys that change.
//!
//! A node is split when it is too large, and dropped when it is empty, but never merged with another.
//! All leaves stay at one depth, which grows only with the logarithm of the number of insertions.

use std::mem;
use std::sync::Arc;

use super::entries::{Change, Entries};
use super::error::Result;
use super::node::{Link, MAX_CHILDREN, MAX_LEAF, Node, child_for};
use super::segments::Segments;
use super::tree::Tree;

/// The latest version, and how it differs from the last that was frozen.
pub struct Head {
    pub tree: Tree,
    epoch: u64,
    /// The bytes of the nodes that it has gained.
    pub unwritten: usize,
    /// The nodes that it has lost, and their bytes.
    retired: Vec<Arc<Link>>,
    pub garbage: usize,
}

/// A version that is to be written, and the nodes of the one before that it no longer has.
pub struct Frozen {
    pub tree: Tree,
    pub retired: Vec<Arc<Link>>,
}

/// A next version. Nothing has changed until it is accepted.
pub struct Edit {
    root: Option<Arc<Link>>,
    segments: Arc<Segments>,
    epoch: u64,
    /// What [`Head::unwritten`] becomes.
    pub unwritten: usize,
    retired: Vec<Arc<Link>>,
}

impl Head {
    pub fn new(tree: Tree) -> Self {
        Self { tree, epoch: 1, unwritten: 0, retired: Vec::new(), garbage: 0 }
    }

    /// `changes` are sorted, and have no key twice.
    pub fn edit(&self, changes: &[Change]) -> Result<Edit> {
        let (segments, epoch, unwritten) = (self.tree.segments.clone(), self.epoch, self.unwritten);
        let mut edit = Edit { root: None, segments, epoch, unwritten, retired: Vec::new() };
        let mut level = Vec::new();
        match &self.tree.root {
            Some(root) => edit.rewrite(root, changes, &mut level)?,
            None => edit.add_leaves(&Entries::default(), changes, &mut level)?,
        }
        while level.len() > 1 {
            edit.add_branches(mem::take(&mut level), &mut level);
        }
        while let Some(root) = level.pop() {
            match &*edit.segments.load(&root)? {
                Node::Branch(children) if children.len() == 1 => {
                    level.push(children[0].clone());
                    edit.retire(&root);
                }
                _ => edit.root = Some(root),
            }
        }
        Ok(edit)
    }

    /// Whether `edit` drops as many bytes of unwritten nodes as it adds, counting frozen ones too.
    pub fn is_no_larger_after(&self, edit: &Edit) -> bool {
        let dropped = edit.retired.iter().filter(|link| link.address().is_none());
        edit.unwritten <= self.unwritten + dropped.map(|link| link.weight).sum::<usize>()
    }

    pub fn accept(&mut self, edit: Edit) {
        self.garbage += edit.retired.iter().map(|link| link.weight).sum::<usize>();
        self.retired.extend(edit.retired);
        (self.tree.root, self.unwritten) = (edit.root, edit.unwritten);
    }

    pub fn apply(&mut self, changes: &[Change]) -> Result {
        self.edit(changes).map(|edit| self.accept(edit))
    }

    /// Begins the next epoch.
    pub fn freeze(&mut self) -> Frozen {
        let tree = self.tree.clone();
        self.tree.pin = Arc::default();
        (self.epoch, self.unwritten, self.garbage) = (self.epoch + 1, 0, 0);
        Frozen { tree, retired: mem::take(&mut self.retired) }
    }
}

impl Edit {
    /// Adds what takes the place of `link` to `level`.
    fn rewrite(
        &mut self,
        link: &Arc<Link>,
        changes: &[Change],
        level: &mut Vec<Arc<Link>>,
    ) -> Result {
        let none = Entries::default();
        if changes.is_empty() {
            level.push(link.clone());
            return Ok(());
        } else if link.is_large
            && let Err(index) = changes.binary_search_by(|(key, _)| key.cmp(&link.first))
        {
            // A large value is not written again for the sake of its neighbours.
            self.add_leaves(&none, &changes[..index], level)?;
            level.push(link.clone());
            return self.add_leaves(&none, &changes[index..], level);
        }
        self.retire(link);
        if link.is_large {
            return self.add_leaves(&none, changes, level);
        }
        let node = self.segments.load(link)?;
        let children = match &*node {
            Node::Leaf(entries) => return self.add_leaves(entries, changes, level),
            Node::Branch(children) => children,
        };
        let (mut new, mut rest, mut next) = (Vec::with_capacity(children.len() + 1), changes, 0);
        while let Some((key, _)) = rest.first() {
            let index = child_for(children, key);
            let count = children
                .get(index + 1)
                .map_or(rest.len(), |after| rest.partition_point(|(key, _)| *key < after.first));
            new.extend_from_slice(&children[next..index]);
            self.rewrite(&children[index], &rest[..count], &mut new)?;
            (rest, next) = (&rest[count..], index + 1);
        }
        new.extend_from_slice(&children[next..]);
        self.add_branches(new, level);
        Ok(())
    }

    fn add_leaves(
        &mut self,
        old: &Entries,
        changes: &[Change],
        level: &mut Vec<Arc<Link>>,
    ) -> Result {
        old.merged(changes)?.split(MAX_LEAF, |leaf| level.push(self.link(Node::Leaf(leaf))));
        Ok(())
    }

    fn add_branches(&mut self, children: Vec<Arc<Link>>, level: &mut Vec<Arc<Link>>) {
        let mut children = children.into_iter();
        for left in (1..=children.len().div_ceil(MAX_CHILDREN)).rev() {
            let count = children.len() / left;
            level.push(self.link(Node::Branch(children.by_ref().take(count).collect())));
        }
    }

    fn link(&mut self, node: Node) -> Arc<Link> {
        let link = Link::new(node, self.epoch);
        self.unwritten += link.weight;
        link
    }

    fn retire(&mut self, link: &Arc<Link>) {
        if link.epoch == self.epoch {
            self.unwritten -= link.weight;
        } else {
            self.retired.push(link.clone());
        }
    }
}
