//! Creates and removes the entries of folders.

use crate::Vfs;
use crate::error::{Errno, Result};
use crate::flags::{PERMISSIONS, S_IFDIR, S_IFLNK, S_IFMT, W_OK};
use crate::host::Host;
use crate::node::{Body, Folder, Node, NodeId};
use crate::resolve::{Follow, Missing, Place, check_path};

const ONLY_OUTPUTS: &[u8] = b"dandelion: /out holds only a folder for each of the function's `outputs`, as /out/SET or /out/SET@KEY\n";

impl<H: Host> Vfs<H> {
    /// `mkdirat`.
    pub fn make_folder(&mut self, start: NodeId, path: &[u8], permissions: u32) -> Result<NodeId> {
        let place = self.resolve(start, path, Follow::Never, Missing::MakeOutput)?;
        self.create(&place, Body::folder(Folder::default()), S_IFDIR | permissions & 0o1777)
    }

    /// `symlinkat`.
    pub fn symlink(&mut self, target: &[u8], start: NodeId, path: &[u8]) -> Result<NodeId> {
        check_path(target)?;
        if H::IS_CONFINED && target.starts_with(b"/") {
            return Err(Errno::ENOTCAPABLE.into());
        }
        let missing = if H::IS_CONFINED { Missing::Fail } else { Missing::MakeOutput };
        let place = self.resolve(start, path, Follow::Never, missing)?;
        self.create(&place, Body::Link(target.into()), S_IFLNK | 0o777)
    }

    /// `mknodat`, for a FIFO or socket that the host serves. `mode` has its kind and permissions. Unlike a
    /// [provided](Self::provide) node, it is the program's to rename and remove.
    pub fn make_special(
        &mut self,
        start: NodeId,
        path: &[u8],
        tag: u32,
        mode: u32,
    ) -> Result<NodeId> {
        let place = self.resolve(start, path, Follow::Never, Missing::Fail)?;
        self.create(&place, Body::Special(tag), mode & (S_IFMT | PERMISSIONS))
    }

    /// `linkat`: gives `node` another name.
    pub fn link(&mut self, node: NodeId, start: NodeId, path: &[u8]) -> Result {
        let place = self.resolve(start, path, Follow::Never, Missing::MakeOutput)?;
        let Node { ref body, links, is_linkable, is_read_only, mode, .. } = self.tree[node];
        let refusal = match body {
            Body::Folder(_) => Some(Errno::EPERM),
            _ if is_read_only || node.is_permanent() => Some(Errno::EXDEV),
            _ if links == 0 && !is_linkable => Some(Errno::ENOENT),
            _ => None,
        };
        self.check_vacant(&place, false)?;
        self.check_arrival(&place, mode)?;
        refusal.map_or(Ok(()), Err)?;
        let result = self.tree.link(place.folder, &place.name, node, &mut self.host);
        self.note_arrival(place.folder, result)?;
        self.tree[node].is_linkable = false;
        self.tree[node].mark_changed(self.host.now());
        Ok(())
    }

    /// `unlinkat`, without `AT_REMOVEDIR`.
    pub fn unlink(&mut self, start: NodeId, path: &[u8]) -> Result {
        let place = self.resolve(start, path, Follow::Never, Missing::Fail)?;
        let id = place.found.ok_or(Errno::ENOENT)?;
        if place.ends_in_slash || !place.is_entry() {
            let is_folder = self.tree[id].is_folder();
            return Err(if is_folder { Errno::EISDIR } else { Errno::ENOTDIR }.into());
        }
        self.remove(&place, id, false)
    }

    /// `unlinkat`, with `AT_REMOVEDIR`.
    pub fn remove_folder(&mut self, start: NodeId, path: &[u8]) -> Result {
        let place = self.resolve(start, path, Follow::Never, Missing::Fail)?;
        match &*place.name {
            b"" => Err(Errno::EBUSY.into()),
            b"." => Err(Errno::EINVAL.into()),
            b".." => Err(Errno::ENOTEMPTY.into()),
            _ => self.remove(&place, place.found.ok_or(Errno::ENOENT)?, true),
        }
    }

