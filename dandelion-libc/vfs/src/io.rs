//! Reads, writes, seeks and resizes. A file has no holes, and a write is whole or fails.

use crate::Vfs;
use crate::buffer::Buffer;
use crate::error::{End, Errno, Result};
use crate::flags::{O_APPEND, O_PATH, W_OK};
use crate::host::Host;
use crate::node::{Body, Device, NodeId};
use crate::open::OpenFile;

/// Where the bytes of a regular file are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    /// In an archive. The range comes from its table, unchecked.
    Archive {
        /// Which archive.
        index: usize,
        /// Where they start in it.
        offset: usize,
        /// How many there are.
        len: usize,
    },
    /// They are the function's binary.
    Binary,
    /// They are an input item.
    Input {
        /// Its set.
        set: usize,
        /// Its position there.
        index: usize,
    },
    /// In memory. They move when the file is resized.
    Memory(&'a [u8]),
}

/// What the offset of a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// `SEEK_SET`.
    Start,
    /// `SEEK_CUR`.
    Current,
    /// `SEEK_END`.
    End,
    /// `SEEK_DATA`.
    Data,
    /// `SEEK_HOLE`.
    Hole,
}

/// An offset that does not fit is beyond any file either way.
fn narrow(offset: u64) -> usize {
    offset.try_into().unwrap_or(usize::MAX)
}

fn check_seekable(file: &OpenFile) -> Result<(), Errno> {
    match file.node.device() {
        _ if file.flags & O_PATH != 0 => Err(Errno::EBADF),
        Some(device) if device.is_pipe() => Err(Errno::ESPIPE),
        _ => Ok(()),
    }
}

impl<H: Host> Vfs<H> {
    /// `read`.
    pub fn read(&mut self, file: &mut OpenFile, buffer: &mut [u8]) -> Result<usize> {
        if !file.is_readable() {
            return Err(Errno::EBADF.into());
        } else if let Some(device) = file.node.device() {
            return Ok(self.read_device(device, buffer)?);
        }
        let len = self.read_node(file.node, narrow(file.position), buffer)?;
        file.position += len as u64;
        Ok(len)
    }

    /// `pread`.
    pub fn read_at(&mut self, file: &OpenFile, position: u64, buffer: &mut [u8]) -> Result<usize> {
        check_seekable(file)?;
        self.read(&mut OpenFile { position, ..*file }, buffer)
    }

    /// `write`.
    pub fn write(&mut self, file: &mut OpenFile, data: &[u8]) -> Result<usize> {
        match file.node.device() {
            _ if !file.is_writable() => return Err(Errno::EBADF.into()),
            Some(Device::Full) => return Err(Errno::ENOSPC.into()),
            _ if data.is_empty() => {}
            Some(Device::Stdout) => self.write_stdout(data)?,
            Some(Device::Stderr) => self.host.log(data),
            Some(_) => {}
            None => {
                let (appends, position) = (file.flags & O_APPEND != 0, narrow(file.position));
                file.position = self.modify(file.node, |buffer, host| {
                    let at = if appends { buffer.bytes.len() } else { position };
                    buffer.write(at, data, host).map(|()| (at + data.len()) as u64)
                })?;
            }
        }
        Ok(data.len())
    }

    /// `pwrite`. As on Linux, `O_APPEND` overrides the position.
    pub fn write_at(&mut self, file: &OpenFile, position: u64, data: &[u8]) -> Result<usize> {
        check_seekable(file)?;
        self.write(&mut OpenFile { position, ..*file }, data)
    }

    /// `lseek`.
    pub fn seek(&mut self, file: &mut OpenFile, offset: i64, whence: Whence) -> Result<u64> {
        check_seekable(file)?;
        let position = match whence {
            _ if file.node.device().is_some() => Some(0),
            Whence::Start => offset.try_into().ok(),
            Whence::Current => file.position.checked_add_signed(offset),
            Whence::End => (self.size(file.node)? as u64).checked_add_signed(offset),
            Whence::Data | Whence::Hole => {
                let size = self.size(file.node)? as u64;
                let inside = offset.try_into().ok().filter(|&it| it < size).ok_or(Errno::ENXIO)?;
                Some(if whence == Whence::Data { inside } else { size })
            }
        };
        file.position = position.filter(|it| it.cast_signed() >= 0).ok_or(Errno::EINVAL)?;
        Ok(file.position)
    }

