//! The calls that take a path. As WASI has it, none leads out of the folder that it starts from.

use dandelion_vfs::flags::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_RDWR, O_TRUNC};
use dandelion_vfs::{MAX_PATH, NodeId, Rename};

use super::descriptors::Descriptor;
use super::guest::Guest;
use super::numbers::{FOLLOW, file_type, open, right};
use super::{Answer, Errno, System};

/// A folder's descriptor, and the address and length of a path from there.
pub type Path = [u32; 3];

/// WASI has no permissions, so what a module creates has them all.
const ALL_PERMISSIONS: u32 = 0o777;

fn text<'a>(guest: &'a Guest, address: u32, len: u32) -> Answer<&'a [u8]> {
    match guest.get(address, len as usize)? {
        path if path.len() > MAX_PATH => Err(Errno::NameTooLong.into()),
        path if path.contains(&0) => Err(Errno::Invalid.into()),
        path => Ok(path),
    }
}

impl System {
    /// The folder where a path starts, whose descriptor must have these `rights`, and the path.
    fn path<'a>(
        &mut self,
        guest: &'a Guest,
        [number, address, len]: Path,
        rights: u64,
    ) -> Answer<(NodeId, &'a [u8])> {
        Ok((self.folder(number, rights)?.file.node, text(guest, address, len)?))
    }

    fn find(&mut self, guest: &Guest, path: Path, rights: u64, flags: u32) -> Answer<NodeId> {
        let (start, path) = self.path(guest, path, rights)?;
        Ok(self.vfs.lookup(start, path, flags & FOLLOW != 0)?)
    }

    /// Returns the new descriptor's number.
    pub(super) fn open(
        &mut self,
        guest: &Guest,
        path: Path,
        [lookup, how, flags]: [u32; 3],
        wanted: u64,
    ) -> Answer<usize> {
        let has = |flag: u32| how & flag != 0;
        let need = |flag, right| if has(flag) { right } else { right::NONE };
        let needed = right::OPEN
            | need(open::CREATE, right::CREATE_FILE)
            | need(open::TRUNCATE, right::PATH_SET_SIZE);
        let inherited = self.folder(path[0], needed)?.inherited;
        let (start, path) = self.path(guest, path, needed)?;
        let flags = flags.try_into().map_err(|_| Errno::Invalid)?;
        let writes = wanted & right::WRITE != 0;
        let linux_flags = [
            (has(open::CREATE), O_CREAT),
            (has(open::FOLDER), O_DIRECTORY),
            (has(open::EXCLUSIVE), O_EXCL),
            (has(open::TRUNCATE), O_TRUNC),
            (lookup & FOLLOW == 0, O_NOFOLLOW),
            (writes, O_RDWR),
        ];
        let linux_flags = linux_flags.iter().filter(|it| it.0).fold(0, |all, it| all | it.1);
        let number = self.table()?.reserve(0)?;
        let node = self.vfs.open(start, path, linux_flags, ALL_PERMISSIONS)?.node;
        // Of the rights that it asks for, only those to read and to write are binding.
        let mut rights = match file_type::of(self.vfs.mode(node)?) {
            file_type::FOLDER => right::OF_FOLDERS,
            _ => right::OF_FILES & (wanted | !(right::READ | right::WRITE)),
        };
        if !writes && wanted & right::SET_SIZE == 0 {
            rights &= !right::TO_CHANGE;
        }
        let descriptor = Descriptor::new(node, rights & inherited, inherited, flags);
        self.table()?.insert_at(number, descriptor, false)?;
        Ok(number)
    }

    pub(super) fn describe_path(
        &mut self,
        guest: &mut Guest,
        path: Path,
        flags: u32,
        to: u32,
    ) -> Answer {
        let node = self.find(guest, path, right::PATH_STATUS, flags)?;
        self.describe(guest, node, to)
    }

    pub(super) fn set_path_times(
        &mut self,
        guest: &Guest,
        path: Path,
        [lookup, flags]: [u32; 2],
        times: [u64; 2],
    ) -> Answer {
        let node = self.find(guest, path, right::PATH_SET_TIMES, lookup)?;
        self.set_times(node, times, flags)
    }

    pub(super) fn make_folder(&mut self, guest: &Guest, path: Path) -> Answer {
        let (start, path) = self.path(guest, path, right::CREATE_FOLDER)?;
        Ok(self.vfs.make_folder(start, path, ALL_PERMISSIONS).map(drop)?)
    }

    pub(super) fn remove_folder(&mut self, guest: &Guest, path: Path) -> Answer {
        let (start, path) = self.path(guest, path, right::REMOVE_FOLDER)?;
        Ok(self.vfs.remove_folder(start, path)?)
    }

    pub(super) fn unlink(&mut self, guest: &Guest, path: Path) -> Answer {
        let (start, path) = self.path(guest, path, right::UNLINK)?;
        Ok(self.vfs.unlink(start, path)?)
    }

    pub(super) fn rename(&mut self, guest: &Guest, from: Path, to: Path) -> Answer {
        let from = self.path(guest, from, right::RENAME_SOURCE)?;
        let to = self.path(guest, to, right::RENAME_TARGET)?;
        Ok(self.vfs.rename(from, to, Rename::Replace)?)
    }

    pub(super) fn hard_link(&mut self, guest: &Guest, from: Path, flags: u32, to: Path) -> Answer {
        if flags & FOLLOW != 0 {
            return Err(Errno::Invalid.into());
        }
        let node = self.find(guest, from, right::LINK_SOURCE, 0)?;
        let (start, path) = self.path(guest, to, right::LINK_TARGET)?;
        Ok(self.vfs.link(node, start, path)?)
    }

    pub(super) fn symbolic_link(&mut self, guest: &Guest, target: [u32; 2], path: Path) -> Answer {
        let target = text(guest, target[0], target[1])?;
        let (start, path) = self.path(guest, path, right::SYMLINK)?;
        Ok(self.vfs.symlink(target, start, path).map(drop)?)
    }

    pub(super) fn read_link(&mut self, guest: &mut Guest, path: Path, buffer: [u32; 3]) -> Answer {
        let ([to, room, used], node) = (buffer, self.find(guest, path, right::READ_LINK, 0)?);
        let target = self.vfs.read_link(node)?;
        let len = target.len().min(room as usize);
        guest.put(to, &target[..len])?;
        guest.put_size(used, len)
    }
}
