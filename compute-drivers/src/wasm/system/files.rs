//! The calls on an open file or folder.

use dandelion_vfs::{self as vfs, NodeId, OpenFile, SetTime, Stat, Whence};

use super::guest::Guest;
use super::numbers::{file_type, right};
use super::{Answer, Errno, System};

const MAX_BUFFERS: u32 = 1024;

impl System {
    fn file(&self, number: u32, rights: u64) -> Result<OpenFile, Errno> {
        Ok(self.descriptor(number, rights)?.file)
    }

    pub(super) fn fd_filestat_get(&mut self, guest: &mut Guest, number: u32, to: u32) -> Answer {
        self.describe(guest, self.file(number, right::STATUS)?.node, to)
    }

    pub(super) fn describe(&mut self, guest: &mut Guest, node: NodeId, to: u32) -> Answer {
        let Stat { number, mode, links, size, accessed, modified, changed, .. } =
            self.vfs.stat(node)?;
        let [accessed, modified, changed] = [accessed, modified, changed].map(i64::cast_unsigned);
        let kind = file_type::of(mode).into();
        guest.put_words(to, [1, number, kind, links.into(), size, accessed, modified, changed])
    }

    pub(super) fn fd_filestat_set_times(
        &mut self,
        _: &mut Guest,
        number: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Answer {
        self.set_times(self.file(number, right::SET_TIMES)?.node, [accessed, modified], flags)
    }

    /// Each time has two flags: to set it as given, and to set it to now.
    pub(super) fn set_times(&mut self, node: NodeId, given: [u64; 2], flags: u32) -> Answer {
        let pick = |index: usize| match flags >> (2 * index) & 3 {
            0 => Ok(SetTime::Keep),
            1 => Ok(SetTime::To(given[index].cast_signed())),
            2 => Ok(SetTime::Now),
            _ => Err(Errno::Invalid),
        };
        Ok(self.vfs.set_times(node, pick(0)?, pick(1)?)?)
    }

    pub(super) fn fd_allocate(&mut self, _: &mut Guest, number: u32, at: u64, len: u64) -> Answer {
        Ok(self.vfs.allocate(&self.file(number, right::ALLOCATE)?, at, len, false)?)
    }

    pub(super) fn fd_filestat_set_size(&mut self, _: &mut Guest, number: u32, size: u64) -> Answer {
        match self.file(number, right::SET_SIZE) {
            // As POSIX has it for a file that is open only for reading.
            Err(Errno::NotCapable) => Err(Errno::Invalid.into()),
            file => Ok(self.vfs.truncate(&file?, size)?),
        }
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
        let mut file = self.file(number, right)?;
        let whence = [Whence::Start, Whence::Current, Whence::End].get(whence as usize).copied();
        let position = self.vfs.seek(&mut file, distance, whence.ok_or(Errno::Invalid)?)?;
        self.keep_position(number, file)?;
        guest.put_words(to, [position])
    }

    /// Every kind of read and write: `right` says which, and `at` is for those with a position.
    pub(super) fn transfer(
        &mut self,
        guest: &mut Guest,
        (number, right, at): (u32, u64, Option<u64>),
        [list, count, moved]: [u32; 3],
    ) -> Answer {
        let mut file = self.file(number, right)?;
        if count > MAX_BUFFERS {
            return Err(Errno::Invalid.into());
        } else if at.is_some() && file.node.device().is_some_and(|device| device.is_pipe()) {
            return Err(Errno::Pipe.into());
        }
        file.position = at.unwrap_or(file.position);
        // Buffers may overlap, and so add up to far more than there is memory.
        let (most, mut done) = (guest.0.len().min(i32::MAX as usize), 0);
        for index in 0..count as usize {
            let (address, len) = guest.buffer(list, index)?;
            if len == 0 {
                continue;
            }
            let buffer = &mut guest.get_mut(address, len)?[..len.min(most - done)];
            let part = match right {
                right::READ => self.vfs.read(&mut file, buffer)?,
                _ => match self.vfs.write(&mut file, buffer) {
                    Err(vfs::Error::Errno(_)) if done > 0 => 0,
                    result => result?,
                },
            };
            done += part;
            if part < len {
                break;
            }
        }
        if at.is_none() {
            self.keep_position(number, file)?;
        }
        guest.put_size(moved, done)
    }

    /// The last entry may be cut off. A full buffer tells the module to ask again.
    pub(super) fn fd_readdir(
        &mut self,
        guest: &mut Guest,
        number: u32,
        to: u32,
        room: u32,
        cookie: u64,
        used: u32,
    ) -> Answer {
        let mut file = self.folder(number, right::LIST)?.file;
        file.position = cookie;
        let (buffer, mut done) = (guest.get_mut(to, room as usize)?, 0);
        self.vfs.list(&mut file, |entry| {
            let last = entry.name.len() as u64 | u64::from(file_type::of(entry.kind)) << 32;
            let header = [entry.next, entry.number, last].map(u64::to_le_bytes);
            for part in [header.as_flattened(), entry.name] {
                let len = part.len().min(buffer.len() - done);
                buffer[done..][..len].copy_from_slice(&part[..len]);
                done += len;
            }
            done < buffer.len()
        })?;
        self.keep_position(number, file)?;
        guest.put_size(used, done)
    }
}
