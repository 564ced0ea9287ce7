//! The connections that a program opens, and the calls of `system_HTTP` that they make.

use alloc::vec::Vec;
use core::net::SocketAddr;

use dandelion_abi::wait::Records;
use dandelion_net::{Authority, Client, Failure, Names};

use super::{Network, Role};
use crate::errno::{ENOTCONN, EPIPE, Result};
use crate::kernel::Kernel;
use crate::kernel::endings::out_of_memory;
use crate::kernel::files::Buffers;
use crate::kernel::files::pipes::{MSG_NOSIGNAL, MSG_PEEK};
use crate::kernel::tasks::SIGPIPE;
use crate::user;

/// A large write is taken in pieces of this size, so that it is not all copied twice.
const PIECE: usize = 64 << 10;

pub struct Connection {
    client: Client,
    /// How much of the client's output has been read.
    read: usize,
    call: Option<usize>,
    /// Every later transfer fails with it.
    failure: Option<Failure>,
    /// Whether the program has waited before sending a request. A read then fails, unless a write comes first.
    is_overdue: bool,
    /// Whether the program has shut it for reading, and for writing.
    is_shut: [bool; 2],
}

impl Connection {
    pub fn new(peer: SocketAddr, names: &Names) -> Self {
        let client = Client::new(peer, names);
        Self { client, read: 0, call: None, failure: None, is_overdue: false, is_shut: [false; 2] }
    }

    pub fn unread(&self) -> &[u8] {
        &self.client.output[self.read..]
    }

    pub fn errno(&self) -> u16 {
        self.failure.as_ref().map_or(0, |it| it.errno)
    }

    /// Whether a read gives the end of the stream, after what is there. A server closes once its client has.
    pub fn has_ended(&self) -> bool {
        self.failure.is_none()
            && (self.client.has_ended()
                || self.is_shut[0]
                || self.is_shut[1] && self.call.is_none())
    }

    pub fn can_read(&self) -> bool {
        !self.unread().is_empty() || self.failure.is_some() || self.is_overdue || self.has_ended()
    }
}

impl Network {
    fn connection(&mut self, id: usize) -> Result<&mut Connection> {
        match self.sockets.get_mut(id).map(|it| &mut it.role) {
            Some(Role::Client(connection)) => Ok(connection),
            _ => Err(ENOTCONN),
        }
    }
}

impl Kernel {
    pub(super) fn send_request(&mut self, id: usize, buffers: Buffers, flags: usize) -> Result {
        let connection = self.network().connection(id)?;
        if connection.is_shut[1] {
            if flags & MSG_NOSIGNAL == 0 {
                self.raise(SIGPIPE);
            }
            return Err(EPIPE);
        } else if core::mem::take(&mut connection.is_overdue) {
            self.network().silent.push(id);
        }
        for [address, len] in buffers.parts()? {
            for piece in user::bytes(address, len)?.chunks(PIECE) {
                let Network { sockets, authority, .. } =
                    &mut **self.files.network.get_or_insert_default();
                if let Role::Client(connection) = &mut sockets[id].role
                    && connection.failure.is_none()
                {
                    let new = || Authority::new(self.vfs.host.secret_key());
                    connection.failure =
                        connection.client.write(piece, || authority.get_or_insert_with(new)).err();
                }
                self.start_next_call(id)?;
            }
        }
        self.note_socket_change(id);
        match self.network().connection(id)?.failure.clone() {
            Some(failure) => Err(self.report(&failure)),
            None => buffers.len(),
        }
    }

    fn start_next_call(&mut self, id: usize) -> Result<()> {
        let is_warming_up = self.is_in_warm_up();
        let connection = self.network().connection(id)?;
        match connection.failure.clone().map_or_else(|| connection.client.next_call(), Err) {
            Ok(None) => {}
            Ok(Some(_)) if is_warming_up => {
                connection.failure = connection.client.reply(&Self::warm_up_refusal()).err();
            }
            Ok(Some(call)) => {
                let Some(number) = self.start_call(&call) else {
                    let reason =
                        "there is no room for the request; send less at once, or raise `memory`";
                    self.network().connection(id)?.failure =
                        Some(Failure { errno: 12, reason: reason.into() });
                    return Err(out_of_memory());
                };
                self.network().calls.insert(number, id);
                self.network().connection(id)?.call = Some(number);
            }
            Err(failure) => connection.failure = Some(failure),
        }
        Ok(())
    }

    /// Returns `None` if there is nothing to read yet.
    pub(super) fn receive_response(
        &mut self,
        id: usize,
        buffers: Buffers,
        flags: usize,
    ) -> Result<Option<usize>> {
        let connection = self.network().connection(id)?;
        if connection.unread().is_empty() && buffers.len()? > 0 {
            if connection.is_overdue && !connection.has_ended() {
                connection.failure.get_or_insert_with(|| connection.client.silence());
            }
            return match connection.failure.clone() {
                Some(failure) => Err(self.report(&failure)),
                None => Ok(connection.has_ended().then_some(0)),
            };
        }
        let done = buffers.fill(connection.unread())?;
        connection.read += if flags & MSG_PEEK == 0 { done } else { 0 };
        if connection.unread().is_empty() {
            // What is left in the heap would be a part of every later continuation.
            connection.client.output.fill(0);
            core::hint::black_box(&connection.client.output);
            (connection.client.output, connection.read) = (Vec::new(), 0);
        }
        Ok(Some(done))
    }

    pub(super) fn shut_connection(&mut self, id: usize, how: usize) -> Result {
        let is_shut = &mut self.network().connection(id)?.is_shut;
        *is_shut = [is_shut[0] || how as u32 != 1, is_shut[1] || how as u32 != 0];
        self.note_socket_change(id);
        Ok(0)
    }

    pub(super) fn hang_up(&mut self, connection: &Connection) {
        if let Some(number) = connection.call {
            self.network().calls.remove(&number);
            // On a real socket it would be on its way by now.
            match connection.client.awaits_a_read() {
                true => _ = self.waits.calls.close(number),
                false => self.waits.calls.detach(number),
            }
        }
    }

    /// Passes those of `replies` that are for connections on to them.
    pub fn deliver_responses(&mut self, replies: Records<'_>) {
        for (number, reply) in replies {
            let Some(network) = &mut self.files.network else { return };
            let Some(id) = network.calls.remove(&number) else { continue };
            self.waits.calls.close(number);
            if let Ok(connection) = network.connection(id) {
                let failure = connection.client.reply(reply).err();
                (connection.call, connection.failure) =
                    (None, connection.failure.take().or(failure));
                let _ = self.start_next_call(id);
                self.note_socket_change(id);
            }
        }
    }

    /// No thread can run. So one that reads from a connection without a request expects the server to speak first, as in
    /// SMTP or MySQL. Returns whether there is such a connection.
    pub fn wake_silent_connections(&mut self) -> bool {
        let mut any = false;
        while let Some(id) = self.files.network.as_mut().and_then(|it| it.silent.pop()) {
            if let Some(connection) =
                self.network().connection(id).ok().filter(|it| it.client.is_silent())
            {
                (connection.is_overdue, any) = (true, true);
                self.note_socket_change(id);
            }
        }
        any
    }
}
