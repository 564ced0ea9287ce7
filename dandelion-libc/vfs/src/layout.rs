//! What the tree holds before the program changes it.

use dandelion_abi::archive;

use crate::buffer::Buffer;
use crate::error::{End, Errno, Result};
use crate::flags::{S_IFDIR, S_IFLNK, S_IFREG};
use crate::host::{Host, Side};
use crate::layers::Layers;
use crate::node::{Body, Device, Folder, Node, NodeId, empty_folder};
use crate::resolve::{Follow, Missing};
use crate::{MAX_PATH, Vfs};

/// The names of the permanent nodes but the root, in the order of their ids.
const DEVICES: &str = "stdin stdout stderr null zero full random urandom";
const FOLDERS: &str = "app in out tmp dev";

/// A read-only node that the host adds to the tree.
#[derive(Clone, Copy, Debug)]
pub enum Provided<'a> {
    /// A file with a copy of these bytes.
    File(&'a [u8]),
    /// A symbolic link with this target.
    Link(&'a [u8]),
    /// A folder in which the program can create nothing.
    Folder,
    /// A node that the host reads and writes itself. See [`Vfs::special`].
    Special {
        /// The host's number for it.
        tag: u32,
        /// Its kind and permissions.
        mode: u32,
    },
}

fn read_only_folder(input: Option<usize>) -> Node {
    Node::read_only(Body::folder(Folder { input, ..Folder::default() }), S_IFDIR | 0o555)
}

fn fixed_folder(layers: Layers, mode: u32) -> Node {
    Node::new(Body::folder(Folder { layers, is_fixed: true, ..Folder::default() }), mode)
}

impl<H: Host> Vfs<H> {
    /// Builds the tree, unless it exists. Every operation that needs the tree does so itself. The cost
    /// depends on the number of sets, and not on what they or the archives hold.
    #[inline]
    pub fn build_tree(&mut self) -> Result<(), End> {
        if self.tree.is_built() { Ok(()) } else { self.build() }
    }

    /// Whether anything has needed the tree.
    pub fn has_tree(&self) -> bool {
        self.tree.is_built()
    }

    #[cold]
    fn build(&mut self) -> Result<(), End> {
        let Self { tree, host, .. } = self;
        let layers = Layers::of_root(host);
        let app = fixed_folder(layers.descend(b"app", host), S_IFDIR | 0o755);
        // A program that was bundled from `/tmp` finds its libraries there.
        let tmp = Folder { layers: layers.descend(b"tmp", host), ..Folder::default() };
        let root = Node { links: 1, ..fixed_folder(layers, S_IFDIR | 0o755) };
        let (out, tmp) = (empty_folder(0o755), Node::new(Body::folder(tmp), S_IFDIR | 0o1777));
        let folders = [root, app, read_only_folder(None), out, tmp, read_only_folder(None)];
        let devices = Device::ALL.into_iter().map(|it| Node::new(Body::Device, it.mode()));
        tree.start(devices.chain(folders));
        for (folder, names, first) in
            [(NodeId::DEV, DEVICES, 0), (NodeId::ROOT, FOLDERS, NodeId::APP.0)]
        {
            for (name, id) in names.as_bytes().split(|&byte| byte == b' ').zip(first..) {
                tree.link(folder, name, NodeId(id), host).map_err(|_| End::OutOfMemory)?;
            }
        }
        tree.demand(NodeId::DEV, b"shm", empty_folder(0o1777), host)?;
        for set in 0..host.set_count(Side::Input) {
            let name = [host.set_name(Side::Input, set), b".index"].concat();
            let index = Node::read_only(Body::Index(set), S_IFREG | 0o444);
            let folder = &name[..name.len() - b".index".len()];
            tree.demand(NodeId::IN, folder, read_only_folder(Some(set)), host)?;
            tree.demand(NodeId::IN, &name, index, host)?;
        }
        for set in 0..host.set_count(Side::Output) {
            let name = host.set_name(Side::Output, set).to_vec();
            tree.demand(NodeId::OUT, &name, empty_folder(0o755), host)?;
        }
        Ok(())
    }

    /// What `name` leads to in `folder`. A node for an archived file is made when it is first looked up.
    pub(crate) fn child(&mut self, folder: NodeId, name: &[u8]) -> Result<Option<NodeId>, End> {
        self.fill_input(folder)?;
        if let Some(id) = self.tree.get(folder, name) {
            return Ok(Some(id));
        }
        let Some(Folder { layers, .. }) = self.tree[folder].folder() else { return Ok(None) };
        let Some(found) = layers.find(name, &self.host) else { return Ok(None) };
        let (archive, offset, len) = (found.archive, found.entry.data, found.entry.data_len);
        let node = match found.kind() {
            archive::FOLDER => fixed_folder(layers.descend(name, &self.host), found.mode()),
            archive::BINARY => Node::read_only(Body::Binary, found.mode()),
            archive::LINK => {
                let mut target = alloc::vec![0; len.min(MAX_PATH)];
                self.host.read_archive(archive, offset, &mut target)?;
                Node::read_only(Body::Link(target.into()), found.mode())
            }
            _ => Node::read_only(Body::Archived { archive, offset, len }, found.mode()),
        };
        let time = found.entry.time.try_into().unwrap_or(i64::MAX);
        let node = Node { number: found.number(), ..node.with_time(time) };
        self.tree.remember(folder, name, node, &mut self.host).map(Some)
    }

    /// Adds a node at an absolute path, and any missing folders above it, which are read-only if their
    /// parent is. What is already there stays, and the result is then `None`; only a special node takes the
    /// place of a file or link.
    pub fn provide(&mut self, path: &[u8], what: Provided) -> Result<Option<NodeId>> {
        let place = self.resolve(NodeId::ROOT, path, Follow::Never, Missing::Provide)?;
        let replaces = |id: NodeId| {
            matches!(what, Provided::Special { .. })
                && !self.tree[id].is_folder()
                && !id.is_permanent()
        };
        if place.found.is_some_and(|id| !replaces(id)) {
            return Ok(None);
        }
        let node = match what {
            Provided::File(bytes) => {
                let buffer = Buffer { bytes: bytes.to_vec(), is_incomplete: false };
                Node::read_only(Body::File(buffer), S_IFREG | 0o444)
            }
            Provided::Link(target) => Node::read_only(Body::Link(target.into()), S_IFLNK | 0o777),
            Provided::Folder => read_only_folder(None),
            Provided::Special { tag, mode } => {
                Node { is_enforced: true, ..Node::read_only(Body::Special(tag), mode) }
            }
        };
        self.tree[place.folder].folder_mut().into_iter().for_each(|it| it.is_fixed = true);
        Ok(Some(self.tree.demand(place.folder, &place.name, node, &mut self.host)?))
    }

    pub(crate) fn provide_parent(&mut self, folder: NodeId, name: &[u8]) -> Result<NodeId, End> {
        let Node { is_read_only, .. } = self.tree[folder];
        let mode = S_IFDIR | if is_read_only { 0o555 } else { 0o755 };
        let node = Node { is_read_only, ..fixed_folder(Layers::default(), mode) };
        self.tree.demand(folder, name, node, &mut self.host)
    }

    /// Removes a file, link or special node that was [provided](Self::provide).
    pub fn withdraw(&mut self, path: &[u8]) -> Result {
        let place = self.resolve(NodeId::ROOT, path, Follow::Never, Missing::Fail)?;
        let id = place.found.ok_or(Errno::ENOENT)?;
        if !matches!(self.tree[id].body, Body::File(_) | Body::Link(_) | Body::Special(_)) {
            return Err(Errno::EPERM.into());
        }
        self.tree.unlink(place.folder, &place.name, &mut self.host);
        Ok(())
    }
}
