//! The nodes and the names that join them. It meters both, and checks no rule.

use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use crate::error::{End, Errno};
use crate::host::Host;
use crate::node::{Body, Name, Node, NodeId};

/// What an entry in a folder takes beyond its name.
const ENTRY_COST: usize = 128;

/// The order of an entry that only remembers what a lookup has found in the layers.
pub const ARCHIVED: u64 = 0;

pub struct Tree {
    /// It never shrinks, so every id that it has given out stays in range.
    nodes: Vec<Node>,
    free: Option<NodeId>,
    /// Counts nodes and entries alike.
    pub serial: u64,
}

impl Index<NodeId> for Tree {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Tree {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

impl Tree {
    pub const fn new() -> Self {
        Self { nodes: Vec::new(), free: None, serial: 0 }
    }

    #[inline]
    pub fn is_built(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Starts with the permanent nodes, in the order of their ids.
    pub fn start(&mut self, nodes: impl Iterator<Item = Node>) {
        self.nodes.extend(nodes.zip(1..).map(|(node, number)| Node { number, ..node }));
        self.serial = self.nodes.len() as u64;
    }

    /// Among the entries that have been added so far.
    pub fn get(&self, folder: NodeId, name: &[u8]) -> Option<NodeId> {
        Some(self[folder].folder()?.names.get(name)?.1)
    }

    /// `id` and the folders above it, as far as they have names. That leaves out the root.
    pub fn ancestors(&self, id: NodeId) -> impl Iterator<Item = (NodeId, &Name)> {
        let named = |id| Some((id, self[id].name.as_ref()?));
        core::iter::successors(named(id), move |&(id, _)| named(self[id].parent))
    }

    pub fn is_within(&self, id: NodeId, top: NodeId) -> bool {
        self.ancestors(id).any(|(id, _)| id == top)
    }

    /// Adds a node that has no name yet.
    pub fn insert(&mut self, mut node: Node, host: &mut impl Host) -> Result<NodeId, Errno> {
        let end = NodeId(self.nodes.len().try_into().map_err(|_| Errno::ENOSPC)?);
        if !host.take_memory(node.body.cost()) {
            return Err(Errno::ENOSPC);
        }
        if node.number == 0 {
            self.serial += 1;
            node.number = self.serial;
        }
        if let Some(id) = self.free {
            let old = core::mem::replace(&mut self[id], node);
            self.free = if let Body::Free(next) = old.body { next } else { None };
            return Ok(id);
        }
        if self.nodes.try_reserve(1).is_err() && self.nodes.try_reserve_exact(64).is_err() {
            host.give_back_memory(node.body.cost());
            host.note_out_of_memory();
            return Err(Errno::ENOSPC);
        }
        self.nodes.push(node);
        Ok(end)
    }

    pub fn add(
        &mut self,
        folder: NodeId,
        name: &[u8],
        node: Node,
        host: &mut impl Host,
    ) -> Result<NodeId, Errno> {
        let id = self.insert(node, host)?;
        self.link(folder, name, id, host).inspect_err(|_| self.free_if_unused(id, host))?;
        Ok(id)
    }

    /// Adds a node that must exist, so a lack of memory ends the call.
    pub fn demand(
        &mut self,
        folder: NodeId,
        name: &[u8],
        node: Node,
        host: &mut impl Host,
    ) -> Result<NodeId, End> {
        self.add(folder, name, node, host).map_err(|_| End::OutOfMemory)
    }

    /// Adds a node that was found in the layers of `folder`.
    pub fn remember(
        &mut self,
        folder: NodeId,
        name: &[u8],
        node: Node,
        host: &mut impl Host,
    ) -> Result<NodeId, End> {
        crate::host::demand(host, ENTRY_COST + name.len())?;
        let name = Name::from(name);
        let node = Node { links: 1, name: Some(name.clone()), parent: folder, ..node };
        let id = self.insert(node, host).map_err(|_| End::OutOfMemory)?;
        self[folder].folder_mut().map(|folder| folder.names.insert(name, (ARCHIVED, id)));
        Ok(id)
    }

    /// Makes `name` lead to `id`, in place of what it led to, which must be another node.
    pub fn link(
        &mut self,
        to: NodeId,
        name: &[u8],
        id: NodeId,
        host: &mut impl Host,
    ) -> Result<(), Errno> {
        if !host.take_memory(ENTRY_COST + name.len()) {
            return Err(Errno::ENOSPC);
        }
        self.unlink(to, name, host);
        self.serial += 1;
        self.attach(to, name.into(), self.serial, id);
        Ok(())
    }

    /// A folder must be empty by the time that its last name goes.
    pub fn unlink(&mut self, from: NodeId, name: &[u8], host: &mut impl Host) {
        if let Some((_, _, id)) = self.detach(from, name) {
            host.give_back_memory(ENTRY_COST + name.len());
            self.free_if_unused(id, host);
        }
    }

    /// Moves an entry, in place of any that has the new name, which must lead to another node.
    pub fn rename(
        &mut self,
        (from, old): (NodeId, &[u8]),
        (to, new): (NodeId, &[u8]),
        host: &mut impl Host,
    ) -> Result<(), Errno> {
        if !host.take_memory(new.len()) {
            return Err(Errno::ENOSPC);
        }
        host.give_back_memory(old.len());
        self.unlink(to, new, host);
        if let Some((_, _, id)) = self.detach(from, old) {
            self.serial += 1;
            self.attach(to, new.into(), self.serial, id);
        }
        Ok(())
    }

    /// Swaps the nodes of two entries.
    pub fn exchange(&mut self, (a, a_name): (NodeId, &[u8]), (b, b_name): (NodeId, &[u8])) {
        if let (Some(first), Some(second)) = (self.detach(a, a_name), self.detach(b, b_name)) {
            self.attach(a, first.0, first.1, second.2);
            self.attach(b, second.0, second.1, first.2);
        }
    }

    fn attach(&mut self, to: NodeId, name: Name, order: u64, id: NodeId) {
        let node = &mut self[id];
        node.links = node.links.saturating_add(1);
        if node.name.is_none() {
            (node.name, node.parent) = (Some(name.clone()), to);
        }
        let is_folder = node.is_folder();
        if let Some(folder) = self[to].folder_mut() {
            folder.subfolders += u32::from(is_folder);
            folder.names.insert(name.clone(), (order, id));
            folder.entries.insert(order, (name, id));
        }
    }

    fn detach(&mut self, from: NodeId, name: &[u8]) -> Option<(Name, u64, NodeId)> {
        let (name, (order, id)) = self[from].folder_mut()?.names.remove_entry(name)?;
        let node = &mut self[id];
        node.links = node.links.saturating_sub(1);
        node.name.take_if(|own| node.parent == from && *own == name);
        let is_folder = node.is_folder();
        let folder = self[from].folder_mut()?;
        if folder.entries.remove(&order).is_some() {
            folder.subfolders -= u32::from(is_folder);
        }
        Some((name, order, id))
    }

    pub fn free_if_unused(&mut self, id: NodeId, host: &mut impl Host) {
        let next = self.free;
        let node = &mut self[id];
        let is_unused = node.links == 0 && node.opens == 0 && !id.is_permanent();
        if is_unused && !matches!(node.body, Body::Free(_)) {
            host.give_back_memory(core::mem::replace(&mut node.body, Body::Free(next)).cost());
            self.free = Some(id);
        }
    }
}
