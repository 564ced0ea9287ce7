//! A server for the FUSE protocol, version 7.31. The layouts are those of `linux/fuse.h` on a
//! little-endian machine.

#![expect(clippy::cast_possible_truncation, reason = "numbers are cut to the size of their fields")]

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use parking_lot::Mutex;

use crate::model::{DirEntry, Errno, Id, Model, children};

const LOOKUP: usize = 1;
const FORGET: usize = 2;
const GETATTR: usize = 3;
const SETATTR: usize = 4;
const READLINK: usize = 5;
const SYMLINK: usize = 6;
const MKDIR: usize = 9;
const UNLINK: usize = 10;
const RMDIR: usize = 11;
const RENAME: usize = 12;
const LINK: usize = 13;
const OPEN: usize = 14;
const READ: usize = 15;
const WRITE: usize = 16;
const STATFS: usize = 17;
const RELEASE: usize = 18;
const FSYNC: usize = 20;
const INIT: usize = 26;
const OPENDIR: usize = 27;
const READDIR: usize = 28;
const RELEASEDIR: usize = 29;
const FSYNCDIR: usize = 30;
const CREATE: usize = 35;
const INTERRUPT: usize = 36;
const BATCH_FORGET: usize = 42;
const FALLOCATE: usize = 43;
const RENAME2: usize = 45;

const FATTR_MODE: usize = 1;
const FATTR_SIZE: usize = 1 << 3;
const FATTR_MTIME: usize = 1 << 5;
const FUSE_BIG_WRITES: usize = 1 << 5;

const MAX_WRITE: usize = 128 << 10;

/// How many seconds the kernel may cache a directory entry. Nothing changes entries behind its
/// back.
const VALID: usize = 3600;

/// What follows the header of a request.
#[derive(Clone, Copy)]
struct Body<'a>(&'a [u8]);

/// A snapshot of the entries of each folder that has been opened, indexed by file handle.
type Listings = Vec<Vec<(OsString, Id)>>;

/// Answers requests until the file system is unmounted.
pub fn serve(mut device: File, model: &Mutex<Model>) {
    let (mut buffer, mut listings) = (vec![0; 2 * MAX_WRITE], Listings::new());
    loop {
        let request = match device.read(&mut buffer) {
            Ok(length) => Body(&buffer[..length]),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {
                continue;
            }
            Err(_) => return,
        };
        let (opcode, unique, id) = (request.u32(4), request.u64(8), request.u64(16));
        if matches!(opcode, FORGET | BATCH_FORGET | INTERRUPT) {
            continue;
        }
        let (errno, body) =
            match answer(&mut model.lock(), &mut listings, opcode, id, Body(&request.0[40..])) {
                Ok(body) => (0, body),
                Err(errno) => (-errno, Vec::new()),
            };
        let header = [u32s(&[16 + body.len()]), errno.to_le_bytes().into(), u64s(&[unique])];
        // The write fails if the caller has been killed meanwhile.
        let _ = device.write(&[header.concat(), body].concat());
    }
}

