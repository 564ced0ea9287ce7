//! Open files. The three standard streams behave as pipes.

use super::clock::YEAR_2000;
use super::guest::{Guest, offset};
use super::numbers::{APPEND, file_type, right};
use super::tree::{APP, Body, DEV, Device, IN, Id, OUT, TMP};
use super::{Answer, End, Errno, System};

const MAX_DESCRIPTORS: usize = 1024;
const MAX_BUFFERS: u32 = 1024;

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub target: Target,
    pub rights: u64,
    /// The most that what is opened through it can have.
    pub inherited: u64,
    flags: u16,
    /// In a folder, the newest entry when the listing began.
    position: u64,
    /// The path that a C library knows it by, if it is a preopen.
    path: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Target {
    Device(Device),
    Node(Id),
}

/// A C library sends a path to the folder with the longest prefix, and a relative one to `/`. So that
/// is the working folder.
const FIRST: [Descriptor; 9] = [
    Descriptor::stream(Device::Stdin, right::TO_CHANGE),
    Descriptor::stream(Device::Stdout, right::READ),
    Descriptor::stream(Device::Stderr, right::READ),
    Descriptor::top(APP, "/"),
    Descriptor::top(APP, "/app"),
    Descriptor::top(IN, "/in"),
    Descriptor::top(OUT, "/out"),
    Descriptor::top(TMP, "/tmp"),
    Descriptor::top(DEV, "/dev"),
];

impl Descriptor {
    pub const fn new(target: Target, rights: u64, inherited: u64, flags: u16) -> Self {
        Self { target, rights, inherited, flags, position: 0, path: None }
    }

    const fn stream(device: Device, denied: u64) -> Self {
        Self::new(Target::Device(device), right::OF_FILES & !denied, right::NONE, 0)
    }

    const fn top(id: Id, path: &'static str) -> Self {
        Self { path: Some(path), ..Self::new(Target::Node(id), right::OF_FOLDERS, right::ALL, 0) }
    }

    fn seekable(self) -> Result<Self, Errno> {
        match self.target {
            Target::Device(device) if device.is_pipe() => Err(Errno::Pipe),
            _ => Ok(self),
        }
    }
}

impl System {
    /// A descriptor that has these `rights`. Its node may not exist yet.
    pub(super) fn peek(&self, number: u32, rights: u64) -> Result<Descriptor, Errno> {
        let found = match &self.descriptors[..] {
            [] => FIRST.get(number as usize).copied(),
            table => table.get(number as usize).copied().flatten(),
        };
        let found = found.ok_or(Errno::BadDescriptor)?;
        match rights & !found.rights {
            0 => Ok(found),
            lacking if lacking & (right::READ | right::WRITE) != 0 => Err(Errno::BadDescriptor),
            _ => Err(Errno::NotCapable),
        }
    }

    pub(super) fn descriptor(&mut self, number: u32, rights: u64) -> Answer<Descriptor> {
        let found = self.peek(number, rights)?;
        if let Target::Node(_) = found.target {
            self.set_up()?;
        }
        Ok(found)
    }

    fn set_up(&mut self) -> Result<(), End> {
        if self.descriptors.is_empty() {
            self.initialise_tree()?;
            self.descriptors.extend(FIRST.map(Some));
            FIRST.iter().for_each(|descriptor| self.hold(descriptor));
        }
        Ok(())
    }

    fn hold(&mut self, descriptor: &Descriptor) {
        if let Target::Node(id) = descriptor.target {
            self.tree[id].opens += 1;
        }
    }

    fn slot(&mut self, number: u32) -> Answer<&mut Option<Descriptor>> {
        self.set_up()?;
        let slot = self.descriptors.get_mut(number as usize).filter(|slot| slot.is_some());
        Ok(slot.ok_or(Errno::BadDescriptor)?)
    }

    fn change(&mut self, number: u32, change: impl FnOnce(&mut Descriptor)) -> Answer {
        self.slot(number)?.as_mut().map(change);
        Ok(())
    }

    pub(super) fn free_number(&self) -> Result<usize, Errno> {
        let free = self.descriptors.iter().position(Option::is_none);
        let number = free.unwrap_or(self.descriptors.len());
        if number < MAX_DESCRIPTORS { Ok(number) } else { Err(Errno::TooManyOpen) }
    }

    pub(super) fn install(&mut self, number: usize, descriptor: Descriptor) {
        self.hold(&descriptor);
        self.descriptors.resize(self.descriptors.len().max(number + 1), None);
        self.descriptors[number] = Some(descriptor);
    }

    pub(super) fn fd_close(&mut self, _: &mut Guest, number: u32) -> Answer {
        if let Some(Descriptor { target: Target::Node(id), .. }) = self.slot(number)?.take() {
            self.tree.close(id, &mut self.meter);
        }
        Ok(())
    }

    pub(super) fn fd_renumber(&mut self, guest: &mut Guest, from: u32, to: u32) -> Answer {
        self.slot(from)?;
        if from != to {
            self.fd_close(guest, to)?;
            self.descriptors.swap(from as usize, to as usize);
        }
        Ok(())
    }

