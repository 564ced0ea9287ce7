//! Descriptors, and all that can be open under one.

mod calls;
mod control;
mod events;
mod fifos;
mod network;
mod paths;
mod pipes;
mod poll;
mod procfs;
mod sockets;
mod status;
mod transfer;

use alloc::boxed::Box;
use alloc::vec::Vec;

use dandelion_abi::program::MAY_WAIT;
use dandelion_abi::wait::MAX_PENDING;
use dandelion_vfs::flags::{O_CLOEXEC, O_NONBLOCK};
use dandelion_vfs::{Descriptors, Device, OpenFile};

use crate::errno::{EBADF, EINVAL, ESPIPE, Result, require};
use crate::kernel::Kernel;
use crate::kernel::memory::SharedMapping;
use crate::kernel::slab::Slab;
use crate::platform;
pub use paths::AT_FDCWD;
pub use transfer::Buffers;

/// The soft and the hard limit on descriptors. Each call that is under way takes one.
pub fn descriptor_limits() -> [usize; 2] {
    [if platform::has_flag(MAY_WAIT) { MAX_PENDING } else { 1024 }, MAX_PENDING]
}

pub struct Files {
    /// Each leads to one of `descriptions`.
    pub descriptors: Descriptors<usize>,
    descriptions: Slab<Description>,
    pipes: Slab<pipes::Pipe>,
    network: Option<Box<network::Network>>,
    /// Counts descriptions and changes to them, so that each has a number of its own.
    serial: u64,
    pub shared: Vec<SharedMapping>,
    has_procfs: bool,
}

/// An open file description, which duplicated descriptors share.
struct Description {
    object: Object,
    /// The answer to `F_GETFL`.
    flags: u32,
    users: u32,
    serial: u64,
    /// What it holds by `flock`: 0, `LOCK_SH` or `LOCK_EX`.
    lock: u8,
}

enum Object {
    File(OpenFile),
    /// A file of `/proc`, with what it held when it was opened.
    Generated(OpenFile, Vec<u8>),
    Stream(pipes::Stream),
    Counter(events::Counter),
    Timer(usize),
    Signals(u64),
    Epoll(poll::Epoll),
    /// The call with this number.
    Call(usize),
    /// The internet socket with this id.
    Socket(usize),
}

impl Description {
    fn may_block(&self) -> bool {
        self.flags & O_NONBLOCK == 0
    }
}

impl Files {
    pub fn new() -> Self {
        let (descriptors, descriptions, pipes) =
            (Descriptors::new(descriptor_limits()[0]), Slab::new(), Slab::new());
        let mut files = Self {
            descriptors,
            descriptions,
            pipes,
            network: None,
            serial: 0,
            shared: Vec::new(),
            has_procfs: false,
        };
        for file in [OpenFile::STDIN, OpenFile::STDOUT, OpenFile::STDERR] {
            let _ = files.install(Object::File(file), file.flags);
        }
        files
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Gives `object` a descriptor. The caller has [reserved](Self::reserve) one if it could not be dropped.
    fn install(&mut self, object: Object, flags: u32) -> Result {
        let (number, serial) = (self.reserve()?, self.next_serial());
        let id = self.descriptions.insert(Description {
            object,
            flags: flags & !O_CLOEXEC,
            users: 1,
            serial,
            lock: 0,
        });
        self.descriptors.insert_at(number, id, flags & O_CLOEXEC != 0)?;
        Ok(number)
    }

    fn reserve(&mut self) -> Result {
        Ok(self.descriptors.reserve(0)?)
    }

    #[inline]
    fn id(&self, descriptor: usize) -> Result {
        Ok(*self.descriptors.get(descriptor as u32 as usize)?)
    }

    #[inline]
    fn get(&mut self, descriptor: usize) -> Result<&mut Description> {
        let id = self.id(descriptor)?;
        Ok(&mut self.descriptions[id])
    }
}

/// The flags of a new descriptor that is not a file, which may also have those in `own`.
fn creation_flags(flags: usize, own: usize) -> Result<u32> {
    require(flags as u32 & !(O_CLOEXEC | O_NONBLOCK | own as u32) == 0, EINVAL)?;
    Ok(flags as u32 & !(own as u32))
}

impl Kernel {
    /// The file that is open as `descriptor`, or `ESPIPE` for anything else.
    pub fn open_file(&mut self, descriptor: usize) -> Result<&mut OpenFile> {
        match &mut self.files.get(descriptor)?.object {
            Object::File(file) | Object::Generated(file, _) => Ok(file),
            _ => Err(ESPIPE),
        }
    }

    pub fn is_zero_device(&mut self, descriptor: usize) -> Result<bool> {
        Ok(
            matches!(&self.files.get(descriptor)?.object, Object::File(file) if file.node.device() == Some(Device::Zero)),
        )
    }

    /// Fails unless `descriptor` is open.
    pub fn check_descriptor(&mut self, descriptor: usize) -> Result {
        self.files.id(descriptor).map(|_| 0)
    }

    pub fn close(&mut self, descriptor: usize) -> Result {
        let id = self.files.descriptors.remove(descriptor as u32 as usize)?;
        self.release(id);
        Ok(0)
    }

    fn release(&mut self, id: usize) {
        self.files.descriptions[id].users -= 1;
        if self.files.descriptions[id].users > 0 {
            return;
        }
        if let Some(fifo) = self.files.fifo_of(&self.files.descriptions[id].object) {
            self.vfs.release(fifo.node);
        }
        match self.files.descriptions.remove(id).map(|it| it.object) {
            Some(Object::File(file) | Object::Generated(file, _)) => self.vfs.close(file),
            Some(Object::Stream(stream)) => self.files.close_stream(stream),
            Some(Object::Timer(timer)) => _ = self.delete_timer(timer),
            Some(Object::Call(number)) => _ = self.waits.calls.close(number),
            Some(Object::Socket(id)) => self.close_socket(id),
            _ => {}
        }
        self.tasks.note_change();
    }

    pub fn close_range(&mut self, first: usize, last: usize, flags: usize) -> Result {
        const ONLY_ON_EXEC: usize = 4;
        let range = first as u32 as usize..=last as u32 as usize;
        require(!range.is_empty() && flags & !6 == 0, EINVAL)?;
        for number in Vec::from_iter(
            self.files.descriptors.iter().map(|it| it.0).filter(|it| range.contains(it)),
        ) {
            if flags & ONLY_ON_EXEC == 0 {
                self.close(number)?;
            } else {
                self.files.descriptors.set_closes_on_exec(number, true)?;
            }
        }
        Ok(0)
    }

    /// Duplicates `descriptor` to the lowest free number from `lowest` on.
    pub fn duplicate(&mut self, descriptor: usize, lowest: usize, closes_on_exec: bool) -> Result {
        self.files.id(descriptor)?;
        require(lowest < self.files.descriptors.limit(), EINVAL)?;
        let number = self.files.descriptors.reserve(lowest)?;
        self.duplicate_to(descriptor, number, closes_on_exec)
    }

    pub fn duplicate_to(
        &mut self,
        descriptor: usize,
        number: usize,
        closes_on_exec: bool,
    ) -> Result {
        let (id, number) = (self.files.id(descriptor)?, number as u32 as usize);
        if number != descriptor as u32 as usize {
            let replaced =
                self.files.descriptors.insert_at(number, id, closes_on_exec).map_err(|_| EBADF)?;
            self.files.descriptions[id].users += 1;
            replaced.into_iter().for_each(|old| self.release(old));
        }
        Ok(number)
    }
}
