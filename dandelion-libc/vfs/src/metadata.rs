//! What a node has beside its contents: its status, permissions and times.

use crate::Vfs;
use crate::clock::YEAR_2000;
use crate::error::{End, Errno, Result};
use crate::flags::{PERMISSIONS, S_IFMT, X_OK};
use crate::host::Host;
use crate::node::{Body, Device, Node, NodeId};

/// The status of a node. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// Its inode number, which never changes and which no other node gets.
    pub number: u64,
    /// Its kind and permissions.
    pub mode: u32,
    /// Its hard links. A folder that has archived entries gives 1 for "not counted", as on overlayfs.
    pub links: u32,
    /// Its size in bytes.
    pub size: u64,
    /// `st_rdev`: the number that Linux gives this device, or 0.
    pub device: u32,
    /// `st_atime`. Reading does not change it, as under `noatime`.
    pub accessed: i64,
    /// `st_mtime`.
    pub modified: i64,
    /// `st_ctime`.
    pub changed: i64,
    /// Whether a time has come from [`Host::now`]. If that tells the clock, then so does this status.
    pub shows_now: bool,
}

/// What becomes of one of a node's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetTime {
    /// `UTIME_OMIT`.
    Keep,
    /// `UTIME_NOW`.
    Now,
    /// Nanoseconds since 1970.
    To(i64),
}

impl Device {
    #[inline]
    fn stat(self) -> Stat {
        let device = match self {
            Self::Stdin | Self::Stdout | Self::Stderr => 0,
            Self::Null => 0x103,
            Self::Zero => 0x105,
            Self::Full => 0x107,
            Self::Random => 0x108,
            Self::Urandom => 0x109,
        };
        let time = YEAR_2000.cast_signed();
        Stat {
            number: self as u64 + 1,
            mode: self.mode(),
            links: 1,
            size: 0,
            device,
            accessed: time,
            modified: time,
            changed: time,
            shows_now: false,
        }
    }
}

impl<H: Host> Vfs<H> {
    /// `fstat`.
    pub fn stat(&mut self, node: NodeId) -> Result<Stat, End> {
        if let Some(device) = node.device() {
            return Ok(device.stat());
        }
        let size = self.size(node)? as u64;
        let Node { number, mode, links, accessed, modified, changed, shows_now, .. } =
            self.tree[node];
        let links = match self.tree[node].folder() {
            Some(folder) if links > 0 && folder.layers.is_empty() => 2 + folder.subfolders,
            _ => links,
        };
        Ok(Stat { number, mode, links, size, device: 0, accessed, modified, changed, shows_now })
    }

    /// The kind and permissions of a node. Unlike [`Self::stat`], this never needs the inputs.
    pub fn mode(&mut self, node: NodeId) -> Result<u32, End> {
        if let Some(device) = node.device() {
            return Ok(device.mode());
        }
        self.build_tree().map(|()| self.tree[node].mode)
    }

    pub(crate) fn size(&mut self, id: NodeId) -> Result<usize, End> {
        self.build_tree()?;
        self.fill_index(id)?;
        Ok(match self.tree[id].body {
            Body::File(ref buffer) => buffer.bytes.len(),
            Body::Input { set, index } => self.host.item(set, index).data.len(),
            Body::Archived { len, .. } => len,
            Body::Binary => self.host.binary_len(),
            Body::Link(ref target) => target.len(),
            _ => 0,
        })
    }

    /// The tag of a special node. The host opens it as any other, and then reads and writes it itself.
    pub fn special(&self, node: NodeId) -> Option<u32> {
        if node.is_permanent() {
            return None;
        }
        if let Body::Special(tag) = self.tree[node].body { Some(tag) } else { None }
    }

    /// The target of a symbolic link.
    pub fn read_link(&mut self, node: NodeId) -> Result<&[u8]> {
        self.build_tree()?;
        if let Body::Link(to) = &self.tree[node].body { Ok(to) } else { Err(Errno::EINVAL.into()) }
    }

    /// `access`, with any of `R_OK`, `W_OK` and `X_OK`.
    pub fn access(&mut self, node: NodeId, rights: u32) -> Result {
        self.build_tree()?;
        let node = &self.tree[node];
        node.permit(rights)?;
        if rights & X_OK != 0 && !node.is_folder() && node.mode & 0o111 == 0 {
            return Err(Errno::EACCES.into());
        }
        Ok(())
    }

    /// `umask`: returns the old one.
    pub fn set_umask(&mut self, mask: u32) -> u32 {
        core::mem::replace(&mut self.umask, mask & 0o777)
    }

    /// `fchmod`.
    pub fn set_permissions(&mut self, node: NodeId, permissions: u32) -> Result {
        self.change(node, |node, _| {
            (node.mode, node.is_enforced) = (node.mode & S_IFMT | permissions & PERMISSIONS, true);
        })
    }

    /// `futimens`.
    pub fn set_times(&mut self, node: NodeId, accessed: SetTime, modified: SetTime) -> Result {
        if (accessed, modified) == (SetTime::Keep, SetTime::Keep) {
            return Ok(());
        }
        self.change(node, |node, now| {
            for (time, how) in [(&mut node.accessed, accessed), (&mut node.modified, modified)] {
                match how {
                    SetTime::Keep => {}
                    SetTime::Now => *time = now,
                    SetTime::To(given) => *time = given,
                }
            }
        })
    }

    /// A device accepts any change, and stays as it is.
    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Node, i64)) -> Result {
        if id.device().is_some() {
            return Ok(());
        }
        self.build_tree()?;
        let node = &mut self.tree[id];
        if node.is_read_only {
            return Err(Errno::EROFS.into());
        }
        let now = self.host.now();
        change(node, now);
        node.mark_changed(now);
        Ok(())
    }
}
