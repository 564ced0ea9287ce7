//! Files, folders and the other things that a name can lead to.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use crate::buffer::Buffer;
use crate::clock::YEAR_2000;
use crate::error::Errno;
use crate::flags::{S_IFCHR, S_IFDIR, S_IFIFO, W_OK};
use crate::layers::Layers;

/// What a node takes beyond its contents.
const FILE_COST: usize = 128;
const FOLDER_COST: usize = 768;

pub type Name = Arc<[u8]>;

/// A node of the tree. It is valid while the node has a name, is open or is [held](crate::Vfs::hold).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub(crate) u32);

/// A file in `/dev`. Using one needs no tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its file")]
pub enum Device {
    Stdin,
    Stdout,
    Stderr,
    Null,
    Zero,
    Full,
    Random,
    Urandom,
}

impl NodeId {
    /// `/`.
    pub const ROOT: Self = Self(8);
    /// `/app`.
    pub const APP: Self = Self(9);
    /// `/in`.
    pub const IN: Self = Self(10);
    /// `/out`.
    pub const OUT: Self = Self(11);
    /// `/tmp`.
    pub const TMP: Self = Self(12);
    /// `/dev`.
    pub const DEV: Self = Self(13);

    /// The device that it is.
    #[inline]
    pub fn device(self) -> Option<Device> {
        Device::ALL.get(self.0 as usize).copied()
    }

    /// Whether it is a device or one of the folders above, which are never moved or removed.
    #[inline]
    pub(crate) fn is_permanent(self) -> bool {
        self.0 <= Self::DEV.0
    }
}

impl Device {
    pub(crate) const ALL: [Self; 8] = {
        use Device::*;
        [Stdin, Stdout, Stderr, Null, Zero, Full, Random, Urandom]
    };

    /// Its node.
    pub const fn node(self) -> NodeId {
        NodeId(self as u32)
    }

    /// The standard streams behave as pipes, so that a look at them touches no input.
    #[inline]
    pub fn is_pipe(self) -> bool {
        matches!(self, Self::Stdin | Self::Stdout | Self::Stderr)
    }

    #[inline]
    pub(crate) fn mode(self) -> u32 {
        0o666 | if self.is_pipe() { S_IFIFO } else { S_IFCHR }
    }
}

pub struct Node {
    pub body: Body,
    pub number: u64,
    pub mode: u32,
    /// How many names it has.
    pub links: u32,
    pub opens: u32,
    /// One of its names, until that is removed, and the folder that holds that name.
    pub name: Option<Name>,
    pub parent: NodeId,
    pub accessed: i64,
    pub modified: i64,
    pub changed: i64,
    pub is_read_only: bool,
    /// Whether its permissions are enforced, as they are once the call has chosen them.
    pub is_enforced: bool,
    /// Whether one of its times has come from the host.
    pub shows_now: bool,
    /// Whether it may get a name although it has none, as after `O_TMPFILE`.
    pub is_linkable: bool,
}

pub enum Body {
    File(Buffer),
    Input {
        set: usize,
        index: usize,
    },
    /// The index of this input, until it is first needed.
    Index(usize),
    Archived {
        archive: usize,
        offset: usize,
        len: usize,
    },
    Binary,
    Folder(Box<Folder>),
    Link(Name),
    Device,
    Special(u32),
    /// An unused slot, and the next one.
    Free(Option<NodeId>),
}

#[derive(Default)]
pub struct Folder {
    /// Each with its key in `entries`, or with [`ARCHIVED`](crate::tree::ARCHIVED).
    pub names: BTreeMap<Name, (u64, NodeId)>,
    /// All but those of the layers, in the order of their arrival.
    pub entries: BTreeMap<u64, (Name, NodeId)>,
    /// How many of `entries` are folders.
    pub subfolders: u32,
    /// The input that it stands for, until it is first looked into.
    pub input: Option<usize>,
    pub layers: Layers,
    /// It holds read-only files, or comes from an archive, so it stays where it is.
    pub is_fixed: bool,
}

impl Body {
    pub fn folder(folder: Folder) -> Self {
        Self::Folder(Box::new(folder))
    }

    pub fn cost(&self) -> usize {
        match self {
            Self::File(buffer) => FILE_COST + buffer.bytes.capacity(),
            Self::Folder(_) => FOLDER_COST,
            Self::Link(target) => FILE_COST + target.len(),
            _ => FILE_COST,
        }
    }
}

impl Node {
    /// The tree gives it a number, unless it has one by then.
    pub fn new(body: Body, mode: u32) -> Self {
        let time = YEAR_2000.cast_signed();
        Self {
            body,
            number: 0,
            mode,
            links: 0,
            opens: 0,
            name: None,
            parent: NodeId::ROOT,
            accessed: time,
            modified: time,
            changed: time,
            is_read_only: false,
            is_enforced: false,
            shows_now: false,
            is_linkable: false,
        }
    }

    pub fn read_only(body: Body, mode: u32) -> Self {
        Self { is_read_only: true, ..Self::new(body, mode) }
    }

    pub fn with_time(self, time: i64) -> Self {
        Self { accessed: time, modified: time, changed: time, ..self }
    }

    pub fn folder(&self) -> Option<&Folder> {
        if let Body::Folder(folder) = &self.body { Some(folder) } else { None }
    }

    pub fn folder_mut(&mut self) -> Option<&mut Folder> {
        if let Body::Folder(folder) = &mut self.body { Some(folder) } else { None }
    }

    pub fn is_folder(&self) -> bool {
        self.folder().is_some()
    }

    /// Whether the one user has these `rights`, which are those of `access`.
    pub fn permit(&self, rights: u32) -> Result<(), Errno> {
        if rights & W_OK != 0 && self.is_read_only && !matches!(self.body, Body::Special(_)) {
            Err(Errno::EROFS)
        } else if self.is_enforced && rights & !(self.mode >> 6) != 0 {
            Err(Errno::EACCES)
        } else {
            Ok(())
        }
    }

    pub fn mark_changed(&mut self, now: i64) {
        (self.changed, self.shows_now) = (now, true);
    }

    pub fn mark_modified(&mut self, now: i64) {
        self.modified = now;
        self.mark_changed(now);
    }
}

pub(crate) fn empty_folder(permissions: u32) -> Node {
    Node::new(Body::folder(Folder::default()), S_IFDIR | permissions)
}
