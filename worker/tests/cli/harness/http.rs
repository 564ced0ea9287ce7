//! A web server for a worker to call, and a bare client with which to call a worker.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use super::TIMEOUT;

/// A web server that answers when the test says so.
pub struct Upstream {
    pub address: String,
    requests: mpsc::Receiver<Request>,
}

pub struct Request {
    pub line: String,
    stream: TcpStream,
}

impl Upstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = sender.send(Request { line: head.concat(), stream });
            }
        });
        Self { address, requests }
    }

    /// Starts a server that answers every request at once, with what `body` makes of it. Returns
    /// its address.
    pub fn answering(body: impl Fn(&str) -> String + Send + 'static) -> String {
        Self::answering_with("", body)
    }

    /// Like [`Self::answering`], with more `headers`, each ended by CRLF.
    pub fn answering_with(
        headers: &'static str,
        body: impl Fn(&str) -> String + Send + 'static,
    ) -> String {
        let Self { address, requests } = Self::start();
        thread::spawn(move || {
            for request in requests {
                request.answer_with(headers, &body(&request.line));
            }
        });
        address
    }

    pub fn next(&self) -> Request {
        self.try_next().unwrap()
    }

    pub fn try_next(&self) -> Option<Request> {
        self.requests.recv_timeout(TIMEOUT).ok()
    }
}

impl Request {
    pub fn answer(&self, body: &str) {
        self.answer_with("", body);
    }

    fn answer_with(&self, headers: &str, body: &str) {
        let head = format!(
            "HTTP/1.1 200 OK\r\n{headers}connection: close\r\ncontent-length: {}",
            body.len()
        );
        let _ = (&self.stream).write_all(format!("{head}\r\n\r\n{body}").as_bytes());
    }
}

/// All that can be read before an end or an error.
pub fn drain(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = reader.read_to_end(&mut bytes);
    bytes
}

/// The status and the JSON of the reply to one request, unless the connection breaks first. `line` is a
/// method and a path, and each of the `headers` ends in CRLF.
pub fn request(
    url: &str,
    line: &str,
    headers: &str,
    body: &str,
) -> Option<(u16, serde_json::Value)> {
    let host = url.strip_prefix("http://")?;
    let mut stream = TcpStream::connect(host).ok()?;
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    // In HTTP/1.0, no reply is chunked.
    let head = format!("{line} HTTP/1.0\r\nhost: {host}\r\nconnection: close\r\n{headers}");
    stream
        .write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .ok()?;
    let reply = String::from_utf8(drain(stream)).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let status = head.get(9..12)?.parse().ok()?;
    Some((status, if status == 204 { ().into() } else { serde_json::from_str(body).ok()? }))
}
