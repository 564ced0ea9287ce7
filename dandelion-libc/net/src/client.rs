//! A connection that the program has opened. Each request on it becomes a call of `system_HTTP`, and the reply a response.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use dandelion_abi::Data;
use dandelion_abi::message::{self, Message};

use crate::http::{Body, FRAMING, Head, Malformed, take_head};
use crate::tls::{self, Authority, Session};
use crate::{Failure, Names};

/// Requests to this host are answered at once, with `{}`. A runtime warms up its clients on it, before the snapshot.
pub const REHEARSAL_HOST: &str = "rehearsal.dandelion.invalid";

const NOT_HTTP: &str = "a function's connections carry only HTTP and HTTPS";

/// The server's end of a connection.
pub struct Client {
    address: SocketAddr,
    /// The name that was looked up for that address.
    name: Option<String>,
    tls: Option<Box<Session>>,
    has_bytes: bool,
    /// Whether a whole request line has come.
    is_http: bool,
    /// What the program has written, decrypted, and has not been read as a request.
    backlog: Vec<u8>,
    state: State,
    /// What the program is to read.
    pub output: Vec<u8>,
}

enum State {
    Head(Vec<u8>),
    /// The request so far, as `system_HTTP` takes it.
    Body(Exchange, Vec<u8>, Body),
    Sent(Exchange),
    Closed,
}

/// What a request means for its response.
#[derive(Clone, Copy)]
struct Exchange {
    is_head: bool,
    is_get: bool,
    is_last: bool,
}

impl Client {
    /// A connection to `address`, which may stand for one of `names`.
    pub fn new(address: SocketAddr, names: &Names) -> Self {
        Self {
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            name: names.name_of(address.ip()).map(ToOwned::to_owned),
            tls: None,
            has_bytes: false,
            is_http: false,
            backlog: Vec::new(),
            state: State::Head(Vec::new()),
            output: Vec::new(),
        }
    }

    /// Whether the program has yet to begin its first request.
    pub fn is_silent(&self) -> bool {
        !self.is_http
    }

    /// Whether nothing will be added to the output.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Whether the call that is under way changes nothing, and so may be cancelled.
    pub fn awaits_a_read(&self) -> bool {
        matches!(self.state, State::Sent(it) if it.is_get || it.is_head)
    }

    /// The failure for a program that waits for the server to speak first.
    pub fn silence(&self) -> Failure {
        self.unsupported(&format!(
            "the program waits without having sent a request, and {NOT_HTTP}"
        ))
    }

