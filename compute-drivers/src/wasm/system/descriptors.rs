//! Descriptors and their rights, which alone decide what a module may do with an open file.

use dandelion_vfs::flags::{O_APPEND, O_RDWR};
use dandelion_vfs::{Descriptors, Device, NodeId, OpenFile};

use super::guest::Guest;
use super::numbers::{APPEND, file_type, right};
use super::{Answer, Errno, System};

const MAX_DESCRIPTORS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub file: OpenFile,
    pub rights: u64,
    /// The most that what is opened through it can have.
    pub inherited: u64,
    flags: u16,
    /// The path that a C library knows it by, if it is a preopen.
    path: Option<&'static str>,
}

/// A C library sends a path to the folder with the longest prefix, and a relative one to `/`. So that
/// is the working folder.
const FIRST: [Descriptor; 9] = [
    Descriptor::stream(Device::Stdin, right::TO_CHANGE),
    Descriptor::stream(Device::Stdout, right::READ),
    Descriptor::stream(Device::Stderr, right::READ),
    Descriptor::preopen(NodeId::APP, "/"),
    Descriptor::preopen(NodeId::APP, "/app"),
    Descriptor::preopen(NodeId::IN, "/in"),
    Descriptor::preopen(NodeId::OUT, "/out"),
    Descriptor::preopen(NodeId::TMP, "/tmp"),
    Descriptor::preopen(NodeId::DEV, "/dev"),
];

impl Descriptor {
    pub const fn new(node: NodeId, rights: u64, inherited: u64, flags: u16) -> Self {
        let file = OpenFile::new(node, file_flags(flags));
        Self { file, rights, inherited, flags, path: None }
    }

    const fn stream(device: Device, denied: u64) -> Self {
        Self::new(device.node(), right::OF_FILES & !denied, right::NONE, 0)
    }

    const fn preopen(node: NodeId, path: &'static str) -> Self {
        Self { path: Some(path), ..Self::new(node, right::OF_FOLDERS, right::ALL, 0) }
    }
}

const fn file_flags(flags: u16) -> u32 {
    O_RDWR | if flags & APPEND == 0 { 0 } else { O_APPEND }
}

impl System {
    /// A descriptor that has these `rights`.
    pub(super) fn descriptor(&self, number: u32, rights: u64) -> Result<Descriptor, Errno> {
        let found = match &self.descriptors {
            None => FIRST.get(number as usize),
            Some(table) => table.get(number as usize).ok(),
        };
        let found = *found.ok_or(Errno::BadDescriptor)?;
        match rights & !found.rights {
            0 => Ok(found),
            lacking if lacking & (right::READ | right::WRITE) != 0 => Err(Errno::BadDescriptor),
            _ => Err(Errno::NotCapable),
        }
    }

    /// A descriptor of a folder that has these `rights`.
    pub(super) fn folder(&mut self, number: u32, rights: u64) -> Answer<Descriptor> {
        let node = self.descriptor(number, right::NONE)?.file.node;
        if file_type::of(self.vfs.mode(node)?) != file_type::FOLDER {
            return Err(Errno::NotFolder.into());
        }
        Ok(self.descriptor(number, rights)?)
    }

    pub(super) fn table(&mut self) -> Answer<&mut Descriptors<Descriptor>> {
        let table = match self.descriptors.take() {
            Some(table) => table,
            None => {
                FIRST.into_iter().try_fold(Descriptors::new(MAX_DESCRIPTORS), |mut all, it| {
                    all.insert(it, false).map(|_| all)
                })?
            }
        };
        Ok(self.descriptors.insert(table))
    }

    fn entry(&mut self, number: u32) -> Answer<&mut Descriptor> {
        Ok(self.table()?.get_mut(number as usize)?)
    }

    /// Keeps the position that a copy of a descriptor's file has moved to. A device has none.
    pub(super) fn keep_position(&mut self, number: u32, file: OpenFile) -> Answer {
        if file.node.device().is_none() {
            self.entry(number)?.file = file;
        }
        Ok(())
    }

    pub(super) fn fd_close(&mut self, _: &mut Guest, number: u32) -> Answer {
        let closed = self.table()?.remove(number as usize)?;
        self.vfs.close(closed.file);
        Ok(())
    }

    pub(super) fn fd_renumber(&mut self, _: &mut Guest, from: u32, to: u32) -> Answer {
        let table = self.table()?;
        table.get(to as usize)?;
        let moved = table.remove(from as usize)?;
        if let Some(closed) = table.insert_at(to as usize, moved, false)? {
            self.vfs.close(closed.file);
        }
        Ok(())
    }

    fn path_of(&self, number: u32) -> Result<&'static str, Errno> {
        self.descriptor(number, right::NONE)?.path.ok_or(Errno::BadDescriptor)
    }

    pub(super) fn fd_prestat_get(&mut self, guest: &mut Guest, number: u32, to: u32) -> Answer {
        guest.put_words(to, [(self.path_of(number)?.len() as u64) << 32])
    }

    pub(super) fn fd_prestat_dir_name(
        &mut self,
        guest: &mut Guest,
        number: u32,
        to: u32,
        room: u32,
    ) -> Answer {
        let path = Some(self.path_of(number)?).filter(|path| path.len() <= room as usize);
        guest.put(to, path.ok_or(Errno::NameTooLong)?.as_bytes())
    }

    pub(super) fn fd_fdstat_get(&mut self, guest: &mut Guest, number: u32, to: u32) -> Answer {
        let Descriptor { file, flags, rights, inherited, .. } =
            self.descriptor(number, right::NONE)?;
        let kind = file_type::of(self.vfs.mode(file.node)?);
        guest.put_words(to, [u64::from(kind) | u64::from(flags) << 16, rights, inherited])
    }

    pub(super) fn fd_fdstat_set_flags(&mut self, _: &mut Guest, number: u32, flags: u32) -> Answer {
        self.descriptor(number, right::SET_FLAGS)?;
        let flags = flags.try_into().map_err(|_| Errno::Invalid)?;
        let descriptor = self.entry(number)?;
        (descriptor.flags, descriptor.file.flags) = (flags, file_flags(flags));
        Ok(())
    }

    pub(super) fn fd_fdstat_set_rights(
        &mut self,
        _: &mut Guest,
        number: u32,
        rights: u64,
        inherited: u64,
    ) -> Answer {
        let descriptor = self.entry(number)?;
        if rights & !descriptor.rights != 0 || inherited & !descriptor.inherited != 0 {
            return Err(Errno::NotCapable.into());
        }
        (descriptor.rights, descriptor.inherited) = (rights, inherited);
        Ok(())
    }
}
