//! Datagram sockets, which reach only the made-up name server of `/etc/resolv.conf`.

use alloc::format;
use alloc::vec::Vec;

use dandelion_net::Failure;

use super::{Role, addresses};
use crate::errno::{EDESTADDRREQ, Result};
use crate::kernel::Kernel;
use crate::kernel::files::Buffers;
use crate::kernel::files::pipes::MSG_PEEK;
use crate::user;

/// Later answers are dropped, as from a full buffer.
const MAX_UNREAD: usize = 256;

impl Kernel {
    pub(super) fn send_query(
        &mut self,
        id: usize,
        buffers: Buffers,
        [to, len]: [usize; 2],
    ) -> Result {
        self.require_calls()?;
        let network = self.network();
        let socket = &mut network.sockets[id];
        let server = match to {
            0 => socket.peer.ok_or(EDESTADDRREQ)?,
            _ => addresses::read(to, len, socket.is_v6)?,
        };
        if server.port() != 53 || !server.ip().to_canonical().is_loopback() {
            let reason = format!("{server}: a function cannot send UDP, but only HTTP and HTTPS");
            return Err(self.report(&Failure::unsupported(reason)));
        }
        let mut query = Vec::new();
        for [address, len] in buffers.parts()? {
            query.extend_from_slice(user::bytes(address, len)?);
        }
        if let Role::Datagrams(answers) = &mut socket.role
            && answers.len() < MAX_UNREAD
        {
            answers.extend(network.names.answer(&query).map(|answer| (server, answer)));
        }
        network.bind(id, None);
        self.note_socket_change(id);
        Ok(query.len())
    }

    /// Returns `None` if there is nothing to read yet.
    pub(super) fn receive_answer(
        &mut self,
        id: usize,
        buffers: Buffers,
        flags: usize,
        [address, len]: [usize; 2],
    ) -> Result<Option<usize>> {
        let Role::Datagrams(answers) = &mut self.network().sockets[id].role else {
            return Ok(None);
        };
        let Some((sender, answer)) = answers.front() else { return Ok(None) };
        if address != 0 {
            addresses::write(address, len, *sender)?;
        }
        let done = buffers.fill(answer)?;
        if flags & MSG_PEEK == 0 {
            answers.pop_front();
        }
        Ok(Some(done))
    }
}
