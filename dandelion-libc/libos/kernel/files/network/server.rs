//! A function with `server`: it listens, is snapshotted when it waits for a connection, and gets one in each call.
//!
//! Each step begins when no thread can run: first the warm-up requests, then the runtime's preparations, then the
//! snapshot and the call's own request. A connection is kept alive from one request to the next, so a warmed-up server
//! has accepted it before its snapshot.

use alloc::vec::Vec;
use core::cell::Cell;

use dandelion_abi::program::{MAY_WAIT, SERVES};
use dandelion_net::{ENDLESS, Failure, Request, Response};
use dandelion_vfs::clock::SECOND;
use dandelion_vfs::flags::O_RDWR;

use super::{Handle, Role, Socket, addresses};
use crate::errno::{EINVAL, EOPNOTSUPP, EPERM, EPIPE, Result, require};
use crate::kernel::Kernel;
use crate::kernel::files::pipes::MSG_PEEK;
use crate::kernel::files::{Buffers, Object, creation_flags};
use crate::platform::{self, has_flag, manifest};
use crate::user;

/// A response that has begun, and then only sleeps for this long, is taken to be endless.
const MAX_PAUSE: u64 = 10 * SECOND;

/// How long the clock runs on after the warm-up, so that the background work of its requests is not left to every later one.
/// Servers close an idle connection after 5 s.
const SETTLING: u64 = 4 * SECOND;

#[derive(Default)]
pub struct Server {
    /// The first socket that has listened.
    listener: Option<usize>,
    /// Whether the program has looked for a connection there.
    is_awaited: Cell<bool>,
    /// How many requests have begun.
    count: usize,
    /// The socket of the connection, while the server has it open.
    connection: Option<usize>,
    /// The signal by which the runtime wants to hear how far start-up has come, and how often it has been sent.
    signal: usize,
    signals_sent: usize,
    /// How much of [`SETTLING`] has passed.
    settled: u64,
    is_prepared: bool,
    exchange: Option<Exchange>,
    has_answered: bool,
}

struct Exchange {
    request: Request<'static>,
    /// How much of that has been read.
    read: usize,
    response: Response,
    /// Whether it is on a connection that an earlier request has used.
    may_retry: bool,
    paused: u64,
}

fn fail(parts: &[&str]) -> ! {
    platform::log(["dandelion: ", &parts.concat(), "\n"].concat().as_bytes());
    platform::fail(1)
}

impl Server {
    /// Whether the socket `id`, which listens, has a connection to accept.
    pub fn has_connection(&self, id: usize) -> bool {
        let is_first = self.listener == Some(id);
        self.is_awaited.set(self.is_awaited.get() || is_first);
        is_first && self.exchange.is_some() && self.connection.is_none()
    }

    /// What can be read from the socket `id`, or `None` if that connection is over.
    pub fn unread(&self, id: usize) -> Option<[&[u8]; 2]> {
        (self.connection == Some(id)).then_some(())?;
        let Some(Exchange { request, read, .. }) = &self.exchange else { return Some([&[]; 2]) };
        let in_head = request.head.len().min(*read);
        Some([&request.head[in_head..], &request.body[read - in_head..]])
    }

    fn exchange(&mut self, id: usize) -> Option<&mut Exchange> {
        self.exchange.as_mut().filter(|_| self.connection == Some(id))
    }

    pub fn stop_listening(&mut self, id: usize) {
        if self.listener.take_if(|it| *it == id).is_some() {
            self.is_awaited.set(false);
        }
    }
}

impl Kernel {
    fn server(&mut self) -> &mut Server {
        &mut self.network().server
    }

    /// `DANDELION_SYS_SERVER`.
    pub fn describe_server(&mut self, signal: usize) -> Result {
        require(has_flag(SERVES), EPERM)?;
        if signal != 0 {
            self.server().signal = signal;
        }
        Ok(self.is_in_warm_up().into())
    }

    pub fn is_in_warm_up(&mut self) -> bool {
        self.world().is_warming_up && !self.server().is_prepared
    }

