//! Reads and writes.

use alloc::vec;

use dandelion_vfs::flags::{O_APPEND, O_PATH};
use dandelion_vfs::{OpenFile, Whence};

use super::Object;
use crate::errno::{EBADF, EINVAL, ESPIPE, Halt, Result, require};
use crate::kernel::Kernel;
use crate::kernel::memory::Direction;
use crate::user;

/// The most that one call transfers, as on Linux.
const MAX_TRANSFER: usize = 0x7FFF_F000;

/// The program's buffer, or its array of `iovec`.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(usize, usize),
    Many(usize, usize),
}

impl Buffers {
    /// The address and length of each.
    #[inline]
    pub fn parts(self) -> Result<impl Iterator<Item = [usize; 2]> + Clone> {
        let (one, many) = match self {
            Self::One(address, len) => (Some([address, len.min(MAX_TRANSFER)]), &[][..]),
            Self::Many(address, count) => {
                require(count as u32 <= 1024, EINVAL)?;
                (None, user::bytes(address, count as u32 as usize * 16)?)
            }
        };
        let many = many
            .as_chunks::<16>()
            .0
            .iter()
            .map(|bytes| dandelion_abi::read_words(bytes).unwrap_or_default());
        Ok(one.into_iter().chain(many))
    }

    pub fn len(self) -> Result {
        Ok(self.parts()?.fold(0, |all, [_, len]| len.saturating_add(all)))
    }

