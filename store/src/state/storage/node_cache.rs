//! Bounds the memory of the nodes that are also on disk.
//!
//! A cached node hangs on its reference (pointer swizzling), so a reader needs no look-up and takes no lock. Only
//! a miss comes here. Eviction is by the CLOCK algorithm.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::node::NodeRef;

/// The capacity in bytes.
const CAPACITY: usize = 32 << 20;

#[derive(Default)]
pub struct NodeCache(Mutex<Clock>);

#[derive(Default)]
struct Clock {
    /// Each node with its weight. One that has left the tree counts until the hand gets to it.
    nodes: VecDeque<(Weak<NodeRef>, usize)>,
    weight: usize,
}

impl NodeCache {
    /// Takes charge of the node that `node_ref` holds, which must have an address.
    pub fn add(&self, node_ref: &Arc<NodeRef>, weight: usize) {
        let victims = self.0.lock().add(node_ref, weight);
        victims.iter().for_each(|it| it.evict());
    }
}

impl Clock {
    /// Returns the nodes that have to make room.
    fn add(&mut self, node_ref: &Arc<NodeRef>, weight: usize) -> Vec<Arc<NodeRef>> {
        self.nodes.push_back((Arc::downgrade(node_ref), weight));
        self.weight += weight;
        // Readers could otherwise keep the hand going round for ever.
        let (mut victims, mut chances) = (Vec::new(), 2 * self.nodes.len());
        while self.weight > CAPACITY
            && let Some((oldest, weight)) = self.nodes.pop_front()
        {
            match oldest.upgrade() {
                Some(node_ref)
                    if chances > 0 && (node_ref.take_use() || node_ref.holds_others()) =>
                {
                    chances -= 1;
                    self.nodes.push_back((oldest, weight));
                }
                node_ref => {
                    victims.extend(node_ref);
                    self.weight -= weight;
                }
            }
        }
        victims
    }
}

#[cfg(test)]
mod tests {
    use super::super::entries::Entries;
    use super::super::node::{Address, Node, Segment};
    use super::*;

    #[test]
    fn it_stays_within_its_capacity_and_keeps_what_is_used_with_its_parent() {
        let (cache, segment) = (NodeCache::default(), Segment::Leaves(1));
        let address = Address { segment, offset: 0, length: 1, checksum: Default::default() };
        let [root, leaves @ ..] = [(); 40].map(|()| NodeRef::stored(b"key", address));
        let fetch = |node_ref: &Arc<NodeRef>, node| {
            assert!(node_ref.node().is_none() && node_ref.offer(Arc::new(node)));
            cache.add(node_ref, CAPACITY / 8);
        };
        fetch(&root, Node::Branch(leaves.to_vec().into()));
        for leaf in &leaves {
            fetch(leaf, Node::Leaf(Entries::default()));
            assert!(leaves[0].node().is_some());
        }
        assert!(root.node().is_some());
        assert_eq!(leaves.iter().filter(|it| it.node().is_some()).count(), 7);
    }
}
