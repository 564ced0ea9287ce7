//! Files and folders. There is no root: the five folders at the top are WASI preopens.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use dandelion_data::Bytes;
use slab::Slab;

use super::app_files::AppEntry;
use super::clock::YEAR_2000;
use super::meter::{Buffer, Meter};
use super::numbers::file_type;
use super::{End, Errno, System};

pub type Id = usize;
pub type Name = Arc<[u8]>;

pub const APP: Id = 0;
pub const IN: Id = 1;
pub const OUT: Id = 2;
pub const TMP: Id = 3;
pub const DEV: Id = 4;

/// What a node takes beyond its contents, and an entry in a folder beyond its name.
pub const FILE_COST: usize = 128;
const FOLDER_COST: usize = 768;
const ENTRY_COST: usize = 128;

#[derive(Default)]
pub struct Tree {
    nodes: Slab<Node>,
    /// Counts nodes and entries alike.
    serial: u64,
}

pub struct Node {
    pub body: Body,
    pub number: u64,
    pub links: u32,
    pub opens: u32,
    pub is_read_only: bool,
    /// Of access and of change. Only the module itself moves them.
    pub times: [u64; 2],
}

pub enum Body {
    File(Buffer),
    /// An input where it lies, or an index.
    Fixed(Bytes),
    /// The index of this input, until it is first read.
    Index(usize),
    AppEntry {
        start: u64,
        len: usize,
    },
    Folder(Box<Folder>),
    Link(Name),
    Device(Device),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Null,
    Zero,
    Random,
    Stdin,
    Stdout,
    Stderr,
}

#[derive(Default)]
pub struct Folder {
    pub parent: Option<Id>,
    names: BTreeMap<Name, (u64, Id)>,
    /// In the order of their arrival.
    pub entries: BTreeMap<u64, (Name, Id)>,
    /// The input that it stands for, until it is first read.
    pub input: Option<usize>,
    /// Its counterpart among the function's own files, whose entries are added as they are asked for.
    pub app_files: Option<usize>,
    is_listed: bool,
}

impl Body {
    pub fn folder(input: Option<usize>, app_files: Option<usize>) -> Self {
        Self::Folder(Box::new(Folder { input, app_files, ..Folder::default() }))
    }

    pub fn file_type(&self) -> u8 {
        match self {
            Self::File(_) | Self::Fixed(_) | Self::Index(_) | Self::AppEntry { .. } => {
                file_type::FILE
            }
            Self::Folder(_) => file_type::FOLDER,
            Self::Link(_) => file_type::LINK,
            Self::Device(device) => device.file_type(),
        }
    }

    fn cost(&self) -> usize {
        match self {
            Self::File(buffer) => FILE_COST + buffer.bytes.capacity(),
            Self::Folder(_) => FOLDER_COST,
            Self::Link(target) => FILE_COST + target.len(),
            _ => FILE_COST,
        }
    }
}

impl Device {
    pub fn is_pipe(self) -> bool {
        matches!(self, Self::Stdin | Self::Stdout | Self::Stderr)
    }

    pub fn file_type(self) -> u8 {
        if self.is_pipe() { file_type::UNKNOWN } else { file_type::DEVICE }
    }
}

impl Index<Id> for Tree {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<Id> for Tree {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id]
    }
}

