//! Builds the next version of the tree by path copying.
//!
//! A node is split when it is too large, and dropped when it is empty, but never merged with another.
//! All leaves stay at one depth, which grows only with the logarithm of the number of insertions.

use std::mem;
use std::sync::Arc;

use super::Slice;
use super::entries::{Change, Entries};
use super::error::Result;
use super::node::{MAX_CHILDREN, MAX_LEAF, Node, NodeRef, Segment};
use super::segments::Segments;
use super::tree::Tree;

/// The latest version, and how it differs from the last frozen one.
pub struct Head {
    pub tree: Tree,
    epoch: u64,
    /// The bytes of the nodes created since the last freeze.
    pub dirty: usize,
    /// The older nodes that have been replaced since the last freeze, and their bytes.
    retired: Vec<Arc<NodeRef>>,
    pub garbage: usize,
}

/// A version that a checkpoint is to write, and the nodes of the previous one that it has replaced.
pub struct Frozen {
    pub tree: Tree,
    pub retired: Vec<Arc<NodeRef>>,
}

/// A proposed next version. It has no effect until [`Head::accept`].
pub struct Edit {
    root: Option<Arc<NodeRef>>,
    segments: Arc<Segments>,
    epoch: u64,
    /// What [`Head::dirty`] becomes.
    pub dirty: usize,
    retired: Vec<Arc<NodeRef>>,
}

impl Head {
    pub fn new(tree: Tree) -> Self {
        Self { tree, epoch: 1, dirty: 0, retired: Vec::new(), garbage: 0 }
    }

    /// Builds the version after `changes`, which must be sorted and have distinct keys.
    pub fn edit(&self, changes: &[Change]) -> Result<Edit> {
        let (mut edit, mut level) = (self.begin_edit(), Vec::new());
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

    /// Builds a version with the same contents, in which the nodes of `segment` on the paths to the
    /// sorted `keys` are dirty.
    pub fn relocate(&self, segment: Segment, keys: &[Slice]) -> Result<Edit> {
        let mut edit = self.begin_edit();
        if let Some(root) = &self.tree.root {
            edit.root = Some(edit.relocate(root, segment, keys)?);
        }
        Ok(edit)
    }

    fn begin_edit(&self) -> Edit {
        let (segments, epoch, dirty) = (self.tree.segments.clone(), self.epoch, self.dirty);
        Edit { root: None, segments, epoch, dirty, retired: Vec::new() }
    }

    /// Whether `edit` drops at least as many bytes of dirty nodes as it adds, counting frozen ones
    /// too.
    pub fn is_no_larger_after(&self, edit: &Edit) -> bool {
        let dropped = edit.retired.iter().filter(|node_ref| node_ref.address().is_none());
        edit.dirty <= self.dirty + dropped.map(|node_ref| node_ref.weight).sum::<usize>()
    }

    pub fn accept(&mut self, edit: Edit) {
        self.garbage += edit.retired.iter().map(|node_ref| node_ref.weight).sum::<usize>();
        self.retired.extend(edit.retired);
        (self.tree.root, self.dirty) = (edit.root, edit.dirty);
    }

    pub fn apply(&mut self, changes: &[Change]) -> Result {
        self.edit(changes).map(|edit| self.accept(edit))
    }

    /// Freezes the latest version, and begins the next epoch.
    pub fn freeze(&mut self) -> Frozen {
        let tree = self.tree.clone();
        self.tree.pin = Arc::default();
        (self.epoch, self.dirty, self.garbage) = (self.epoch + 1, 0, 0);
        Frozen { tree, retired: mem::take(&mut self.retired) }
    }
}

impl Edit {
    /// Applies `changes` to a subtree, and adds the nodes that replace it to `level`.
    fn rewrite(
        &mut self,
        node_ref: &Arc<NodeRef>,
        changes: &[Change],
        level: &mut Vec<Arc<NodeRef>>,
    ) -> Result {
        let none = Entries::default();
        if changes.is_empty() {
            level.push(node_ref.clone());
            return Ok(());
        } else if node_ref.is_large
            && let Err(index) = changes.binary_search_by(|(key, _)| key.cmp(&node_ref.first))
        {
            // A large value is not rewritten when only its neighbours change.
            self.add_leaves(&none, &changes[..index], level)?;
            level.push(node_ref.clone());
            return self.add_leaves(&none, &changes[index..], level);
        }
        self.retire(node_ref);
        if node_ref.is_large {
            return self.add_leaves(&none, changes, level);
        }
        let node = self.segments.load(node_ref)?;
        let children = match &*node {
            Node::Leaf(entries) => return self.add_leaves(entries, changes, level),
            Node::Branch(children) => children,
        };
        let (mut new, mut rest, mut next) = (Vec::with_capacity(children.len() + 1), changes, 0);
        while let Some((key, _)) = rest.first() {
            let index = children.index_for(key);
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

    /// Copies the nodes of `segment` in a subtree, and their ancestors. The nodes below them stay,
    /// so compacting branches makes no garbage among the leaves.
    fn relocate(
        &mut self,
        node_ref: &Arc<NodeRef>,
        segment: Segment,
        keys: &[Slice],
    ) -> Result<Arc<NodeRef>> {
        let found = node_ref.address().map(|it| it.segment);
        let must_move = found == Some(segment);
        if !must_move && matches!(found, Some(Segment::Leaves(_))) {
            return Ok(node_ref.clone());
        }
        let copy = match &*self.segments.load(node_ref)? {
            Node::Leaf(entries) => must_move.then(|| Node::Leaf(entries.clone())),
            Node::Branch(old) => {
                let mut new = old.to_vec();
                for keys in keys.chunk_by(|a, b| old.index_for(a) == old.index_for(b)) {
                    let index = old.index_for(&keys[0]);
                    new[index] = self.relocate(&old[index], segment, keys)?;
                }
                let has_changed = old.iter().zip(&new).any(|(old, new)| !Arc::ptr_eq(old, new));
                (must_move || has_changed).then(|| Node::Branch(new.into()))
            }
        };
        let Some(copy) = copy else { return Ok(node_ref.clone()) };
        self.retire(node_ref);
        Ok(self.node_ref(copy))
    }

    fn add_leaves(
        &mut self,
        old: &Entries,
        changes: &[Change],
        level: &mut Vec<Arc<NodeRef>>,
    ) -> Result {
        old.merged(changes)?.split(MAX_LEAF, |leaf| level.push(self.node_ref(Node::Leaf(leaf))));
        Ok(())
    }

    fn add_branches(&mut self, children: Vec<Arc<NodeRef>>, level: &mut Vec<Arc<NodeRef>>) {
        let mut children = children.into_iter();
        for left in (1..=children.len().div_ceil(MAX_CHILDREN)).rev() {
            let count = children.len() / left;
            let some = Vec::from_iter(children.by_ref().take(count));
            level.push(self.node_ref(Node::Branch(some.into())));
        }
    }

    fn node_ref(&mut self, node: Node) -> Arc<NodeRef> {
        let node_ref = NodeRef::new(node, self.epoch);
        self.dirty += node_ref.weight;
        node_ref
    }

    fn retire(&mut self, node_ref: &Arc<NodeRef>) {
        if node_ref.epoch == self.epoch {
            self.dirty -= node_ref.weight;
        } else {
            self.retired.push(node_ref.clone());
        }
    }
}