fn answer(
    model: &mut Model,
    listings: &mut Listings,
    opcode: usize,
    id: Id,
    body: Body,
) -> Result<Vec<u8>, Errno> {
    let dir_entry = |at| (id, body.name(at));
    let find = |model: &Model, dir_entry: &DirEntry| {
        model.names.get(dir_entry).copied().ok_or(libc::ENOENT)
    };
    let is_empty = |model: &Model, id| children(&model.names, id).next().is_none();
    Ok(match opcode {
        INIT => u32s(&[7, 31, 0, FUSE_BIG_WRITES, 0, MAX_WRITE, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
        STATFS => [u64s(&[1 << 30; 5]), u32s(&[4096, 255, 4096, 0, 0, 0, 0, 0, 0, 0])].concat(),
        LOOKUP => entry(model, find(model, &dir_entry(0))?),
        GETATTR => [u64s(&[0, 0]), attributes(model, id)].concat(),
        SETATTR => {
            let (valid, inode) = (body.u32(0), &mut model.inodes[id]);
            if valid & FATTR_SIZE != 0 {
                inode.resize(body.u64(16));
            }
            if valid & FATTR_MTIME != 0 {
                inode.modified = Duration::new(body.u64(40) as u64, body.u32(60) as u32);
            }
            if valid & FATTR_MODE != 0 {
                inode.mode = body.u32(68) as u32;
            }
            [u64s(&[0, 0]), attributes(model, id)].concat()
        }
        MKDIR => {
            let new = model.create(dir_entry(8), libc::S_IFDIR | body.u32(0) as u32)?;
            entry(model, new)
        }
        CREATE => {
            let new = model.create(dir_entry(16), body.u32(4) as u32)?;
            [entry(model, new), u64s(&[0, 0])].concat()
        }
        SYMLINK => {
            let new = model.create(dir_entry(0), libc::S_IFLNK | 0o777)?;
            model.inodes[new].write(0, body.name(body.name(0).len() + 1).as_bytes());
            entry(model, new)
        }
        READLINK => model.inodes[id].bytes.clone(),
        LINK => {
            model.allocate()?;
            model.change_names(vec![(dir_entry(8), Some(body.u64(0)))]);
            entry(model, body.u64(0))
        }
        UNLINK | RMDIR if !is_empty(model, find(model, &dir_entry(0))?) => {
            return Err(libc::ENOTEMPTY);
        }
        UNLINK | RMDIR => {
            model.change_names(vec![(dir_entry(0), None)]);
            Vec::new()
        }
        RENAME | RENAME2 => {
            let start = if opcode == RENAME { 8 } else { 16 };
            let from = dir_entry(start);
            let to = (body.u64(0), body.name(start + from.1.len() + 1));
            let is_exchange = opcode == RENAME2 && body.u32(8) as u32 & libc::RENAME_EXCHANGE != 0;
            let (moved, replaced) = (find(model, &from)?, find(model, &to).ok());
            if !is_exchange && replaced.is_some_and(|it| !is_empty(model, it)) {
                return Err(libc::ENOTEMPTY);
            }
            model.change_names(vec![(from, replaced.filter(|_| is_exchange)), (to, Some(moved))]);
            Vec::new()
        }
        OPEN => u64s(&[0, 0]),
        READ => {
            let rest = model.inodes[id].bytes.get(body.u64(8)..).unwrap_or_default();
            rest[..rest.len().min(body.u32(16))].into()
        }
        WRITE => {
            let (offset, mut bytes, had_failed) = (body.u64(8), &body.0[40..], model.has_failed);
            if let Err(errno) = model.allocate() {
                bytes = Some(&bytes[..bytes.len() / 2])
                    .filter(|it| !had_failed && !it.is_empty())
                    .ok_or(errno)?;
            }
            model.inodes[id].write(offset, bytes);
            u32s(&[bytes.len(), 0])
        }
        FALLOCATE if body.u32(24) == 0 => {
            model.allocate()?;
            let inode = &mut model.inodes[id];
            inode.resize(inode.bytes.len().max(body.u64(8) + body.u64(16)));
            Vec::new()
        }
        FALLOCATE => return Err(libc::EOPNOTSUPP),
        FSYNC | FSYNCDIR => model.sync(id).map(|()| Vec::new())?,
        OPENDIR => {
            listings
                .push(children(&model.names, id).map(|(name, id)| (name.clone(), id)).collect());
            u64s(&[listings.len() - 1, 0])
        }
        READDIR => {
            let mut reply = Vec::new();
            for (index, (name, id)) in listings[body.u64(0)].iter().enumerate().skip(body.u64(8)) {
                let kind = model.inodes[*id].mode as usize >> 12;
                let mut entry =
                    [u64s(&[*id, index + 1]), u32s(&[name.len(), kind]), name.as_bytes().into()]
                        .concat();
                entry.resize(entry.len().next_multiple_of(8), 0);
                if reply.len() + entry.len() > body.u32(16) {
                    break;
                }
                reply.append(&mut entry);
            }
            reply
        }
        RELEASE | RELEASEDIR => Vec::new(),
        _ => return Err(libc::ENOSYS),
    })
}

fn entry(model: &Model, id: Id) -> Vec<u8> {
    [u64s(&[id, 0, VALID, 0, 0]), attributes(model, id)].concat()
}

fn attributes(model: &Model, id: Id) -> Vec<u8> {
    let inode = &model.inodes[id];
    let (size, mode) = (inode.bytes.len(), inode.mode as usize);
    let (seconds, nanos) =
        (inode.modified.as_secs() as usize, inode.modified.subsec_nanos() as usize);
    let wide = u64s(&[id, size, size.div_ceil(512), seconds, seconds, seconds]);
    [wide, u32s(&[nanos, nanos, nanos, mode, 1, 0, 0, 0, 4096, 0])].concat()
}

fn u32s(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|&it| (it as u32).to_le_bytes()).collect()
}

fn u64s(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|&it| (it as u64).to_le_bytes()).collect()
}

impl Body<'_> {
    fn u32(self, at: usize) -> usize {
        self.0[at..].first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes) as usize)
    }

    fn u64(self, at: usize) -> usize {
        self.0[at..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes) as usize)
    }

    fn name(self, at: usize) -> OsString {
        OsStr::from_bytes(self.0[at..].split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }
}
