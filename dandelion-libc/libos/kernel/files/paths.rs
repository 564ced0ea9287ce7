//! The system calls that take a path.

use alloc::borrow::Cow;
use alloc::format;

use dandelion_vfs::flags::{O_CLOEXEC, O_PATH, O_RDWR, S_IFIFO, S_IFMT, S_IFREG};
use dandelion_vfs::{NodeId, Rename};

use super::{Object, fifos};
use crate::errno::{EINVAL, ENOENT, ENOTDIR, EPERM, ERANGE, ESPIPE, Result, require};
use crate::kernel::Kernel;
use crate::user;

pub const AT_FDCWD: usize = -100_isize as usize;
pub(super) const NO_FOLLOW: usize = 0x100;
const REMOVE_FOLDER: usize = 0x200;
const FOLLOW: usize = 0x400;
pub(super) const EMPTY_PATH: usize = 0x1000;

/// What a path or a descriptor stands for.
#[derive(Clone, Copy)]
pub(super) enum Found {
    Node(NodeId),
    /// A descriptor of something that is not in the tree, such as a pipe.
    Descriptor(usize),
}

/// The number at the start of `path`, and the rest from its next slash on.
fn split_number(path: &[u8]) -> Option<(usize, &[u8])> {
    let (digits, rest) =
        path.split_at(path.iter().position(|&byte| byte == b'/').unwrap_or(path.len()));
    Some((str::from_utf8(digits).ok()?.parse::<u32>().ok()? as usize, rest))
}

/// The descriptor that `path` leads through, and the rest of it.
fn through_descriptor(path: &[u8]) -> Option<(usize, &[u8])> {
    split_number(path.strip_prefix(b"/proc/self/fd/").or_else(|| path.strip_prefix(b"/dev/fd/"))?)
}

impl Kernel {
    /// The path at `address`, with `self` in place of the program's id in `/proc`.
    fn path<'a>(&mut self, address: usize) -> Result<Cow<'a, [u8]>> {
        let path = user::string(address)?;
        self.prepare_tree();
        let path: Cow<_> = match path.strip_prefix(b"/proc/").and_then(split_number) {
            Some((id, rest)) if self.world().is_own_process(id) => {
                // This name is the folder's own, where `self` is a link to it.
                [if rest.is_empty() { &b"/proc/self/."[..] } else { b"/proc/self" }, rest]
                    .concat()
                    .into()
            }
            _ => path.into(),
        };
        if path.starts_with(b"/proc/self/") || path.starts_with(b"/dev/fd") {
            self.refresh_procfs(&path);
        }
        Ok(path)
    }