    /// Calls `step` with each buffer and the count so far, until one is not used up. An error counts only if it is first.
    #[inline]
    pub fn each(self, mut step: impl FnMut([usize; 2], usize) -> Result) -> Result {
        let mut done = 0;
        for part in self.parts()? {
            match step(part, done) {
                Ok(len) if len < part[1] => return Ok(done + len),
                Ok(len) => done += len,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    /// Fills them from `data`, and returns how much of that fits.
    pub fn fill(self, data: &[u8]) -> Result {
        self.each(|[address, len], done| {
            user::put(address, &data[done..data.len().min(done + len)])
        })
    }
}

/// The position that `preadv2` and its kin are given, where -1 is the file's own.
fn position_of(given: Option<usize>) -> Result<Option<u64>> {
    given
        .filter(|&it| it != usize::MAX)
        .map(|it| require(it as i64 >= 0, EINVAL).map(|()| it as u64))
        .transpose()
}

impl Kernel {
    #[inline]
    pub fn read(&mut self, descriptor: usize, buffers: Buffers, position: Option<usize>) -> Result {
        let (id, position) = (self.files.id(descriptor)?, position_of(position)?);
        match &mut self.files.descriptions[id].object {
            &mut Object::File(mut file) => {
                if !self.files.shared.is_empty() {
                    let start = position.unwrap_or(file.position) as usize;
                    self.synchronise(
                        file.node,
                        start..start.saturating_add(buffers.len()?),
                        Direction::ToFile,
                    );
                }
                let before = file.position;
                let result = buffers.each(|[address, len], done| {
                    let buffer = user::bytes_mut(address, len)?;
                    Ok(match position {
                        Some(position) => {
                            self.vfs.read_at(&file, position + done as u64, buffer)?
                        }
                        None => self.vfs.read(&mut file, buffer)?,
                    })
                });
                self.store_position(id, before, file);
                result
            }
            Object::Generated(file, data) => {
                let done = buffers.fill(
                    data.get(position.unwrap_or(file.position) as usize..).unwrap_or_default(),
                )?;
                file.position += if position.is_none() { done as u64 } else { 0 };
                Ok(done)
            }
            _ if position.is_some() => Err(ESPIPE),
            Object::Stream(_) => self.receive(id, buffers, 0).map(|(len, _)| len),
            _ => match self.socket_handle(descriptor) {
                Some(socket) => self.receive_from(socket, buffers, 0, [0; 2]),
                None => self.read_event(id, buffers),
            },
        }
    }

    #[inline]
    pub fn write(
        &mut self,
        descriptor: usize,
        buffers: Buffers,
        position: Option<usize>,
    ) -> Result {
        let (id, position) = (self.files.id(descriptor)?, position_of(position)?);
        match self.files.descriptions[id].object {
            Object::File(mut file) => {
                let before = file.position;
                let done = buffers.each(|[address, len], done| {
                    let data = user::bytes(address, len)?;
                    Ok(match position {
                        Some(position) => self.vfs.write_at(&file, position + done as u64, data)?,
                        None => self.vfs.write(&mut file, data)?,
                    })
                })?;
                self.store_position(id, before, file);
                if !self.files.shared.is_empty() {
                    let end = match position {
                        Some(_) if file.flags & O_APPEND != 0 => self.vfs.stat(file.node)?.size,
                        Some(position) => position + done as u64,
                        None => file.position,
                    } as usize;
                    self.synchronise(file.node, end.saturating_sub(done)..end, Direction::ToMemory);
                }
                Ok(done)
            }
            Object::Generated(..) => Err(EBADF),
            _ if position.is_some() => Err(ESPIPE),
            Object::Stream(_) => self.send_on(id, buffers, 0),
            _ => match self.socket_handle(descriptor) {
                Some(socket) => self.send_to(socket, buffers, 0, [0; 2]),
                None => self.write_event(id, buffers),
            },
        }
    }

    /// The standard streams have no position, so using them leaves the table's page unchanged.
    #[inline]
    fn store_position(&mut self, id: usize, before: u64, file: OpenFile) {
        if file.position != before {
            self.files.descriptions[id].object = Object::File(file);
        }
    }

    pub fn seek(&mut self, descriptor: usize, offset: usize, whence: usize) -> Result {
        let kinds = [Whence::Start, Whence::Current, Whence::End, Whence::Data, Whence::Hole];
        let mut file = *self.open_file(descriptor)?;
        let position = self.vfs.seek(
            &mut file,
            offset as i64,
            *kinds.get(whence as u32 as usize).ok_or(EINVAL)?,
        )?;
        if file.position != self.open_file(descriptor)?.position {
            *self.open_file(descriptor)? = file;
        }
        Ok(position as usize)
    }

    /// The file that is open as `descriptor`, or `EINVAL` for anything else.
    fn plain_file(&mut self, descriptor: usize) -> Result<OpenFile> {
        self.open_file(descriptor)
            .copied()
            .map_err(|error| if error == ESPIPE { EINVAL } else { error })
    }

    pub fn ftruncate(&mut self, descriptor: usize, size: usize) -> Result {
        require(size as i64 >= 0, EINVAL)?;
        let file = self.plain_file(descriptor)?;
        self.synchronise(file.node, 0..size, Direction::ToFile);
        self.vfs.truncate(&file, size as u64)?;
        self.synchronise(file.node, 0..size, Direction::ToMemory);
        Ok(0)
    }

    pub fn fallocate(
        &mut self,
        descriptor: usize,
        mode: usize,
        offset: usize,
        len: usize,
    ) -> Result {
        let file = *self.open_file(descriptor)?;
        require(offset as i64 >= 0 && len as i64 > 0, EINVAL)?;
        require(mode as u32 <= 1, crate::errno::EOPNOTSUPP)?;
        self.vfs.allocate(&file, offset as u64, len as u64, mode as u32 == 1)?;
        Ok(0)
    }

    /// There is no disk, so a file is as durable as it gets.
    pub fn fsync(&mut self, descriptor: usize) -> Result {
        let file = self.plain_file(descriptor)?;
        require(file.flags & O_PATH == 0, EBADF)?;
        require(file.node.device().is_none(), EINVAL).map(|()| 0)
    }

    /// `sendfile` and `copy_file_range`. Each of `positions` is null, or the address of the offset to use.
    pub fn copy_between(
        &mut self,
        [from, to]: [usize; 2],
        positions: [usize; 2],
        len: usize,
    ) -> Result {
        let (source, [read_at, write_at]) =
            (self.plain_file(from)?, positions.map(user::read_optional::<usize>));
        // Callers then fall back on `read` and `write`, which can wait.
        require(
            source.node.device().is_none() && matches!(self.files.get(to)?.object, Object::File(_)),
            EINVAL,
        )?;
        let (read_at, write_at, mut buffer) = (read_at?, write_at?, vec![0; len.min(256 << 10)]);
        let start = buffer.as_mut_ptr().expose_provenance();
        let position = read_at.unwrap_or(source.position as usize);
        require(position as i64 >= 0, EINVAL)?;
        let count = self.read(from, Buffers::One(start, buffer.len()), Some(position))?;
        let count = self.write(to, Buffers::One(start, count), write_at)?;
        match read_at {
            Some(at) => _ = user::write(positions[0], at + count)?,
            None => self.open_file(from)?.position += count as u64,
        }
        user::write_optional(positions[1], write_at.unwrap_or(0) + count).map(|_| count)
    }

    /// `getdents64`.
    pub fn list(&mut self, descriptor: usize, address: usize, len: usize) -> Result {
        const NAME: usize = 19;
        let mut file = *self
            .open_file(descriptor)
            .map_err(|it| if it == ESPIPE { crate::errno::ENOTDIR } else { it })?;
        let (buffer, mut done, mut is_cut) =
            (user::bytes_mut(address, len as u32 as usize)?, 0, false);
        self.vfs.list(&mut file, |entry| {
            let len = (NAME + entry.name.len() + 1).next_multiple_of(8);
            let Some(record) = buffer.get_mut(done..done + len) else {
                is_cut = true;
                return false;
            };
            record.fill(0);
            dandelion_abi::write_words(
                record,
                [
                    entry.number as usize,
                    entry.next as usize,
                    len | (entry.kind as usize >> 12) << 16,
                ],
            );
            record[NAME..][..entry.name.len()].copy_from_slice(entry.name);
            done += len;
            true
        })?;
        *self.open_file(descriptor)? = file;
        if done == 0 && is_cut { Err::<_, Halt>(EINVAL) } else { Ok(done) }
    }
}