    fn path_of(&self, number: u32) -> Result<&'static str, Errno> {
        self.peek(number, right::NONE)?.path.ok_or(Errno::BadDescriptor)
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
        let Descriptor { target, flags, rights, inherited, .. } =
            self.descriptor(number, right::NONE)?;
        let kind = match target {
            Target::Device(device) => device.file_type(),
            Target::Node(id) => self.tree[id].body.file_type(),
        };
        guest.put_words(to, [u64::from(kind) | u64::from(flags) << 16, rights, inherited])
    }

    pub(super) fn fd_fdstat_set_flags(&mut self, _: &mut Guest, number: u32, flags: u32) -> Answer {
        self.peek(number, right::SET_FLAGS)?;
        let flags = flags.try_into().map_err(|_| Errno::Invalid)?;
        self.change(number, |descriptor| descriptor.flags = flags)
    }

    pub(super) fn fd_fdstat_set_rights(
        &mut self,
        _: &mut Guest,
        number: u32,
        rights: u64,
        inherited: u64,
    ) -> Answer {
        let old = self.peek(number, right::NONE)?;
        if rights & !old.rights != 0 || inherited & !old.inherited != 0 {
            return Err(Errno::NotCapable.into());
        }
        self.change(number, |it| (it.rights, it.inherited) = (rights, inherited))
    }

    pub(super) fn fd_filestat_get(&mut self, guest: &mut Guest, number: u32, to: u32) -> Answer {
        match self.descriptor(number, right::STATUS)?.target {
            Target::Device(device) => guest.put_words(
                to,
                [
                    0,
                    device as u64,
                    device.file_type().into(),
                    1,
                    0,
                    YEAR_2000,
                    YEAR_2000,
                    YEAR_2000,
                ],
            ),
            Target::Node(id) => self.describe(guest, id, to),
        }
    }

    pub(super) fn describe(&mut self, guest: &mut Guest, id: Id, to: u32) -> Answer {
        let (size, node) = (self.size(id)? as u64, &self.tree[id]);
        let (kind, [accessed, changed]) = (node.body.file_type().into(), node.times);
        guest.put_words(
            to,
            [1, node.number, kind, node.links.into(), size, accessed, changed, YEAR_2000],
        )
    }

    pub(super) fn fd_filestat_set_times(
        &mut self,
        _: &mut Guest,
        number: u32,
        accessed: u64,
        changed: u64,
        flags: u32,
    ) -> Answer {
        match self.descriptor(number, right::SET_TIMES)?.target {
            Target::Device(_) => Ok(()),
            Target::Node(id) => self.set_times(id, [accessed, changed], flags),
        }
    }

    /// Each time has two flags: to set it as given, and to set it to now.
    pub(super) fn set_times(&mut self, id: Id, given: [u64; 2], flags: u32) -> Answer {
        let node = &mut self.tree[id];
        let pick = |index: usize| match flags >> (2 * index) & 3 {
            _ if node.is_read_only => Err(Errno::ReadOnly),
            0 => Ok(node.times[index]),
            1 => Ok(given[index]),
            2 => Ok(YEAR_2000),
            _ => Err(Errno::Invalid),
        };
        node.times = [pick(0)?, pick(1)?];
        Ok(())
    }

    /// Resizes a file. `size` maps its old size to the new one.
    pub(super) fn resize(
        &mut self,
        number: u32,
        right: u64,
        size: impl Fn(usize) -> usize,
    ) -> Answer {
        // As POSIX has it for a file that is open only for reading.
        if right == right::SET_SIZE && self.peek(number, right).err() == Some(Errno::NotCapable) {
            return Err(Errno::Invalid.into());
        }
        let Target::Node(id) = self.descriptor(number, right)?.target else {
            return Err(Errno::Invalid.into());
        };
        let Body::File(buffer) = &mut self.tree[id].body else { return Err(Errno::Invalid.into()) };
        Ok(buffer.resize(size(buffer.bytes.len()), &mut self.meter)?)
    }

    pub(super) fn fd_seek(
        &mut self,
        guest: &mut Guest,
        number: u32,
        distance: i64,
        whence: u32,
        to: u32,
    ) -> Answer {
        let right = if (distance, whence) == (0, 1) { right::TELL } else { right::SEEK };
        let descriptor = self.descriptor(number, right)?.seekable()?;
        let base = match (whence, descriptor.target) {
            (0, _) | (2, Target::Device(_)) => 0,
            (1, _) => descriptor.position,
            (2, Target::Node(id)) => self.size(id)? as u64,
            _ => return Err(Errno::Invalid.into()),
        };
        let position = base.checked_add_signed(distance).filter(|it| it.cast_signed() >= 0);
        let position = position.ok_or(Errno::Invalid)?;
        self.change(number, |descriptor| descriptor.position = position)?;
        guest.put_words(to, [position])
    }

    /// Every kind of read and write: `right` says which, and `at` is for those with a position.
    pub(super) fn transfer(
        &mut self,
        guest: &mut Guest,
        (number, right, at): (u32, u64, Option<u64>),
        [list, count, moved]: [u32; 3],
    ) -> Answer {
        let descriptor = self.descriptor(number, right)?;
        if count > MAX_BUFFERS {
            return Err(Errno::Invalid.into());
        }
        let start = match (at, descriptor.target) {
            // Even with a position, as on Linux.
            (_, Target::Node(id)) if right == right::WRITE && descriptor.flags & APPEND != 0 => {
                self.size(id)?
            }
            (Some(at), _) => descriptor.seekable().map(|_| offset(at))?,
            (None, _) => offset(descriptor.position),
        };
        // Buffers may overlap, and so add up to far more than there is memory.
        let (most, mut done) = (guest.0.len().min(i32::MAX as usize), 0);
        for index in 0..count as usize {
            let (address, len) = guest.buffer(list, index)?;
            if len == 0 {
                continue;
            }
            let buffer = &mut guest.get_mut(address, len)?[..len.min(most - done)];
            let at = start.saturating_add(done);
            let part = match right {
                right::READ => self.read(descriptor.target, at, buffer)?,
                _ => match self.write(descriptor.target, at, buffer) {
                    Err(_) if done > 0 => 0,
                    result => result.map(|()| buffer.len())?,
                },
            };
            done += part;
            if part < len {
                break;
            }
        }
        if let (None, Target::Node(_), 1..) = (at, descriptor.target, done) {
            self.change(number, |descriptor| descriptor.position = (start + done) as u64)?;
        }
        guest.put_size(moved, done)
    }

    fn read(&mut self, target: Target, at: usize, buffer: &mut [u8]) -> Result<usize, End> {
        let id = match target {
            Target::Node(id) => id,
            Target::Device(device) => {
                match device {
                    Device::Stdin => return self.read_stdin(buffer),
                    Device::Zero => buffer.fill(0),
                    Device::Random => self.fill_randomly(buffer),
                    Device::Null | Device::Stdout | Device::Stderr => return Ok(0),
                }
                return Ok(buffer.len());
            }
        };
        let size = self.size(id)?;
        let range = at.min(size)..at.saturating_add(buffer.len()).min(size);
        let buffer = &mut buffer[..range.len()];
        match &self.tree[id].body {
            Body::File(file) => buffer.copy_from_slice(&file.bytes[range]),
            Body::Fixed(bytes) => buffer.copy_from_slice(&bytes[range]),
            Body::AppEntry { start, .. } => {
                let start = start.saturating_add(range.start as u64);
                self.module.app_files.read(start, buffer).map_err(End::Unreadable)?;
            }
            _ => return Ok(0),
        }
        Ok(buffer.len())
    }

    fn write(&mut self, target: Target, at: usize, data: &[u8]) -> Result<(), Errno> {
        match target {
            Target::Device(Device::Stdout) => self.write_stdout(data)?,
            Target::Device(Device::Stderr) => self.output.log(data),
            Target::Device(_) => {}
            Target::Node(id) => match &mut self.tree[id].body {
                Body::File(buffer) => buffer.write(at, data, &mut self.meter)?,
                _ => return Err(Errno::BadDescriptor),
            },
        }
        Ok(())
    }

    /// Cookies 0 and 1 are before the dots, and any other is 2 more than an entry's order.
    pub(super) fn fd_readdir(
        &mut self,
        guest: &mut Guest,
        number: u32,
        to: u32,
        room: u32,
        cookie: u64,
        used: u32,
    ) -> Answer {
        let (id, mut descriptor) = self.folder(number, right::LIST)?;
        self.fill_folder(id)?;
        // What arrives later is left out, or a loop that renames or copies each entry would never end.
        if cookie == 0 || descriptor.position == 0 {
            descriptor.position = self.tree.serial();
            self.change(number, |it| *it = descriptor)?;
        }
        let folder = self.tree.folder(id).ok_or(Errno::NotFolder)?;
        let dots = [(1, &b"."[..], id), (2, b"..", folder.parent.unwrap_or(id))];
        let entries = (folder.entries.range(cookie.saturating_sub(1)..))
            .take_while(|&(&order, _)| order <= descriptor.position)
            .map(|(order, (name, id))| (order + 2, &name[..], *id));
        let (buffer, mut done) = (guest.get_mut(to, room as usize)?, 0);
        for (next, name, id) in dots.into_iter().skip(offset(cookie)).chain(entries) {
            let node = &self.tree[id];
            let last = name.len() as u64 | u64::from(node.body.file_type()) << 32;
            for part in [[next, node.number, last].map(u64::to_le_bytes).as_flattened(), name] {
                let len = part.len().min(buffer.len() - done);
                buffer[done..][..len].copy_from_slice(&part[..len]);
                done += len;
            }
            if done == buffer.len() {
                break;
            }
        }
        guest.put_size(used, done)
    }

    /// The folder that a descriptor with these `rights` is open on.
    pub(super) fn folder(&mut self, number: u32, rights: u64) -> Answer<(Id, Descriptor)> {
        match self.descriptor(number, right::NONE)?.target {
            Target::Node(id) if self.tree[id].body.file_type() == file_type::FOLDER => {
                Ok((id, self.peek(number, rights)?))
            }
            _ => Err(Errno::NotFolder.into()),
        }
    }
}