    /// The folder where the path at `address` starts, and that path.
    fn at<'a>(&mut self, folder: usize, address: usize) -> Result<(NodeId, Cow<'a, [u8]>)> {
        let path = self.path(address)?;
        Ok((self.start_of(folder, &path)?, path))
    }

    fn start_of(&mut self, folder: usize, path: &[u8]) -> Result<NodeId> {
        if folder as i32 == AT_FDCWD as i32 || path.starts_with(b"/") {
            return Ok(self.vfs.working_folder());
        }
        self.open_file(folder)
            .map(|file| file.node)
            .map_err(|error| if error == ESPIPE { ENOTDIR } else { error })
    }

    pub(super) fn find_descriptor(&mut self, descriptor: usize) -> Result<Found> {
        match self.open_file(descriptor) {
            Err(ESPIPE) => {
                let object = &self.files.descriptions[self.files.id(descriptor)?].object;
                let fifo = self.files.fifo_of(object);
                Ok(fifo.map_or(Found::Descriptor(descriptor), |it| Found::Node(it.node)))
            }
            file => Ok(Found::Node(file?.node)),
        }
    }

    /// What a path leads to, under the `AT_` flags.
    pub(super) fn find(&mut self, folder: usize, address: usize, flags: usize) -> Result<Found> {
        if flags & EMPTY_PATH != 0 && (address == 0 || user::read::<u8>(address)? == 0) {
            let is_working = folder as i32 == AT_FDCWD as i32;
            return if is_working {
                Ok(Found::Node(self.vfs.working_folder()))
            } else {
                self.find_descriptor(folder)
            };
        }
        let (start, path) = self.at(folder, address)?;
        match through_descriptor(&path) {
            Some((descriptor, [])) if flags & NO_FOLLOW == 0 => {
                self.find_descriptor(descriptor).map_err(|_| ENOENT)
            }
            _ => Ok(Found::Node(self.vfs.lookup(start, &path, flags & NO_FOLLOW == 0)?)),
        }
    }

    pub(super) fn find_node(
        &mut self,
        folder: usize,
        address: usize,
        flags: usize,
    ) -> Result<NodeId> {
        if let Found::Node(node) = self.find(folder, address, flags)? {
            Ok(node)
        } else {
            Err(EPERM)
        }
    }

    pub fn open(&mut self, folder: usize, address: usize, flags: usize, mode: usize) -> Result {
        if let Some(descriptor) = self.tasks.progress().checked_sub(1) {
            return self.await_other_end(descriptor);
        }
        let ((start, path), flags) = (self.at(folder, address)?, flags as u32);
        self.files.reserve()?;
        let standard = [&b"/dev/stdin"[..], b"/dev/stdout", b"/dev/stderr"]
            .iter()
            .position(|it| *it == &*path);
        let descriptor = standard
            .or_else(|| through_descriptor(&path).filter(|it| it.1.is_empty()).map(|it| it.0));
        let file =
            match descriptor.map(|it| self.find_descriptor(it).map_err(|_| ENOENT)).transpose()? {
                Some(Found::Descriptor(descriptor)) => {
                    return self.duplicate(descriptor, 0, flags & O_CLOEXEC != 0);
                }
                Some(Found::Node(node)) => self.vfs.open_node(node, flags)?,
                None => self.vfs.open(start, &path, flags, mode as u32)?,
            };
        let object = match self.vfs.special(file.node) {
            Some(fifos::TAG) if flags & O_PATH == 0 => return self.open_fifo(file, flags),
            Some(fifos::TAG) | None => Object::File(file),
            Some(tag) => Object::Generated(file, self.generate(tag)),
        };
        self.files.install(object, file.flags | flags & O_CLOEXEC)
    }

    pub fn memfd(&mut self, flags: usize) -> Result {
        require(flags as u32 <= 3, EINVAL)?;
        self.files.reserve()?;
        let file = self.vfs.open_anonymous()?;
        self.files.install(Object::File(file), O_RDWR | if flags & 1 != 0 { O_CLOEXEC } else { 0 })
    }

    pub fn make_folder(&mut self, folder: usize, address: usize, mode: usize) -> Result {
        let (start, path) = self.at(folder, address)?;
        self.vfs.make_folder(start, &path, mode as u32)?;
        Ok(0)
    }

    /// `mknodat`, which can make only a regular file or a FIFO.
    pub fn make_node(&mut self, folder: usize, address: usize, mode: usize) -> Result {
        const CREATE_NEW: usize = 0o300;
        if mode as u32 & S_IFMT == S_IFIFO {
            let (start, path) = self.at(folder, address)?;
            return Ok(self.vfs.make_special(start, &path, fifos::TAG, mode as u32).map(|_| 0)?);
        }
        require(matches!(mode as u32 & S_IFMT, 0 | S_IFREG), EPERM)?;
        self.open(folder, address, CREATE_NEW, mode).and_then(|descriptor| self.close(descriptor))
    }

    pub fn unlink(&mut self, folder: usize, address: usize, flags: usize) -> Result {
        let (start, path) = self.at(folder, address)?;
        match flags as u32 as usize {
            0 => self.vfs.unlink(start, &path)?,
            REMOVE_FOLDER => self.vfs.remove_folder(start, &path)?,
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    pub fn remove_folder(&mut self, address: usize) -> Result {
        self.unlink(AT_FDCWD, address, REMOVE_FOLDER)
    }

    pub fn rename(&mut self, [from_folder, from, to_folder, to, flags]: [usize; 5]) -> Result {
        let how = *[Rename::Replace, Rename::NoReplace, Rename::Exchange]
            .get(flags as u32 as usize)
            .ok_or(EINVAL)?;
        let (from, to) = (self.at(from_folder, from)?, self.at(to_folder, to)?);
        self.vfs.rename((from.0, &from.1), (to.0, &to.1), how)?;
        Ok(0)
    }

    pub fn link(&mut self, [from_folder, from, to_folder, to, flags]: [usize; 5]) -> Result {
        require(flags as u32 as usize & !(FOLLOW | EMPTY_PATH) == 0, EINVAL)?;
        let node = self.find_node(
            from_folder,
            from,
            flags & EMPTY_PATH | if flags & FOLLOW == 0 { NO_FOLLOW } else { 0 },
        )?;
        let (start, path) = self.at(to_folder, to)?;
        self.vfs.link(node, start, &path)?;
        Ok(0)
    }

    pub fn symlink(&mut self, target: usize, folder: usize, address: usize) -> Result {
        let (start, path) = self.at(folder, address)?;
        self.vfs.symlink(user::string(target)?, start, &path)?;
        Ok(0)
    }

    pub fn read_link(
        &mut self,
        folder: usize,
        address: usize,
        buffer: usize,
        len: usize,
    ) -> Result {
        require(len as i32 > 0, EINVAL)?;
        let target = if *self.path(address)? == *b"/proc/self" {
            format!("{}", self.world().process_id()).into_bytes()
        } else {
            let is_of_descriptor = folder as i32 != AT_FDCWD as i32;
            let node = self.find_node(
                folder,
                address,
                NO_FOLLOW | if is_of_descriptor { EMPTY_PATH } else { 0 },
            )?;
            self.vfs.read_link(node)?.to_vec()
        };
        user::put(buffer, &target[..target.len().min(len as u32 as usize)])
    }

    pub fn truncate(&mut self, address: usize, size: usize) -> Result {
        require(size as i64 >= 0, EINVAL)?;
        let node = self.find_node(AT_FDCWD, address, 0)?;
        self.vfs.truncate_node(node, size as u64)?;
        Ok(0)
    }

    pub fn change_folder(&mut self, address: usize) -> Result {
        let node = self.find_node(AT_FDCWD, address, 0)?;
        Ok(self.vfs.set_working_folder(node).map(|()| 0)?)
    }

    pub fn change_to_descriptor(&mut self, descriptor: usize) -> Result {
        let Found::Node(node) = self.find_descriptor(descriptor)? else { return Err(ENOTDIR) };
        Ok(self.vfs.set_working_folder(node).map(|()| 0)?)
    }

    pub fn working_folder(&mut self, buffer: usize, len: usize) -> Result {
        let mut path = self.vfs.path_of(self.vfs.working_folder())?;
        path.push(0);
        require(path.len() <= len, ERANGE)?;
        user::put(buffer, &path)
    }
}
