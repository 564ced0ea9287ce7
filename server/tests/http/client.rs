//! Test clients: a real one for both protocols, and a bare socket for malformed or stalled
//! requests.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::harness::{Worker, with_timeout};

pub const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

/// A request that is being built. Each gets a connection of its own.
pub struct Call {
    address: SocketAddr,
    request: Request<Full<Bytes>>,
}

impl Worker {
    /// `line` is a method and a path.
    pub fn call(&self, line: &str, body: impl AsRef<[u8]>) -> Call {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = request.body(Bytes::copy_from_slice(body.as_ref()).into()).unwrap();
        Call { address: self.address, request }.header("host", &self.address.to_string())
    }

    pub async fn ask(&self, line: &str, body: impl AsRef<[u8]>) -> Reply {
        self.call(line, body).send().await
    }

    /// A connection on which `bytes` have been sent.
    pub async fn raw(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        with_timeout(stream.write_all(bytes.as_ref())).await.unwrap();
        stream
    }
}

impl Call {
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.request.headers_mut().insert(name, HeaderValue::from_str(value).unwrap());
        self
    }

    pub fn over(mut self, version: Version) -> Self {
        *self.request.version_mut() = version;
        self
    }

    /// Sends the request without waiting. Returns the tasks of the connection and of the reply.
    pub async fn start(mut self) -> (JoinHandle<hyper::Result<()>>, JoinHandle<Pending>) {
        let stream = TokioIo::new(TcpStream::connect(self.address).await.unwrap());
        if self.request.version() == Version::HTTP_2 {
            let host = self.request.headers_mut().remove("host").unwrap();
            let uri = format!("http://{}{}", host.to_str().unwrap(), self.request.uri());
            *self.request.uri_mut() = uri.parse().unwrap();
            let (mut sender, task) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            (
                tokio::spawn(task),
                tokio::spawn(async move { sender.send_request(self.request).await }),
            )
        } else {
            let (mut sender, task) = http1::handshake(stream).await.unwrap();
            (
                tokio::spawn(task),
                tokio::spawn(async move { sender.send_request(self.request).await }),
            )
        }
    }

    pub async fn send(self) -> Reply {
        Reply::of(self.start().await.1).await
    }
}

pub type Pending = hyper::Result<Response<Incoming>>;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn of(reply: JoinHandle<Pending>) -> Self {
        let (head, body) = with_timeout(reply).await.unwrap().unwrap().into_parts();
        assert_eq!(head.headers["x-content-type-options"], "nosniff");
        assert!(head.headers.keys().all(|name| !name.as_str().starts_with("access-control")));
        let body = with_timeout(body.collect()).await.unwrap().to_bytes();
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// The body of a reply that must have this status.
    #[track_caller]
    pub fn bytes(&self, status: u16) -> &[u8] {
        assert_eq!(self.status, status, "{self:?}");
        &self.body
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        serde_json::from_slice(self.bytes(status)).unwrap()
    }

    /// The problem in a reply that must be one, with `words` in its detail.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str, words: &str) -> Value {
        let problem = self.json(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!((&problem["status"], &problem["code"]), (&status.into(), &code.into()));
        assert!(problem["detail"].as_str().unwrap().contains(words), "no {words:?} in {problem}");
        problem
    }

    #[track_caller]
    pub fn invalid(&self, words: &str) {
        self.problem(400, "invalid_request", words);
    }
}

/// The head of an invocation of `echo`, with more `headers`.
pub fn echo_head(headers: &str) -> String {
    format!("POST /v1/invoke/echo HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n")
}

/// What an HTTP/2 client sends first: the preface, and its settings.
pub const HTTP2_HELLO: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A short HTTP/2 frame. Kind 0 is data, whose flag 1 ends the stream.
pub fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len().try_into().unwrap(), kind, flags, 0, 0, 0, stream], payload].concat()
}

/// The start of an HTTP/2 connection, up to the body of an invocation of `echo` on stream 1.
pub fn http2_echo() -> Vec<u8> {
    [HTTP2_HELLO.into(), frame(1, 4, 1, b"\x83\x86\x04\x0f/v1/invoke/echo")].concat()
}

/// All that the server sends until it closes.
pub async fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    with_timeout(stream.read_to_end(&mut bytes)).await.unwrap();
    String::from_utf8_lossy(&bytes).into()
}

/// What the server sends, up to and including `end`.
pub async fn read_through(stream: &mut TcpStream, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(with_timeout(stream.read_u8()).await.unwrap().into());
    }
    text
}
