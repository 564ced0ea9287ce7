//! `fcntl`, `ioctl` and `flock`.

use dandelion_vfs::flags::{O_APPEND, O_NONBLOCK, S_IFMT, S_IFREG};

use super::pipes::Stream;
use super::{Description, Object};
use crate::errno::{EBADF, EBUSY, EINVAL, ENOTTY, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::user;

impl Kernel {
    pub fn fcntl(&mut self, descriptor: usize, command: usize, argument: usize) -> Result {
        const UNLOCKED: u16 = 2;
        /// `O_ASYNC` and `O_DIRECT`, on either processor.
        const UNSUPPORTED: u32 =
            0o20_000 | if cfg!(target_arch = "aarch64") { 0o200_000 } else { 0o40_000 };
        let (id, number) = (self.files.id(descriptor)?, descriptor as u32 as usize);
        match command as u32 {
            0 => self.duplicate(descriptor, argument as u32 as usize, false),
            1030 => self.duplicate(descriptor, argument as u32 as usize, true),
            1 => Ok(self.files.descriptors.closes_on_exec(number)?.into()),
            2 => Ok(self
                .files
                .descriptors
                .set_closes_on_exec(number, argument & 1 != 0)
                .map(|()| 0)?),
            3 => Ok(self.files.descriptions[id].flags as usize),
            4 if argument as u32 & UNSUPPORTED != 0 => Err(EINVAL),
            4 => self.set_flags(id, O_APPEND | O_NONBLOCK, argument as u32),
            // A process's own record locks never stand in its way, and there is no other process.
            5 => user::write(argument, UNLOCKED),
            6 | 7 => user::read::<u16>(argument)
                .and_then(|kind| require(kind <= UNLOCKED, EINVAL))
                .map(|()| 0),
            command @ (1031 | 1032) => {
                let Object::Stream(Stream { incoming, outgoing, socket_type: None }) =
                    self.files.descriptions[id].object
                else {
                    return Err(EBADF);
                };
                let pipe = &mut self.files.pipes[incoming.or(outgoing).ok_or(EBADF)?];
                if command == 1031 {
                    let capacity = (argument as u32 as usize).max(4096).next_power_of_two();
                    require(capacity <= 1 << 20, EPERM)?;
                    require(capacity >= pipe.available(), EBUSY)?;
                    pipe.capacity = capacity;
                    self.tasks.note_change();
                }
                Ok(pipe.capacity)
            }
            _ => Err(EINVAL),
        }
    }

    /// Changes the flags in `which` to those of `new`.
    fn set_flags(&mut self, id: usize, which: u32, new: u32) -> Result {
        let description = &mut self.files.descriptions[id];
        description.flags = description.flags & !which | new & which;
        if let Object::File(file) = &mut description.object {
            file.flags = description.flags;
        }
        Ok(0)
    }

    pub fn ioctl(&mut self, descriptor: usize, request: usize, argument: usize) -> Result {
        const UNREAD: u32 = 0x541B;
        const NON_BLOCKING: u32 = 0x5421;
        const KEEP_ON_EXEC: u32 = 0x5450;
        const CLOSE_ON_EXEC: u32 = 0x5451;
        let id = self.files.id(descriptor)?;
        match (request as u32, &self.files.descriptions[id].object) {
            (request @ (KEEP_ON_EXEC | CLOSE_ON_EXEC), _) => {
                self.fcntl(descriptor, 2, (request == CLOSE_ON_EXEC).into())
            }
            (NON_BLOCKING, _) => self.set_flags(
                id,
                O_NONBLOCK,
                if user::read::<u32>(argument)? == 0 { 0 } else { !0 },
            ),
            (UNREAD, Object::Stream(stream)) => user::write(
                argument,
                stream.incoming.or(stream.outgoing).map_or(0, |it| self.files.pipes[it].available())
                    as u32,
            ),
            (UNREAD, &Object::Socket(id)) => {
                let available = self.files.network.as_ref().map_or(0, |it| it.available(id));
                user::write(argument, available.min(i32::MAX as usize) as u32)
            }
            (UNREAD, &Object::File(file)) if self.vfs.mode(file.node)? & S_IFMT == S_IFREG => {
                user::write(
                    argument,
                    self.vfs
                        .stat(file.node)?
                        .size
                        .saturating_sub(file.position)
                        .min(i32::MAX as u64) as u32,
                )
            }
            _ => Err(ENOTTY),
        }
    }

    pub fn flock(&mut self, descriptor: usize, operation: usize) -> Result {
        const EXCLUSIVE: u8 = 2;
        const NON_BLOCKING: u8 = 4;
        const UNLOCK: u8 = 8;
        let (id, wanted) = (self.files.id(descriptor)?, operation as u8 & !NON_BLOCKING);
        require(matches!(wanted, 1 | EXCLUSIVE | UNLOCK), EINVAL)?;
        let node = self.open_file(descriptor).ok().map(|file| file.node);
        if core::mem::take(&mut self.files.descriptions[id].lock) != 0 {
            self.tasks.note_change();
        }
        let is_in_the_way = |it: &Description| {
            it.lock != 0
                && (it.lock | wanted) & EXCLUSIVE != 0
                && matches!(it.object, Object::File(file) if Some(file.node) == node)
        };
        if wanted == UNLOCK {
            return Ok(0);
        } else if self.files.descriptions.iter().any(|(_, it)| is_in_the_way(it)) {
            return self.wait_to_transfer(operation as u8 & NON_BLOCKING == 0, 0);
        }
        self.files.descriptions[id].lock = wanted;
        Ok(0)
    }
}
