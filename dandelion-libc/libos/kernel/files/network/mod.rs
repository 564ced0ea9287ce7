//! Internet sockets, for a function with `calls` or `server`. None leads anywhere: [`dandelion_net`] is the other end of each.

mod addresses;
mod connections;
mod look_ups;
mod options;
mod server;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::net::SocketAddr;

use dandelion_abi::program::{ASKED_SOCKET, MAY_WAIT};
use dandelion_net::{Authority, Failure, Names};
use dandelion_vfs::flags::O_RDWR;

use super::pipes::MSG_DONTWAIT;
use super::sockets::{MSG_OOB, STREAM, TYPE};
use super::{Buffers, Object, creation_flags};
use crate::errno::{
    EADDRNOTAVAIL, EAGAIN, EINVAL, EISCONN, ENOTCONN, EOPNOTSUPP, EPROTONOSUPPORT, Halt, Result,
    require,
};
use crate::kernel::Kernel;
use crate::kernel::numbers::*;
use crate::kernel::slab::Slab;
use crate::kernel::tasks::Wait;
use crate::{platform, user};
pub use addresses::{INET, INET6};
use connections::Connection;

const DATAGRAM: u32 = 2;

/// Linux's first port for a socket that has not been given one, and how many of those there are.
const EPHEMERAL: [u16; 2] = [32768, 28232];

/// It is made with the first socket, so that a function without one has none of it.
#[derive(Default)]
pub struct Network {
    sockets: Slab<Socket>,
    names: Names,
    authority: Option<Authority>,
    /// The socket of each call that is under way.
    calls: BTreeMap<usize, usize>,
    /// Connections that may not have had a request yet.
    silent: Vec<usize>,
    ports: u16,
    server: server::Server,
    /// The last failure that the program has met, and whether it has been asked for.
    last: Option<(Failure, bool)>,
}

struct Socket {
    is_v6: bool,
    local: Option<SocketAddr>,
    peer: Option<SocketAddr>,
    role: Role,
    options: options::Options,
    /// Tells each change from the last, for `epoll`.
    generation: u64,
}

enum Role {
    /// A stream with no connection.
    Unconnected,
    Client(Box<Connection>),
    Listening,
    Accepted,
    /// The answers that it has not read, each with its sender.
    Datagrams(VecDeque<(SocketAddr, Vec<u8>)>),
}

/// What a socket is ready for.
pub struct Readiness {
    pub can_read: bool,
    pub can_write: bool,
    pub has_ended: bool,
    pub generation: u64,
}

/// A socket in a system call.
#[derive(Clone, Copy)]
pub struct Handle {
    id: usize,
    may_block: bool,
}

impl Socket {
    fn new(is_v6: bool, role: Role) -> Self {
        Self { is_v6, local: None, peer: None, role, options: Default::default(), generation: 0 }
    }
}

impl Network {
    pub fn readiness(&self, id: usize) -> Readiness {
        let Socket { role, generation, .. } = &self.sockets[id];
        let (can_read, can_write, has_ended) = match role {
            Role::Unconnected => (false, true, false),
            Role::Client(it) => (it.can_read(), true, it.has_ended()),
            Role::Listening => (self.server.has_connection(id), false, false),
            Role::Accepted => {
                let has_ended = self.server.unread(id).is_none();
                (has_ended || self.available(id) > 0, true, has_ended)
            }
            Role::Datagrams(answers) => (!answers.is_empty(), true, false),
        };
        Readiness { can_read, can_write, has_ended, generation: *generation }
    }

    /// What one read could return.
    pub fn available(&self, id: usize) -> usize {
        match &self.sockets[id].role {
            Role::Unconnected | Role::Listening => 0,
            Role::Accepted => {
                self.server.unread(id).map_or(0, |[head, body]| head.len() + body.len())
            }
            Role::Client(connection) => connection.unread().len(),
            Role::Datagrams(answers) => answers.front().map_or(0, |it| it.1.len()),
        }
    }

    /// Gives a socket an address and a port, as far as it has none.
    fn bind(&mut self, id: usize, address: Option<SocketAddr>) {
        let Socket { is_v6, local, .. } = self.sockets[id];
        let mut local = local.or(address).unwrap_or(addresses::loopback(is_v6));
        if local.port() == 0 {
            local.set_port(self.next_port());
        }
        self.sockets[id].local = Some(local);
    }

    fn next_port(&mut self) -> u16 {
        self.ports = (self.ports + 1) % EPHEMERAL[1];
        EPHEMERAL[0] + self.ports
    }
}