    pub(super) fn listen(&mut self, id: usize) -> Result {
        if !has_flag(SERVES) {
            return Err(self.report(&Failure::unsupported(
                "to listen for requests, a function needs `server = true`",
            )));
        }
        let network = self.network();
        let role = &mut network.sockets[id].role;
        require(matches!(role, Role::Unconnected | Role::Listening), EOPNOTSUPP)?;
        *role = Role::Listening;
        network.bind(id, None);
        network.server.listener.get_or_insert(id);
        Ok(0)
    }

    pub(super) fn accept(&mut self, handle: Handle, [address, len, flags]: [usize; 3]) -> Result {
        let (flags, network) = (creation_flags(flags, 0)? | O_RDWR, self.network());
        let Socket { is_v6, local: Some(mut local), role: Role::Listening, .. } =
            network.sockets[handle.id]
        else {
            return Err(EINVAL);
        };
        if !network.server.has_connection(handle.id) {
            return self.wait_for_socket(handle, 0);
        }
        self.files.reserve()?;
        let (network, mut peer) = (self.network(), addresses::loopback(is_v6));
        peer.set_port(network.next_port());
        if address != 0 {
            addresses::write(address, len, peer)?;
        }
        if local.ip().is_unspecified() {
            local.set_ip(peer.ip());
        }
        let socket = Socket::new(is_v6, Role::Accepted);
        let id = network.sockets.insert(Socket { local: Some(local), peer: Some(peer), ..socket });
        network.server.connection = Some(id);
        self.files.install(Object::Socket(id), flags)
    }

    /// Returns `None` if there is nothing to read yet.
    pub(super) fn receive_request(
        &mut self,
        id: usize,
        buffers: Buffers,
        flags: usize,
    ) -> Result<Option<usize>> {
        let Some([head, body]) = self.server().unread(id) else { return Ok(Some(0)) };
        let next = if head.is_empty() { body } else { head };
        if next.is_empty() {
            return Ok((buffers.len()? == 0).then_some(0));
        }
        let done = buffers.fill(next)?;
        if let Some(exchange) = self.server().exchange(id).filter(|_| flags & MSG_PEEK == 0) {
            exchange.read += done;
        }
        Ok(Some(done))
    }

    pub(super) fn send_response(&mut self, id: usize, buffers: Buffers) -> Result {
        let exchange = self.server().exchange(id).ok_or(EPIPE)?;
        for [address, len] in buffers.parts()? {
            if let Err(rule) = exchange.response.write(user::bytes(address, len)?) {
                fail(&["the server's response is not valid HTTP, since ", rule]);
            }
        }
        if exchange.response.is_whole() {
            self.end_exchange();
            self.note_socket_change(id);
        }
        buffers.len()
    }

    /// The server has closed the socket `id`, or stopped writing to it.
    pub(super) fn end_connection(&mut self, id: usize) {
        let server = self.server();
        let Some(exchange) =
            server.connection.take_if(|it| *it == id).and(server.exchange.as_mut())
        else {
            return;
        };
        // Its time-out for idle connections has just expired, as the clock has jumped to the time of the call.
        if core::mem::take(&mut exchange.may_retry) && exchange.read == 0 {
            return self.note_request();
        }
        exchange.response.close();
        if !exchange.response.is_whole() {
            fail(&["the server closed the connection before its response was whole"]);
        }
        self.end_exchange();
    }

    fn end_exchange(&mut self) {
        let server = self.server();
        let Some(Exchange { request, read, response, .. }) = server.exchange.take() else { return };
        if read < request.head.len() + request.body.len() || response.ends_connection() {
            server.connection = None;
        }
        if !self.server().is_prepared {
            return;
        }
        self.server().has_answered = true;
        self.output_whole(response.into_message());
        // What it does after its response could have no effect.
        if !has_flag(MAY_WAIT) {
            self.exit(0);
        }
    }

