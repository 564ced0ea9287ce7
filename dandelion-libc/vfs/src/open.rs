//! Opens and closes files.

use crate::Vfs;
use crate::buffer::Buffer;
use crate::error::{Errno, Result};
use crate::flags::*;
use crate::host::Host;
use crate::node::{Body, Device, Node, NodeId};
use crate::resolve::{Follow, Missing};

/// What Linux calls an open file description. It keeps its node alive until it is given to [`Vfs::close`],
/// which must happen once, however often it has been copied.
#[derive(Clone, Copy, Debug)]
pub struct OpenFile {
    /// What is open.
    pub node: NodeId,
    /// The answer to `F_GETFL`. The access mode, `O_APPEND` and `O_PATH` have an effect here.
    pub flags: u32,
    /// An offset in a file, or a [cookie](crate::DirEntry::next) in a folder.
    pub position: u64,
    /// In a folder, the newest entry when the listing began.
    pub(crate) newest: u64,
}

impl OpenFile {
    /// Standard input. Like the next two, it needs no [`Vfs::open`] or [`Vfs::close`].
    pub const STDIN: Self = Self::new(Device::Stdin.node(), O_RDONLY);
    /// Standard output.
    pub const STDOUT: Self = Self::new(Device::Stdout.node(), O_WRONLY);
    /// Standard error.
    pub const STDERR: Self = Self::new(Device::Stderr.node(), O_WRONLY);

    /// Checks nothing, and does not [hold](Vfs::hold) the node. The devices and the folders that [`NodeId`]
    /// names need neither.
    pub const fn new(node: NodeId, flags: u32) -> Self {
        Self { node, flags, position: 0, newest: 0 }
    }

    /// Whether it is open for reading.
    #[inline]
    pub fn is_readable(&self) -> bool {
        matches!(self.flags & (O_ACCMODE | O_PATH), O_RDONLY | O_RDWR)
    }

    /// Whether it is open for writing.
    #[inline]
    pub fn is_writable(&self) -> bool {
        matches!(self.flags & (O_ACCMODE | O_PATH), O_WRONLY | O_RDWR)
    }
}

/// `O_PATH` overrides most other flags.
fn effective(flags: u32) -> u32 {
    if flags & O_PATH == 0 { flags } else { flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW) }
}

impl<H: Host> Vfs<H> {
    /// `openat`. The caller first makes sure that it has a free descriptor.
    pub fn open(
        &mut self,
        start: NodeId,
        path: &[u8],
        flags: u32,
        permissions: u32,
    ) -> Result<OpenFile> {
        let (flags, mode) = (effective(flags), S_IFREG | permissions & PERMISSIONS);
        let has = |flag: u32| flags & flag == flag;
        let is_temporary = has(O_TMPFILE & !O_DIRECTORY);
        if has(O_CREAT | O_DIRECTORY)
            || is_temporary && (!has(O_DIRECTORY) || flags & O_ACCMODE == O_RDONLY)
        {
            return Err(Errno::EINVAL.into());
        }
        if !has(O_CREAT) {
            let id = self.lookup(start, path, !has(O_NOFOLLOW))?;
            if !is_temporary {
                return self.open_node(id, flags);
            }
            self.tree[id].folder().ok_or(Errno::ENOTDIR)?;
            self.tree[id].permit(W_OK | X_OK)?;
            let node = self.new_node(Body::File(Buffer::new()), mode);
            let id =
                self.tree.insert(Node { is_linkable: !has(O_EXCL), ..node }, &mut self.host)?;
            return Ok(self.opened(id, flags));
        }
        let follows = !has(O_NOFOLLOW) && !has(O_EXCL);
        let follow = if follows { Follow::UnlessSlash } else { Follow::Never };
        let place = self.resolve(start, path, follow, Missing::MakeOutput)?;
        match place.found {
            _ if place.ends_in_slash && place.is_entry() => Err(Errno::EISDIR.into()),
            Some(_) if has(O_EXCL) => Err(Errno::EEXIST.into()),
            Some(id) => self.open_node(id, flags),
            None => {
                let id = self.create(&place, Body::File(Buffer::new()), mode)?;
                Ok(self.opened(id, flags))
            }
        }
    }

    /// Opens a node that has been found already, as through `/proc/self/fd`.
    pub fn open_node(&mut self, node: NodeId, flags: u32) -> Result<OpenFile> {
        self.build_tree()?;
        let flags = effective(flags);
        let has = |flag: u32| flags & flag != 0;
        let rights = match flags & O_ACCMODE {
            O_RDONLY if !has(O_TRUNC) => R_OK,
            O_WRONLY => W_OK,
            _ => R_OK | W_OK,
        };
        match self.tree[node].body {
            Body::Folder(_) if rights != R_OK || has(O_CREAT) => return Err(Errno::EISDIR.into()),
            Body::Folder(_) => {}
            _ if has(O_DIRECTORY) => return Err(Errno::ENOTDIR.into()),
            Body::Link(_) if !has(O_PATH) => return Err(Errno::ELOOP.into()),
            _ => {}
        }
        if !has(O_PATH) {
            self.tree[node].permit(rights)?;
        }
        if has(O_TRUNC) && matches!(self.tree[node].body, Body::File(_)) {
            self.resize(node, 0)?;
        }
        Ok(self.opened(node, flags))
    }

    /// `memfd_create`: an empty file with no name, open for reading and writing.
    pub fn open_anonymous(&mut self) -> Result<OpenFile> {
        self.build_tree()?;
        let node = Node { mode: S_IFREG | 0o777, ..self.new_node(Body::File(Buffer::new()), 0) };
        let id = self.tree.insert(node, &mut self.host)?;
        Ok(self.opened(id, O_RDWR))
    }

    fn opened(&mut self, id: NodeId, flags: u32) -> OpenFile {
        self.hold(id);
        OpenFile::new(id, flags & !(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC))
    }

    /// Ends the use of an open file.
    pub fn close(&mut self, file: OpenFile) {
        self.release(file.node);
    }

    /// Keeps a node alive even without a name, as a mapping must, until it is [released](Self::release).
    pub fn hold(&mut self, node: NodeId) {
        if !node.is_permanent() {
            self.tree[node].opens = self.tree[node].opens.saturating_add(1);
        }
    }

    /// Undoes one [`Self::hold`]. Returns whether the node is still alive.
    pub fn release(&mut self, node: NodeId) -> bool {
        if node.is_permanent() {
            return true;
        }
        self.tree[node].opens = self.tree[node].opens.saturating_sub(1);
        self.tree.free_if_unused(node, &mut self.host);
        !matches!(self.tree[node].body, Body::Free(_))
    }
}