impl Kernel {
    fn network(&mut self) -> &mut Network {
        self.files.network.get_or_insert_default()
    }

    pub(super) fn open_socket(&mut self, is_v6: bool, kind: usize, protocol: usize) -> Result {
        let flags = creation_flags(kind, TYPE)? | O_RDWR;
        let role = match ((kind & TYPE) as u32, protocol as u32) {
            (STREAM, 0 | 6) => Role::Unconnected,
            (DATAGRAM, 0 | 17) => Role::Datagrams(VecDeque::new()),
            _ => return Err(EPROTONOSUPPORT),
        };
        self.files.reserve()?;
        let id = self.network().sockets.insert(Socket::new(is_v6, role));
        self.files.install(Object::Socket(id), flags)
    }

    pub(super) fn close_socket(&mut self, id: usize) {
        match self.network().sockets.remove(id).map(|it| it.role) {
            Some(Role::Client(connection)) => self.hang_up(&connection),
            Some(Role::Listening) => self.network().server.stop_listening(id),
            Some(Role::Accepted) => self.end_connection(id),
            _ => {}
        }
    }

    /// The internet socket that is open as `descriptor`.
    pub fn socket_handle(&mut self, descriptor: usize) -> Option<Handle> {
        let description = self.files.get(descriptor).ok()?;
        let Object::Socket(id) = description.object else { return None };
        Some(Handle { id, may_block: description.may_block() })
    }

    /// The file of trusted roots, which has only the context's own.
    pub(super) fn trusted_roots(&mut self) -> Vec<u8> {
        let authority = &mut self.files.network.get_or_insert_default().authority;
        authority.get_or_insert_with(|| Authority::new(self.vfs.host.secret_key())).roots()
    }

    /// Prints the reason for a failure, since an error number cannot hold it.
    fn report(&mut self, failure: &Failure) -> Halt {
        if self.network().last.as_ref().is_none_or(|(last, _)| last != failure) {
            platform::log(&[b"dandelion: ", failure.reason.as_bytes(), b"\n"].concat());
        }
        self.network().last = Some((failure.clone(), false));
        Halt::Errno(failure.errno)
    }

    /// `DANDELION_SYS_REASON`.
    pub fn reason(&mut self, errno: usize, address: usize, room: usize) -> Result {
        match self.files.network.as_mut().and_then(|it| it.last.as_mut()) {
            Some((failure, is_told @ false)) if errno as u32 == failure.errno.into() => {
                *is_told = true;
                user::put(
                    address,
                    &failure.reason.as_bytes()[..failure.reason.floor_char_boundary(room)],
                )
            }
            _ => Ok(0),
        }
    }

    /// Serves the system call with this `number`, whose first argument is an internet socket.
    #[inline(never)]
    pub fn serve_socket(&mut self, handle: Handle, number: usize, all: [usize; 6]) -> Result {
        let ([_, b, c, d, e, f], id) = (all, handle.id);
        let socket = &mut self.network().sockets[id];
        match number {
            CONNECT => self.connect(id, b, c),
            BIND => {
                let address = addresses::read(b, c, socket.is_v6)?;
                require(socket.local.is_none(), EINVAL)?;
                require(
                    address.ip().is_unspecified() || address.ip().to_canonical().is_loopback(),
                    EADDRNOTAVAIL,
                )?;
                self.network().bind(id, Some(address));
                Ok(0)
            }
            LISTEN => self.listen(id),
            ACCEPT => self.accept(handle, [b, c, 0]),
            ACCEPT4 => self.accept(handle, [b, c, d]),
            SENDTO => self.send_to(handle, Buffers::One(b, c), d, [e, f]),
            SENDMSG => self.send_message(handle, b, c),
            SENDMMSG => {
                // Each is a message and then its length.
                for (header, sent) in (b..).step_by(64).zip(0..c as u32 as usize) {
                    match self.send_message(handle, header, d) {
                        Ok(len) => _ = user::write(header + 56, len as u32)?,
                        Err(error) => return require(sent > 0, error).map(|()| sent),
                    }
                }
                Ok(c as u32 as usize)
            }
            RECVFROM => self.receive_from(handle, Buffers::One(b, c), d, [e, f]),
            RECVMSG => {
                let [address, _, parts, count] = user::read::<[usize; 4]>(b)?;
                let done =
                    self.receive_from(handle, Buffers::Many(parts, count), c, [address, b + 8])?;
                user::write(b + 40, 0_usize).and(user::write(b + 48, 0_u32)).map(|_| done)
            }
            SHUTDOWN if b as u32 > 2 => Err(EINVAL),
            SHUTDOWN if matches!(socket.role, Role::Accepted) => {
                if b as u32 != 0 {
                    self.end_connection(id);
                }
                self.note_socket_change(id);
                Ok(0)
            }
            SHUTDOWN => self.shut_connection(id, b),
            GETSOCKNAME => {
                addresses::write(b, c, socket.local.unwrap_or(addresses::unspecified(socket.is_v6)))
            }
            GETPEERNAME => addresses::write(b, c, socket.peer.ok_or(ENOTCONN)?),
            GETSOCKOPT => socket.option([b as u32, c as u32], d, e),
            SETSOCKOPT => socket.options.set([b as u32, c as u32], d, e as u32 as usize),
            _ => Err(EINVAL),
        }
    }