    fn remove(&mut self, place: &Place, id: NodeId, is_folder: bool) -> Result {
        self.check_departure(place.folder, id, is_folder)?;
        self.check_empty(id)?;
        let now = self.host.now();
        self.tree[id].mark_changed(now);
        self.tree[place.folder].mark_modified(now);
        self.tree.unlink(place.folder, &place.name, &mut self.host);
        Ok(())
    }

    /// A node of the program's own.
    pub(crate) fn new_node(&mut self, body: Body, mode: u32) -> Node {
        let mode = if mode & S_IFMT == S_IFLNK { mode } else { mode & !self.umask };
        let node = Node::new(body, mode).with_time(self.host.now());
        Node { is_enforced: true, shows_now: true, ..node }
    }

    pub(crate) fn create(&mut self, place: &Place, body: Body, mode: u32) -> Result<NodeId> {
        self.check_vacant(place, matches!(body, Body::Folder(_)))?;
        self.check_arrival(place, mode)?;
        let node = self.new_node(body, mode);
        let result = self.tree.add(place.folder, &place.name, node, &mut self.host);
        self.note_arrival(place.folder, result)
    }

    fn check_vacant(&self, place: &Place, is_folder: bool) -> Result<(), Errno> {
        match place.found {
            Some(_) => Err(Errno::EEXIST),
            None if place.ends_in_slash && !is_folder => Err(Errno::ENOENT),
            None => Ok(()),
        }
    }

    /// Whether a node with this `mode` may get the name. Nothing in `/out` may be lost in silence, so that
    /// holds only the folders of output sets.
    pub(crate) fn check_arrival(&mut self, place: &Place, mode: u32) -> Result<(), Errno> {
        self.tree[place.folder].permit(W_OK)?;
        let kind = mode & S_IFMT;
        if place.folder == NodeId::OUT
            && !(kind == S_IFDIR && self.output_folder(&place.name).is_some())
        {
            self.host.log(ONLY_OUTPUTS);
            return Err(Errno::EACCES);
        }
        if H::IS_CONFINED && kind == S_IFLNK && self.tree.is_within(place.folder, NodeId::OUT) {
            return Err(Errno::EPERM);
        }
        Ok(())
    }

    /// Records that `folder` has got an entry, or has had no memory for it.
    pub(crate) fn note_arrival<T>(
        &mut self,
        folder: NodeId,
        result: Result<T, Errno>,
    ) -> Result<T> {
        if result.is_ok() {
            // Whatever lies deeper in `/out` came there by way of one of these two levels.
            self.output.has_files |=
                folder == NodeId::OUT || self.tree[folder].parent == NodeId::OUT;
            self.tree[folder].mark_modified(self.host.now());
        } else {
            self.output.is_incomplete |= self.tree.is_within(folder, NodeId::OUT);
        }
        Ok(result?)
    }

    /// Whether `id` may lose its name in `folder`, to an operation that expects a folder or none.
    pub(crate) fn check_departure(
        &self,
        folder: NodeId,
        id: NodeId,
        is_folder: bool,
    ) -> Result<(), Errno> {
        self.tree[folder].permit(W_OK)?;
        match (self.tree[id].is_folder(), is_folder) {
            _ if self.tree[id].is_read_only => Err(Errno::EROFS),
            (false, true) => Err(Errno::ENOTDIR),
            (true, false) => Err(Errno::EISDIR),
            _ if id.is_permanent() => Err(Errno::EBUSY),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_empty(&self, id: NodeId) -> Result<(), Errno> {
        match self.tree[id].folder() {
            Some(it) if !it.entries.is_empty() || !it.layers.is_empty() => Err(Errno::ENOTEMPTY),
            Some(it) if it.is_fixed => Err(Errno::EROFS),
            _ => Ok(()),
        }
    }
}