    /// The exit code for a server that ends with `code`.
    pub fn end_server(&mut self, code: i32) -> i32 {
        let Server { connection, exchange, is_prepared, .. } = self.server();
        // Registration only starts it, with no request.
        let is_only_started = *is_prepared && exchange.is_none();
        if let Some(id) = connection.filter(|_| code == 0) {
            self.end_connection(id);
        }
        if self.server().has_answered {
            return 0;
        } else if code == 0 && !is_only_started {
            fail(&[
                "the server ended before it waited for a connection; have it listen on any port, or remove `server = true`",
            ]);
        }
        code
    }

    /// No thread can run for `timeout`. Takes the next step if that is due, and returns whether it has.
    #[inline(never)]
    pub fn advance_server(&mut self, timeout: Option<u64>) -> bool {
        let (is_waiting, has_inputs) = (self.waits.calls.has_pending(), self.world().has_inputs());
        let server = self.server();
        if let Some(exchange) = &mut server.exchange {
            if exchange.response.has_begun() && !is_waiting {
                exchange.paused = exchange.paused.saturating_add(timeout.unwrap_or(u64::MAX));
            }
            if exchange.paused <= MAX_PAUSE {
                return false;
            }
            exchange.response.refuse(ENDLESS);
            self.end_exchange();
            return true;
        } else if server.has_answered {
            // Its background tasks may finish their calls, but not sleep.
            if is_waiting || timeout.is_some_and(|it| self.waits.is_nap(it)) {
                return false;
            }
            self.exit(0);
        } else if !server.is_awaited.get() {
            return false;
        }
        let total = manifest().warm_up_count * manifest().warm_up_rounds;
        let Server { count, signal, signals_sent, .. } = *server;
        let is_warm = has_inputs || count == total;
        if is_warm && !has_inputs && total > 0 && server.settled <= SETTLING {
            let step = timeout.map_or(u64::MAX, |it| it.max(SECOND / 1000));
            server.settled = server.settled.saturating_add(step);
            if server.settled <= SETTLING {
                return false;
            }
        }
        server.is_prepared = is_warm;
        // The signal comes halfway through the warm-up, and at its end.
        let is_signal_due =
            signal != 0 && signals_sent < if is_warm { 2 } else { (2 * count >= total).into() };
        server.signals_sent = if is_signal_due { 1 + usize::from(is_warm) } else { signals_sent };
        // So that an event loop can get from the signal back to its wait before the snapshot.
        self.world().is_warming_up = !has_inputs && (!is_warm || is_signal_due);
        if is_signal_due {
            let _ = self.kill(0, signal);
        } else if !is_warm {
            self.begin_exchange(platform::warm_up(count % manifest().warm_up_count));
        } else {
            self.world().await_inputs();
            let [item] = platform::input(0) else {
                fail(&["a server takes exactly one `request`, such as `GET /`"]);
            };
            // Its start-up would be in the log of every request.
            platform::clear_log();
            self.begin_exchange(platform::contents(item)[1]);
        }
        true
    }

    fn begin_exchange(&mut self, text: &'static [u8]) {
        let Some(request) = Request::parse(text) else {
            fail(&[
                "the request must begin with a method and a URL or a path, such as `GET /`, and have a head of under 64KiB",
            ]);
        };
        let (server, response) = (self.server(), Response::to(&request));
        let may_retry = server.connection.is_some();
        server.exchange = Some(Exchange { request, read: 0, response, may_retry, paused: 0 });
        server.count += 1;
        self.note_request();
    }

    fn note_request(&mut self) {
        if let Some(id) = self.server().connection.or(self.server().listener) {
            self.note_socket_change(id);
        }
    }

    /// The reply to any call during the warm-up.
    pub fn warm_up_refusal() -> Vec<u8> {
        let texts: [&[u8]; 2] = [b"no call is made for a warm-up request", b""];
        let (mut reply, sets) = (Vec::new(), [texts.into_iter().map(|it| (&b""[..], None, it))]);
        dandelion_abi::message::write(b"invalid_request", sets.into_iter(), |it| {
            reply.extend_from_slice(it)
        });
        reply
    }
}