    fn connect(&mut self, id: usize, address: usize, len: usize) -> Result {
        if matches!(self.network().sockets[id].role, Role::Unconnected) {
            self.require_calls()?;
        }
        let network = self.network();
        let socket = &mut network.sockets[id];
        if matches!(socket.role, Role::Datagrams(_)) && user::read::<u16>(address)? == 0 {
            socket.peer = None;
            return Ok(0);
        }
        let peer = addresses::read(address, len, socket.is_v6)?;
        match socket.role {
            Role::Client(_) | Role::Listening | Role::Accepted => return Err(EISCONN),
            Role::Datagrams(_) => {}
            Role::Unconnected => {
                socket.role = Role::Client(Connection::new(peer, &network.names).into());
                network.silent.push(id);
            }
        }
        (socket.peer, socket.generation) = (Some(peer), socket.generation + 1);
        network.bind(id, None);
        Ok(0)
    }

    fn send_message(&mut self, handle: Handle, header: usize, flags: usize) -> Result {
        let [address, len, parts, count, _, control_len] = user::read::<[usize; 6]>(header)?;
        require(control_len == 0, EOPNOTSUPP)?;
        self.send_to(handle, Buffers::Many(parts, count), flags, [address, len])
    }

    pub(super) fn send_to(
        &mut self,
        Handle { id, .. }: Handle,
        buffers: Buffers,
        flags: usize,
        address: [usize; 2],
    ) -> Result {
        require(flags & MSG_OOB == 0, EOPNOTSUPP)?;
        match self.network().sockets[id].role {
            Role::Unconnected | Role::Listening => Err(ENOTCONN),
            Role::Accepted => self.send_response(id, buffers),
            Role::Client(_) => self.send_request(id, buffers, flags),
            Role::Datagrams(_) => self.send_query(id, buffers, address),
        }
    }

    pub(super) fn receive_from(
        &mut self,
        handle @ Handle { id, .. }: Handle,
        buffers: Buffers,
        flags: usize,
        [address, len]: [usize; 2],
    ) -> Result {
        require(flags & MSG_OOB == 0, EINVAL)?;
        let no_sender = || user::write_optional(if address == 0 { 0 } else { len }, 0_u32);
        let done = match self.network().sockets[id].role {
            Role::Unconnected | Role::Listening => return Err(ENOTCONN),
            Role::Client(_) => {
                no_sender().and_then(|_| self.receive_response(id, buffers, flags))?
            }
            Role::Accepted => no_sender().and_then(|_| self.receive_request(id, buffers, flags))?,
            Role::Datagrams(_) => self.receive_answer(id, buffers, flags, [address, len])?,
        };
        done.map_or_else(|| self.wait_for_socket(handle, flags), Ok)
    }

    /// Ends a call that has nothing to read or to accept yet.
    fn wait_for_socket(&mut self, Handle { id, may_block }: Handle, flags: usize) -> Result {
        if may_block && flags & MSG_DONTWAIT == 0 {
            let timeout = self.network().sockets[id].options.receive_timeout();
            self.wait(Wait::Transfer, timeout)?;
        }
        self.tasks.give_way();
        Err(EAGAIN)
    }

    /// Fails in a server that has no `calls`.
    fn require_calls(&mut self) -> Result<()> {
        if platform::has_flag(MAY_WAIT) {
            return Ok(());
        }
        platform::note_asked(ASKED_SOCKET);
        let reason = "to make requests, a function needs `calls = [\"system_HTTP\"]`";
        // `ENETUNREACH`.
        Err(self.report(&Failure { errno: 101, reason: reason.into() }))
    }

    fn note_socket_change(&mut self, id: usize) {
        self.network().sockets[id].generation += 1;
        self.tasks.note_change();
    }
}
