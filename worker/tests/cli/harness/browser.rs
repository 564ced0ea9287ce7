//! A bare client for routes, which sends exactly the bytes that it is given.

use std::io::Write;
use std::net::TcpStream;

use super::{TIMEOUT, Worker, drain};

/// A response, with everything up to the end of the connection as its body.
#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Page {
    /// Sends `request` to the server at `url`.
    pub fn fetch(url: &str, request: &[u8]) -> Self {
        let mut stream = TcpStream::connect(url.strip_prefix("http://").unwrap()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(request).unwrap();
        let mut head = drain(stream);
        let end = head.windows(4).position(|it| it == b"\r\n\r\n").expect("a whole head");
        let body = head.split_off(end + 4);
        let head = String::from_utf8_lossy(&head).into_owned();
        Self { status: head[9..12].parse().unwrap(), head, body }
    }

    /// `line` is a method and a path, and each of the `headers` ends in CRLF. Unless they start with one,
    /// the host is `a.test`.
    pub fn ask(url: &str, line: &str, headers: &str, body: impl AsRef<[u8]>) -> Self {
        let (body, host) = (body.as_ref(), "host: a.test\r\n");
        let host = if headers.starts_with("host:") { "" } else { host };
        let length = (!body.is_empty()).then(|| format!("content-length: {}\r\n", body.len()));
        let length = length.unwrap_or_default();
        let head = format!("{line} HTTP/1.1\r\n{host}{headers}{length}connection: close\r\n\r\n");
        Self::fetch(url, &[head.as_bytes(), body].concat())
    }

    /// The values of a header, whose `name` is in lower case.
    pub fn headers(&self, name: &str) -> Vec<&str> {
        self.head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
    }

    /// Its body, given that it has this `status`.
    #[track_caller]
    pub fn text(&self, status: u16) -> String {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, status, "{}{text}", self.head);
        text.into()
    }
}

impl Worker {
    /// A request to its routes, as for [`Page::ask`].
    pub fn visit(&self, line: &str, headers: &str, body: impl AsRef<[u8]>) -> Page {
        Page::ask(&self.web, line, headers, body)
    }
}