impl Tree {
    pub fn is_initialised(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn folder(&self, id: Id) -> Option<&Folder> {
        if let Body::Folder(folder) = &self[id].body { Some(folder) } else { None }
    }

    pub fn folder_mut(&mut self, id: Id) -> Option<&mut Folder> {
        if let Body::Folder(folder) = &mut self[id].body { Some(folder) } else { None }
    }

    /// Among the entries that have been added so far.
    pub fn get(&self, folder: Id, name: &[u8]) -> Option<Id> {
        Some(self.folder(folder)?.names.get(name)?.1)
    }

    /// Whether `id` is `top`, or a folder somewhere under it.
    pub fn is_within(&self, id: Id, top: Id) -> bool {
        std::iter::successors(Some(id), |&id| self.folder(id)?.parent).any(|id| id == top)
    }

    fn insert(&mut self, body: Body, is_read_only: bool) -> Id {
        self.serial += 1;
        let (number, times) = (self.serial, [YEAR_2000; 2]);
        self.nodes.insert(Node { body, number, links: 0, opens: 0, is_read_only, times })
    }

    pub fn add(
        &mut self,
        folder: Id,
        name: &[u8],
        body: Body,
        is_read_only: bool,
        meter: &mut Meter,
    ) -> Result<Id, Errno> {
        meter.take(body.cost())?;
        let id = self.insert(body, is_read_only);
        self.link(folder, name, id, meter).inspect_err(|_| self.forget_if_unused(id, meter))?;
        Ok(id)
    }

    /// Makes `name` lead to `id`, in place of what it led to.
    pub fn link(&mut self, to: Id, name: &[u8], id: Id, meter: &mut Meter) -> Result<(), Errno> {
        meter.take(ENTRY_COST + name.len())?;
        self.unlink(to, name, meter);
        self.serial += 1;
        let (order, name) = (self.serial, Name::from(name));
        let folder = self.folder_mut(to).ok_or(Errno::NotFolder)?;
        folder.names.insert(name.clone(), (order, id));
        folder.entries.insert(order, (name, id));
        self[id].links += 1;
        self.folder_mut(id).into_iter().for_each(|folder| folder.parent = Some(to));
        Ok(())
    }

    /// A folder must be empty by the time that its last name goes.
    pub fn unlink(&mut self, from: Id, name: &[u8], meter: &mut Meter) {
        let Some(folder) = self.folder_mut(from) else { return };
        let Some((order, id)) = folder.names.remove(name) else { return };
        folder.entries.remove(&order);
        meter.give_back(ENTRY_COST + name.len());
        self[id].links -= 1;
        if self[id].links == 0 {
            self.folder_mut(id).into_iter().for_each(|folder| folder.parent = None);
        }
        self.forget_if_unused(id, meter);
    }

    pub fn close(&mut self, id: Id, meter: &mut Meter) {
        self[id].opens -= 1;
        self.forget_if_unused(id, meter);
    }

    fn forget_if_unused(&mut self, id: Id, meter: &mut Meter) {
        if self[id].links == 0 && self[id].opens == 0 {
            meter.give_back(self.nodes.remove(id).body.cost());
        }
    }
}

impl System {
    pub(super) fn initialise_tree(&mut self) -> Result<(), End> {
        for top in [APP, IN, OUT, TMP, DEV] {
            let body = Body::folder(None, (top == APP).then_some(0));
            self.tree.insert(body, matches!(top, IN | DEV));
            self.tree[top].links = 1;
        }
        let module = self.module.clone();
        for (set, name) in module.interface.inputs.iter().enumerate() {
            self.provide(IN, name.as_bytes(), Body::folder(Some(set), None), true)?;
            self.provide(IN, format!("{name}.index").as_bytes(), Body::Index(set), true)?;
        }
        for name in &module.interface.outputs {
            self.provide(OUT, name.as_bytes(), Body::folder(None, None), false)?;
        }
        for (name, device) in [
            ("null", Device::Null),
            ("zero", Device::Zero),
            ("random", Device::Random),
            ("urandom", Device::Random),
            ("stdin", Device::Stdin),
            ("stdout", Device::Stdout),
            ("stderr", Device::Stderr),
        ] {
            self.provide(DEV, name.as_bytes(), Body::Device(device), false)?;
        }
        Ok(())
    }

    /// Adds a file that must exist, so a lack of memory ends the call.
    pub(super) fn provide(
        &mut self,
        folder: Id,
        name: &[u8],
        body: Body,
        is_read_only: bool,
    ) -> Result<Id, End> {
        let added = self.tree.add(folder, name, body, is_read_only, &mut self.meter);
        added.map_err(|_| End::OutOfMemory)
    }

    pub(super) fn child(&mut self, folder: Id, name: &[u8]) -> Result<Option<Id>, End> {
        self.fill_input(folder)?;
        if let Some(id) = self.tree.get(folder, name) {
            return Ok(Some(id));
        }
        let app_files = self.tree.folder(folder).and_then(|folder| folder.app_files);
        match app_files.and_then(|app_files| self.module.app_files.folders[app_files].get(name)) {
            Some(&AppEntry::File { start, len }) => {
                self.provide(folder, name, Body::AppEntry { start, len }, true).map(Some)
            }
            Some(&AppEntry::Folder(app_files)) => {
                self.provide(folder, name, Body::folder(None, Some(app_files)), false).map(Some)
            }
            None => Ok(None),
        }
    }

    /// To be called before a folder is listed.
    pub(super) fn fill_folder(&mut self, id: Id) -> Result<(), End> {
        self.fill_input(id)?;
        let Some(folder) = self.tree.folder_mut(id) else { return Ok(()) };
        if let (Some(app_files), false) =
            (folder.app_files, std::mem::replace(&mut folder.is_listed, true))
        {
            for name in self.module.clone().app_files.folders[app_files].keys() {
                self.child(id, name)?;
            }
        }
        Ok(())
    }

    pub(super) fn size(&mut self, id: Id) -> Result<usize, End> {
        self.fill_index(id)?;
        Ok(match &self.tree[id].body {
            Body::File(buffer) => buffer.bytes.len(),
            Body::Fixed(bytes) => bytes.len(),
            Body::AppEntry { len, .. } => *len,
            Body::Link(target) => target.len(),
            Body::Index(_) | Body::Folder(_) | Body::Device(_) => 0,
        })
    }
}
