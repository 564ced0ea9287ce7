//! Pipes, of which a pair of sockets has one for each direction.

use alloc::collections::VecDeque;

use dandelion_vfs::flags::{O_RDONLY, O_WRONLY};

use super::fifos::Fifo;
use super::{Buffers, Files, Object, creation_flags};
use crate::errno::{EAGAIN, EBADF, EMSGSIZE, EPIPE, Halt, Result, require};
use crate::kernel::Kernel;
use crate::kernel::tasks::{SIGPIPE, Wait};
use crate::user;

pub const CAPACITY: usize = 64 << 10;

/// A write of up to this size is never split.
const ATOMIC: usize = 4096;

pub const MSG_PEEK: usize = 2;
pub const MSG_DONTWAIT: usize = 0x40;
const MSG_WAITALL: usize = 0x100;
pub const MSG_NOSIGNAL: usize = 0x4000;

pub struct Pipe {
    bytes: VecDeque<u8>,
    /// The length of each message, if it keeps them apart.
    messages: Option<VecDeque<usize>>,
    pub capacity: usize,
    pub is_read: bool,
    pub is_written: bool,
    /// How many readers and writers it has.
    pub ends: u32,
    pub fifo: Option<Fifo>,
    /// Tells each change from the last, for `epoll`.
    pub generation: u64,
}

/// An end of a pipe, or a socket.
#[derive(Clone, Copy)]
pub struct Stream {
    pub incoming: Option<usize>,
    pub outgoing: Option<usize>,
    /// `SOCK_STREAM` or its kin.
    pub socket_type: Option<u32>,
}

impl Pipe {
    pub fn new(capacity: usize, keeps_messages: bool) -> Self {
        let messages = keeps_messages.then(VecDeque::new);
        Self {
            bytes: VecDeque::new(),
            messages,
            capacity,
            is_read: true,
            is_written: true,
            ends: 2,
            fifo: None,
            generation: 0,
        }
    }

    pub fn has_data(&self) -> bool {
        self.messages.as_ref().map_or(!self.bytes.is_empty(), |it| !it.is_empty())
    }

    /// What one read could return.
    pub fn available(&self) -> usize {
        self.messages.as_ref().map_or(self.bytes.len(), |it| it.front().copied().unwrap_or(0))
    }

    fn room(&self) -> usize {
        self.capacity.saturating_sub(
            self.bytes.len() + self.messages.as_ref().map_or(0, |it| 256 * it.len()),
        )
    }

    pub fn has_room(&self) -> bool {
        self.room() >= ATOMIC.min(self.capacity)
    }
}

impl Files {
    pub(super) fn close_stream(&mut self, stream: Stream) {
        for (id, reads) in [(stream.incoming, true), (stream.outgoing, false)] {
            let Some(id) = id else { continue };
            if self.pipes[id].fifo.as_mut().is_none_or(|it| it.leave(reads, self.serial)) {
                self.shut(id, reads);
            }
            self.pipes[id].ends -= 1;
            if self.pipes[id].ends == 0 {
                self.pipes.remove(id);
            }
        }
    }

    /// Ends the reading of a pipe, or else the writing.
    pub(super) fn shut(&mut self, id: usize, reads: bool) {
        let pipe = &mut self.pipes[id];
        *if reads { &mut pipe.is_read } else { &mut pipe.is_written } = false;
        pipe.generation += 1;
    }

    /// Gives two streams descriptors, and writes those to `address`.
    pub(super) fn install_pair(
        &mut self,
        address: usize,
        make: impl FnOnce(&mut Self) -> [(Stream, u32); 2],
    ) -> Result {
        let first = self.reserve()?;
        let second = self.descriptors.reserve(first + 1)?;
        user::write(address, [first as u32, second as u32])?;
        make(self).into_iter().try_for_each(|(stream, flags)| {
            self.install(Object::Stream(stream), flags).map(drop)
        })?;
        Ok(0)
    }
}

impl Kernel {
    pub fn pipe(&mut self, address: usize, flags: usize) -> Result {
        let flags = creation_flags(flags, 0)?;
        self.files.install_pair(address, |files| {
            let id = Some(files.pipes.insert(Pipe::new(CAPACITY, false)));
            let none = Stream { incoming: None, outgoing: None, socket_type: None };
            [
                (Stream { incoming: id, ..none }, flags | O_RDONLY),
                (Stream { outgoing: id, ..none }, flags | O_WRONLY),
            ]
        })
    }

