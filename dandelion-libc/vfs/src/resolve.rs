//! From paths to nodes, as in Linux's `path_resolution(7)`, and back.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use crate::error::{Errno, Result};
use crate::flags::X_OK;
use crate::host::Host;
use crate::node::empty_folder;
use crate::node::{Body, NodeId};
use crate::{MAX_LINKS_FOLLOWED, MAX_NAME, MAX_PATH, Vfs};

/// Whether a symbolic link at the end of a path is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    Always,
    /// As by `lstat`.
    BeforeSlash,
    /// As by `open` with `O_CREAT`, which refuses such a path without a look at it.
    UnlessSlash,
    /// As by the operations on the entry itself.
    Never,
}

/// What becomes of a missing folder on the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Fail,
    /// It is made if it is the folder for a key in `/out`.
    MakeOutput,
    Provide,
}

/// Where a path leads.
pub struct Place<'a> {
    pub folder: NodeId,
    /// The last name, which is empty for the root.
    pub name: Cow<'a, [u8]>,
    pub found: Option<NodeId>,
    pub ends_in_slash: bool,
}

impl Place<'_> {
    /// Whether it names an entry of `folder`, and not the root, `.` or `..`.
    pub fn is_entry(&self) -> bool {
        !matches!(&*self.name, b"" | b"." | b"..")
    }

    pub fn entry(&self) -> (NodeId, &[u8]) {
        (self.folder, &self.name)
    }
}

pub fn check_path(path: &[u8]) -> Result<(), Errno> {
    match path.len() {
        0 => Err(Errno::ENOENT),
        1..=MAX_PATH => Ok(()),
        _ => Err(Errno::ENAMETOOLONG),
    }
}

fn slashes(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| byte == b'/').count()
}

impl<H: Host> Vfs<H> {
    pub(crate) fn resolve<'a>(
        &mut self,
        start: NodeId,
        path: &'a [u8],
        follow: Follow,
        missing: Missing,
    ) -> Result<Place<'a>> {
        check_path(path)?;
        self.build_tree()?;
        let (mut path, mut folder, mut at, mut followed) = (Cow::Borrowed(path), start, 0, 0);
        loop {
            if at == 0 && path.starts_with(b"/") {
                if H::IS_CONFINED {
                    return Err(Errno::ENOTCAPABLE.into());
                }
                (folder, at) = (NodeId::ROOT, slashes(&path));
            }
            let len = path[at..].iter().take_while(|&&byte| byte != b'/').count();
            let (name, rest) = path[at..].split_at(len);
            let is_last = slashes(rest) == rest.len();
            let mut found = self.step(start, folder, name)?;
            let follows = match follow {
                _ if !is_last => true,
                Follow::Always => true,
                Follow::BeforeSlash => !rest.is_empty(),
                Follow::UnlessSlash => rest.is_empty(),
                Follow::Never => false,
            };
            if follows && let Some(Body::Link(target)) = found.map(|id| &self.tree[id].body) {
                check_path(target)?;
                (path, at, followed) = (Cow::Owned([target, rest].concat()), 0, followed + 1);
                if followed > MAX_LINKS_FOLLOWED {
                    return Err(Errno::ELOOP.into());
                }
                continue;
            }
            if is_last {
                let name = match path {
                    Cow::Borrowed(path) => Cow::Borrowed(&path[at..at + len]),
                    Cow::Owned(_) => Cow::Owned(name.to_vec()),
                };
                return Ok(Place { folder, name, found, ends_in_slash: !rest.is_empty() });
            }
            if found.is_none() && missing == Missing::Provide {
                found = Some(self.provide_parent(folder, name)?);
            } else if found.is_none()
                && (missing, folder) == (Missing::MakeOutput, NodeId::OUT)
                && self.output_folder(name).is_some()
            {
                found =
                    Some(self.tree.demand(folder, name, empty_folder(0o755), &mut self.host)?);
            }
            (folder, at) = (found.ok_or(Errno::ENOENT)?, at + len + slashes(rest));
        }
    }

    fn step(&mut self, start: NodeId, folder: NodeId, name: &[u8]) -> Result<Option<NodeId>> {
        let node = &self.tree[folder];
        node.folder().ok_or(Errno::ENOTDIR)?;
        node.permit(X_OK)?;
        match name {
            b"" | b"." => Ok(Some(folder)),
            b".." if H::IS_CONFINED && folder == start => Err(Errno::ENOTCAPABLE.into()),
            _ if node.links == 0 => Err(Errno::ENOENT.into()),
            b".." => Ok(Some(node.parent)),
            _ if name.len() > MAX_NAME => Err(Errno::ENAMETOOLONG.into()),
            _ => Ok(self.child(folder, name)?),
        }
    }

    /// The node at a path. `follows` says whether a symbolic link at its end is followed.
    pub fn lookup(&mut self, start: NodeId, path: &[u8], follows: bool) -> Result<NodeId> {
        let follow = if follows { Follow::Always } else { Follow::BeforeSlash };
        let place = self.resolve(start, path, follow, Missing::Fail)?;
        let id = place.found.ok_or(Errno::ENOENT)?;
        if place.ends_in_slash && !self.tree[id].is_folder() {
            return Err(Errno::ENOTDIR.into());
        }
        Ok(id)
    }

    /// The absolute path of a node, or `ENOENT` if that has been removed. Of several hard links, it is the
    /// oldest. The path of the [working folder](Self::working_folder) is the answer to `getcwd`.
    pub fn path_of(&mut self, node: NodeId) -> Result<Vec<u8>> {
        self.build_tree()?;
        if node == NodeId::ROOT {
            return Ok(b"/".to_vec());
        }
        let mut path = Vec::new();
        for (_, name) in self.tree.ancestors(node) {
            path.extend(name.iter().rev().chain(b"/"));
        }
        path.reverse();
        if path.is_empty() { Err(Errno::ENOENT.into()) } else { Ok(path) }
    }

    /// The working folder.
    pub fn working_folder(&self) -> NodeId {
        self.working_folder
    }

    /// `fchdir`.
    pub fn set_working_folder(&mut self, node: NodeId) -> Result {
        self.build_tree()?;
        self.tree[node].folder().ok_or(Errno::ENOTDIR)?;
        self.tree[node].permit(X_OK)?;
        self.hold(node);
        let old = core::mem::replace(&mut self.working_folder, node);
        self.release(old);
        Ok(())
    }
}
