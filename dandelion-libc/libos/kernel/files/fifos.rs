//! FIFOs: nodes of the tree that have a pipe for as long as they are open.

use dandelion_vfs::flags::{O_CLOEXEC, O_NONBLOCK};
use dandelion_vfs::{NodeId, OpenFile};

use super::pipes::{CAPACITY, Pipe, Stream};
use super::{Files, Object};
use crate::errno::{EBADF, EINVAL, ENXIO, Result};
use crate::kernel::Kernel;
use crate::kernel::tasks::Wait;

/// Tells a FIFO from the other special nodes, which are those of `/proc`.
pub const TAG: u32 = u32::MAX;

/// What a FIFO's pipe has beyond any other. Each array is for its readers, and then its writers.
#[derive(Clone, Copy)]
pub struct Fifo {
    pub node: NodeId,
    users: [u32; 2],
    /// The newest description's serial when one of them last closed.
    left: [u64; 2],
}

impl Fifo {
    /// Notes that a reader or a writer has closed, and returns whether it was the last.
    pub fn leave(&mut self, reads: bool, serial: u64) -> bool {
        let side = usize::from(!reads);
        self.users[side] -= 1;
        self.left[side] = serial;
        self.users[side] == 0
    }

    /// Whether the other end has been open at any time since the description with this `serial` was made.
    pub fn has_met(&self, reads: bool, serial: u64) -> bool {
        let other = usize::from(reads);
        self.users[other] > 0 || self.left[other] >= serial
    }
}

impl Files {
    pub(super) fn fifo_of(&self, object: &Object) -> Option<Fifo> {
        let Object::Stream(stream) = object else { return None };
        self.pipes[stream.incoming.or(stream.outgoing)?].fifo
    }
}

impl Kernel {
    /// Makes a stream of `file`, which has just been opened with `flags`.
    #[cold]
    pub(super) fn open_fifo(&mut self, file: OpenFile, flags: u32) -> Result {
        let sides @ [reads, writes] = [file.is_readable(), file.is_writable()];
        let is_its_own = |it: &Pipe| it.fifo.is_some_and(|fifo| fifo.node == file.node);
        let pipes = &mut self.files.pipes;
        let known = pipes.iter().find(|(_, it)| is_its_own(it)).map(|(id, _)| id);
        let may_block = flags & O_NONBLOCK == 0;
        if !(reads || writes && (may_block || known.is_some_and(|id| pipes[id].is_read))) {
            self.vfs.close(file);
            return Err(if writes { ENXIO } else { EINVAL });
        }
        let fifo = Fifo { node: file.node, users: [0; 2], left: [0; 2] };
        let id = known.unwrap_or_else(|| pipes.insert(Pipe::new(CAPACITY, false)));
        let pipe = &mut pipes[id];
        let users = &mut pipe.fifo.get_or_insert(fifo).users;
        *users = [0, 1].map(|side| users[side] + u32::from(sides[side]));
        [pipe.is_read, pipe.is_written] = users.map(|count| count > 0);
        pipe.ends = users[0] + users[1];
        let [incoming, outgoing] = sides.map(|is_open| is_open.then_some(id));
        let stream = Object::Stream(Stream { incoming, outgoing, socket_type: None });
        let descriptor = self.files.install(stream, file.flags | flags & O_CLOEXEC)?;
        self.tasks.note_change();
        if may_block { self.await_other_end(descriptor) } else { Ok(descriptor) }
    }

    /// Ends the `open` of a FIFO once its other end is open too. The call has its descriptor while it waits, since
    /// the other end must see it, and keeps that plus one as its progress.
    #[cold]
    pub(super) fn await_other_end(&mut self, descriptor: usize) -> Result {
        let description = &self.files.descriptions[self.files.id(descriptor)?];
        let fifo = self.files.fifo_of(&description.object).ok_or(EBADF)?;
        let reads = matches!(description.object, Object::Stream(Stream { incoming: Some(_), .. }));
        if fifo.has_met(reads, description.serial) {
            return Ok(descriptor);
        }
        let progress = if self.has_signal() { self.close(descriptor)? } else { descriptor + 1 };
        self.wait_after(Wait::Transfer, None, progress).map(|()| descriptor)
    }
}