    /// The stream of a description, and whether a call with `flags` may wait for it.
    fn stream(&self, id: usize, flags: usize) -> Result<(Stream, bool)> {
        let description = &self.files.descriptions[id];
        let Object::Stream(stream) = description.object else { return Err(EBADF) };
        Ok((stream, description.may_block() && flags & MSG_DONTWAIT == 0))
    }

    /// Ends a transfer that cannot go on now, after `done` bytes.
    pub(super) fn wait_to_transfer(&mut self, may_block: bool, done: usize) -> Result {
        if may_block {
            self.wait_after(Wait::Transfer, None, done)?;
        }
        // Whoever tries again and again must let the other end run.
        self.tasks.give_way();
        require(done > 0, EAGAIN).map(|()| done)
    }

    /// Returns how much was read, and how long the message was.
    pub(super) fn receive(
        &mut self,
        id: usize,
        buffers: Buffers,
        flags: usize,
    ) -> Result<(usize, usize)> {
        let ((stream, may_block), wanted) = (self.stream(id, flags)?, buffers.len()?);
        let pipe = &mut self.files.pipes[stream.incoming.ok_or(EBADF)?];
        let is_short = flags & MSG_WAITALL != 0
            && may_block
            && pipe.messages.is_none()
            && pipe.bytes.len() < wanted;
        if (!pipe.has_data() || is_short)
            && pipe.is_written
            && pipe.is_read
            && (wanted > 0 || pipe.messages.is_some())
        {
            if is_short && wanted > pipe.capacity {
                // So that all of it can arrive.
                pipe.capacity = wanted;
                self.tasks.note_change();
            }
            return self.wait_to_transfer(may_block, 0).map(|len| (len, len));
        }
        let available = pipe.available();
        let (front, back) = pipe.bytes.as_slices();
        let done = buffers.each(|[address, len], done| {
            let range = done..available.min(done + len);
            let [start, end] = [range.start, range.end].map(|it| it.min(front.len()));
            let first = user::put(address, &front[start..end])?;
            Ok::<_, Halt>(
                first + user::put(address + first, &back[range.start - start..range.end - end])?,
            )
        })?;
        let message = if pipe.messages.is_some() { available } else { done };
        if flags & MSG_PEEK == 0 {
            pipe.bytes.drain(..message);
            pipe.messages.iter_mut().for_each(|it| _ = it.pop_front());
            pipe.generation += 1;
            self.tasks.note_change();
        }
        Ok((done, message))
    }

    pub(super) fn send_on(&mut self, id: usize, buffers: Buffers, flags: usize) -> Result {
        let ((stream, may_block), total, before) =
            (self.stream(id, flags)?, buffers.len()?, self.tasks.progress());
        let pipe = &mut self.files.pipes[stream.outgoing.ok_or(EBADF)?];
        if !pipe.is_read || !pipe.is_written {
            if flags & MSG_NOSIGNAL == 0 && pipe.messages.is_none() {
                self.raise(SIGPIPE);
            }
            return require(before > 0, EPIPE).map(|()| before);
        }
        require(pipe.messages.is_none() || total <= pipe.capacity, EMSGSIZE)?;
        let is_whole = pipe.messages.is_some() || total <= ATOMIC;
        if is_whole && total.max(pipe.messages.is_some().into()) > pipe.room() {
            return self.wait_to_transfer(may_block, 0);
        }
        let end = total.min(before + pipe.room());
        let mut offset = 0;
        for [address, len] in buffers.parts()? {
            let part = before.clamp(offset, offset + len)..end.clamp(offset, offset + len);
            pipe.bytes.extend(user::bytes(address + (part.start - offset), part.len())?);
            offset += len;
        }
        pipe.messages.iter_mut().for_each(|it| it.push_back(total));
        if end > before || pipe.messages.is_some() {
            pipe.generation += 1;
            self.tasks.note_change();
        }
        if end < total { self.wait_to_transfer(may_block, end) } else { Ok(total) }
    }
}
