//! The one connection that a server is given: its request as a client would send it, and its response as an item.

use alloc::format;
use alloc::vec::Vec;

use crate::http::{Body, FRAMING, Head, Malformed, take_head};

/// Why a response is refused that would never be whole.
pub const ENDLESS: &str = "the response is an endless stream, but here it is sent only once it is whole; \
                           end it, and have the client ask again";

/// A stream of events that is longer than this is taken to be endless.
const MAX_EVENTS: usize = 16 << 20;

/// A request in HTTP/1.1.
pub struct Request<'a> {
    /// Its request line, its headers and the empty line.
    pub head: Vec<u8>,
    /// Its body.
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    /// Reads the text that `system_HTTP` takes. In place of a URL, it may have only a path.
    pub fn parse(mut text: &'a [u8]) -> Option<Self> {
        let mut lines = Vec::new();
        take_head(&mut lines, &mut text).ok()?;
        let (given, body) = (Head(&lines), text);
        let (method, url) = match given.first_line() {
            [url, b"", _] => (&b"GET"[..], url),
            [method, url, b"" | b"HTTP/1.0" | b"HTTP/1.1"] => (method, url),
            _ => return None,
        };
        let (host, path) = match url.strip_prefix(b"http://").or(url.strip_prefix(b"https://")) {
            Some(rest) => {
                rest.split_at(rest.iter().position(|it| b"/?".contains(it)).unwrap_or(rest.len()))
            }
            None => url.starts_with(b"/").then_some((&b"localhost"[..], url))?,
        };
        method.iter().all(|it| it.is_ascii_uppercase() || *it == b'-').then_some(())?;
        let mut head = [method, if path.starts_with(b"/") { b" " } else { b" /" }].concat();
        for &byte in path {
            if byte.is_ascii_graphic() {
                head.push(byte)
            } else {
                head.extend(format!("%{byte:02X}").bytes())
            }
        }
        head.extend(b" HTTP/1.1\r\n");
        if given.get("host").is_none() {
            head.extend([b"host: ", host, b"\r\n"].concat());
        }
        given.write_headers(&FRAMING, &mut head);
        if !body.is_empty() || given.get("content-length").is_some() {
            head.extend(format!("content-length: {}\r\n", body.len()).bytes());
        }
        head.extend(b"\r\n");
        Some(Self { head, body })
    }
}

/// Collects a response, as a head and a plain body.
pub struct Response {
    is_for_head: bool,
    message: Vec<u8>,
    state: State,
    limit: usize,
    ends_connection: bool,
}

enum State {
    Head(Vec<u8>),
    /// With no framing, it lasts until the connection is closed.
    Body(Option<Body>),
    Whole,
}

impl Response {
    /// The response to `request`, of which nothing has come yet.
    pub fn to(request: &Request<'_>) -> Self {
        let is_for_head = request.head.starts_with(b"HEAD ");
        Self {
            is_for_head,
            message: Vec::new(),
            state: State::Head(Vec::new()),
            limit: usize::MAX,
            ends_connection: false,
        }
    }

    /// Whether its head has come.
    pub fn has_begun(&self) -> bool {
        !matches!(self.state, State::Head(_))
    }

    /// Whether all of it has.
    pub fn is_whole(&self) -> bool {
        matches!(self.state, State::Whole)
    }

    /// Whether no further request can follow it on its connection.
    pub fn ends_connection(&self) -> bool {
        self.ends_connection
    }

    /// What has come.
    pub fn into_message(self) -> Vec<u8> {
        self.message
    }

    /// Takes bytes that the server has written. The error is the rule that they break.
    pub fn write(&mut self, mut input: &[u8]) -> Result<(), &'static str> {
        self.take(&mut input).map_err(|Malformed(rule)| rule)?;
        if self.message.len() > self.limit {
            self.refuse(ENDLESS);
        }
        Ok(())
    }

    fn take(&mut self, input: &mut &[u8]) -> Result<(), Malformed> {
        while let State::Head(head) = &mut self.state {
            if !take_head(head, input)? {
                return Ok(());
            }
            let head = core::mem::take(head);
            self.begin(Head(&head))?;
        }
        let is_whole = match &mut self.state {
            State::Body(Some(body)) => body.take(input, &mut self.message)?,
            State::Body(None) => {
                self.message.extend_from_slice(input);
                false
            }
            State::Head(_) | State::Whole => false,
        };
        if is_whole {
            self.state = State::Whole;
        }
        Ok(())
    }

    fn begin(&mut self, head: Head<'_>) -> Result<(), Malformed> {
        let [b"HTTP/1.0" | b"HTTP/1.1", status @ [_, _, _], reason] = head.first_line() else {
            return Err(Malformed("it does not begin with a status line"));
        };
        if status == b"101" {
            self.refuse("the server switches to a WebSocket, but here a request has only one response; use plain requests");
        }
        if status.starts_with(b"1") {
            return Ok(());
        }
        self.message = [b"HTTP/1.1 ", status, b" ", reason, b"\r\n"].concat();
        // Servers cache the date, and this one's is that of its snapshot. Whoever sends the response adds a new one.
        let mut left_out = FRAMING;
        left_out[0] = "date";
        head.write_headers(&left_out, &mut self.message);
        self.message.extend(b"\r\n");
        self.ends_connection = head.0.starts_with(b"HTTP/1.0") || head.lists("connection", "close");
        let is_empty = self.is_for_head || matches!(status, b"204" | b"304");
        let body = if is_empty { Some(Body::Bytes(0)) } else { Body::after(head)? };
        match body {
            // Without the room, it fails only if that much is really written.
            Some(Body::Bytes(length)) => _ = self.message.try_reserve_exact(length),
            _ if head
                .get("content-type")
                .is_some_and(|it| it.starts_with(b"text/event-stream")) =>
            {
                self.limit = MAX_EVENTS
            }
            _ => {}
        }
        self.state = State::Body(body);
        Ok(())
    }

    /// Says that the server has closed the connection.
    pub fn close(&mut self) {
        if let State::Body(None) = self.state {
            self.state = State::Whole;
        }
    }

    /// Replaces it with a 501 that gives the `reason`.
    pub fn refuse(&mut self, reason: &str) {
        self.message =
            format!("HTTP/1.1 501 Not Implemented\r\ncontent-type: text/plain\r\n\r\n{reason}\n")
                .into();
        (self.state, self.ends_connection) = (State::Whole, true);
    }
}