    /// Takes bytes that the program has written.
    pub fn write<'a>(
        &mut self,
        bytes: &[u8],
        authority: impl FnOnce() -> &'a Authority,
    ) -> Result<(), Failure> {
        if !self.has_bytes && bytes.first() == Some(&tls::HANDSHAKE) {
            let is_local = self.address.ip().is_loopback();
            let name = self.name.as_deref().or(is_local.then_some("localhost"));
            self.tls = Some(Session::new(authority(), name, self.address.ip()).into());
        }
        self.has_bytes |= !bytes.is_empty();
        match &mut self.tls {
            None => self.backlog.extend_from_slice(bytes),
            Some(tls) => (tls.receive(bytes, &mut self.backlog, &mut self.output))
                .map_err(|reason| self.unsupported(reason))?,
        }
        Ok(())
    }

    /// The next call to make, as a [`message`]. There is none until the last has had its [reply](Self::reply).
    pub fn next_call(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut backlog = core::mem::take(&mut self.backlog);
        let mut input = &backlog[..];
        let request = self.read_request(&mut input)?;
        if !input.is_empty() {
            backlog.drain(..backlog.len() - input.len());
            self.backlog = backlog;
        }
        if request.is_some() && self.name.as_deref() == Some(REHEARSAL_HOST) {
            self.respond(Head(b"HTTP/1.1 200 OK\ncontent-type: application/json\n"), b"{}");
            return Ok(None);
        }
        Ok(request.map(|request| {
            let mut call = Vec::with_capacity(request.len() + 64);
            let sets = [[(&b""[..], None, &request[..])].into_iter()].into_iter();
            message::write(b"system_HTTP", sets, |piece| call.extend_from_slice(piece));
            call
        }))
    }

    fn read_request(&mut self, input: &mut &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        if let State::Head(head) = &mut self.state {
            let (is_whole, head) = (take_head(head, input), core::mem::take(head));
            self.check_protocol(&head)?;
            self.state = match is_whole.map_err(|it| self.malformed(it))? {
                true => self.begin_request(Head(&head))?,
                false => State::Head(head),
            };
        }
        let State::Body(exchange, request, body) = &mut self.state else { return Ok(None) };
        match body.take(input, request) {
            Ok(false) => Ok(None),
            Ok(true) => {
                let request = core::mem::take(request);
                self.state = State::Sent(*exchange);
                Ok(Some(request))
            }
            Err(error) => Err(self.malformed(error)),
        }
    }

    /// Fails as soon as the start of a `head` cannot be that of an HTTP/1 request.
    fn check_protocol(&mut self, head: &[u8]) -> Result<(), Failure> {
        let ([method, _, version], has_line) = (Head(head).first_line(), head.contains(&b'\n'));
        if version == b"HTTP/2.0" {
            return Err(self.unsupported(tls::ONLY_HTTP_1));
        } else if !method.iter().all(|it| it.is_ascii_alphabetic() || b"-_".contains(it))
            || has_line && !matches!(version, b"HTTP/1.1" | b"HTTP/1.0")
        {
            return Err(self.unsupported(&format!("this is another protocol, and {NOT_HTTP}")));
        }
        self.is_http |= has_line;
        Ok(())
    }

    fn begin_request(&mut self, head: Head<'_>) -> Result<State, Failure> {
        let [method, target, version] = head.first_line();
        if !target.starts_with(b"/") {
            return Err(self.unsupported("a function cannot use a proxy; remove that setting"));
        } else if head.lists("upgrade", "websocket") {
            return Err(self.unsupported(&format!("this is a WebSocket, and {NOT_HTTP}")));
        }
        let (scheme, host) =
            (if self.tls.is_some() { "https" } else { "http" }, self.host_for(head)?);
        let origin = format!(" {scheme}://{host}:{}", self.address.port());
        // The program follows redirects itself, if it wants to.
        let mut request =
            [method, origin.as_bytes(), target, b"\r\nDandelion-Redirects: 0\r\n"].concat();
        head.write_headers(&FRAMING, &mut request);
        request.extend(b"\r\n");
        let body = Body::after(head).map_err(|it| self.malformed(it))?.unwrap_or(Body::Bytes(0));
        if let Body::Bytes(length) = body {
            // Without the room, it fails only if that much is really written.
            let _ = request.try_reserve_exact(length);
        }
        if head.lists("expect", "100-continue") {
            self.send(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
        let is_last = version == b"HTTP/1.0"
            || head.lists("connection", "close")
            || self.name.as_deref() == Some(REHEARSAL_HOST);
        Ok(State::Body(
            Exchange { is_head: method == b"HEAD", is_get: method == b"GET", is_last },
            request,
            body,
        ))
    }

    /// The host as a URL has it.
    fn host(&self) -> String {
        match (&self.name, self.address.ip()) {
            (Some(name), _) => name.clone(),
            (None, IpAddr::V4(address)) => address.to_string(),
            (None, IpAddr::V6(address)) => format!("[{address}]"),
        }
    }

    /// The worker sends the URL's host as `Host`, so the two must agree.
    fn host_for(&self, head: Head<'_>) -> Result<String, Failure> {
        let Some(stated) = head.get("host").map(String::from_utf8_lossy) else {
            return Ok(self.host());
        };
        let without_port = stated.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let stated = without_port.map_or(&*stated, |(host, _)| host).trim_end_matches('.');
        if self.address.ip().is_loopback() && stated.eq_ignore_ascii_case("localhost") {
            Ok("localhost".into())
        } else if stated.eq_ignore_ascii_case(&self.host())
            || stated.trim_matches(['[', ']']).parse() == Ok(self.address.ip())
        {
            Ok(self.host())
        } else {
            Err(self
                .unsupported("the request's Host header names another host; put that in the URL"))
        }
    }

    /// Takes the reply to the last call.
    pub fn reply(&mut self, reply: &[u8]) -> Result<(), Failure> {
        let message = Message::parse(reply);
        let items = message.iter().flat_map(Message::sets).flatten();
        let mut texts = items.map(|item| if let Data::Here(data) = item.data { data } else { &[] });
        let [first, second] = [(); 2].map(|()| texts.next().unwrap_or_default());
        let errno = match message.map(|it| it.name) {
            Some(b"") => {
                self.respond(Head(second), first);
                return Ok(());
            }
            // `ECONNREFUSED` for what was not sent, `ETIMEDOUT`, and `ECONNABORTED`.
            Some(b"host_not_allowed" | b"invalid_request") => 111,
            Some(b"timeout") => 110,
            _ => 103,
        };
        Err(Failure { errno, reason: String::from_utf8_lossy(first).into() })
    }

    fn respond(&mut self, head: Head<'_>, body: &[u8]) {
        let State::Sent(Exchange { is_head, is_last, .. }) = self.state else { return };
        let [_, status, reason] = head.first_line();
        // Such a response has no body, and its length is that of another.
        let keeps_length = is_head || matches!(status, b"204" | b"304");
        let mut text = [b"HTTP/1.1 ", status, b" ", reason, b"\r\n"].concat();
        head.write_headers(&FRAMING[keeps_length.into()..], &mut text);
        if !keeps_length {
            text.extend(format!("content-length: {}\r\n", body.len()).bytes());
        }
        text.extend(if is_last { &b"connection: close\r\n\r\n"[..] } else { b"\r\n" });
        self.output.reserve_exact(text.len() + body.len() + body.len() / 512 + 128);
        self.send(&text);
        self.send(body);
        self.state = if is_last { State::Closed } else { State::Head(Vec::new()) };
        if let Some(tls) = self.tls.as_mut().filter(|_| is_last) {
            tls.close(&mut self.output);
        }
    }

    fn send(&mut self, bytes: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.send(bytes, &mut self.output),
            None => self.output.extend_from_slice(bytes),
        }
    }

    fn malformed(&self, Malformed(rule): Malformed) -> Failure {
        self.unsupported(&format!("the request is not valid HTTP, since {rule}"))
    }

    fn unsupported(&self, reason: &str) -> Failure {
        Failure::unsupported(format!("{}:{}: {reason}", self.host(), self.address.port()))
    }
}