    /// `ftruncate`.
    pub fn truncate(&mut self, file: &OpenFile, size: u64) -> Result {
        if !file.is_writable() {
            return Err(if file.flags & O_PATH == 0 { Errno::EINVAL } else { Errno::EBADF }.into());
        }
        self.resize(file.node, narrow(size))
    }

    /// `truncate`, for the node that its path leads to.
    pub fn truncate_node(&mut self, node: NodeId, size: u64) -> Result {
        self.build_tree()?;
        if self.tree[node].is_folder() {
            return Err(Errno::EISDIR.into());
        }
        self.tree[node].permit(W_OK)?;
        self.resize(node, narrow(size))
    }

    /// `fallocate`, with no flag or with `FALLOC_FL_KEEP_SIZE`.
    pub fn allocate(&mut self, file: &OpenFile, offset: u64, len: u64, keeps_size: bool) -> Result {
        if !file.is_writable() {
            return Err(Errno::EBADF.into());
        } else if let Some(device) = file.node.device() {
            return Err(if device.is_pipe() { Errno::ESPIPE } else { Errno::ENODEV }.into());
        }
        let end = narrow(offset.saturating_add(len));
        self.modify(file.node, |buffer, host| match keeps_size || end <= buffer.bytes.len() {
            true => buffer.reserve(end, host),
            false => buffer.resize(end, host),
        })
    }

    /// Where the bytes of a regular file are, for `mmap`. Any other node gives `ENODEV`.
    pub fn source(&mut self, node: NodeId) -> Result<Source<'_>> {
        self.size(node)?;
        match self.tree[node].body {
            Body::File(ref buffer) => Ok(Source::Memory(&buffer.bytes)),
            Body::Input { set, index } => Ok(Source::Input { set, index }),
            Body::Archived { archive, offset, len } => {
                Ok(Source::Archive { index: archive, offset, len })
            }
            Body::Binary => Ok(Source::Binary),
            _ => Err(Errno::ENODEV.into()),
        }
    }

    pub(crate) fn resize(&mut self, id: NodeId, size: usize) -> Result {
        self.modify(id, |buffer, host| buffer.resize(size, host))
    }

    fn modify<T>(
        &mut self,
        id: NodeId,
        change: impl FnOnce(&mut Buffer, &mut H) -> Result<T, Errno>,
    ) -> Result<T> {
        self.build_tree()?;
        let node = &mut self.tree[id];
        let (Body::File(buffer), false) = (&mut node.body, node.is_read_only) else {
            return Err(Errno::EINVAL.into());
        };
        let result = change(buffer, &mut self.host)?;
        node.mark_modified(self.host.now());
        Ok(result)
    }

    fn read_device(&mut self, device: Device, buffer: &mut [u8]) -> Result<usize, End> {
        match device {
            Device::Stdin => return self.read_stdin(buffer),
            Device::Null | Device::Stdout | Device::Stderr => return Ok(0),
            Device::Zero | Device::Full => buffer.fill(0),
            Device::Random | Device::Urandom => self.host.random(buffer),
        }
        Ok(buffer.len())
    }

    pub(crate) fn read_node(&mut self, id: NodeId, at: usize, buffer: &mut [u8]) -> Result<usize> {
        let size = self.size(id)?;
        let range = at.min(size)..at.saturating_add(buffer.len()).min(size);
        let buffer = &mut buffer[..range.len()];
        match self.tree[id].body {
            Body::File(ref file) => buffer.copy_from_slice(&file.bytes[range]),
            Body::Input { set, index } => {
                buffer.copy_from_slice(&self.host.item(set, index).data[range]);
            }
            Body::Archived { archive, offset, .. } => {
                self.host.read_archive(archive, offset.saturating_add(range.start), buffer)?;
            }
            Body::Binary => self.host.read_binary(range.start, buffer)?,
            Body::Folder(_) => return Err(Errno::EISDIR.into()),
            _ => return Err(Errno::EINVAL.into()),
        }
        Ok(buffer.len())
    }
}
