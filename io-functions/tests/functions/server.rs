//! Servers that follow a script over raw TCP, so that they can misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

/// A scripted server, which stops with the test's runtime.
pub struct Server {
    pub port: u16,
    pub url: String,
    log: Arc<Log>,
}

#[derive(Default)]
struct Log {
    requests: Mutex<Vec<Seen>>,
    accepted: AtomicUsize,
    ended: AtomicUsize,
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    pub head: String,
    pub body: Vec<u8>,
}

/// One connection. Dropping it closes it.
pub struct Peer {
    pub stream: BufReader<TcpStream>,
    /// How many connections came before.
    pub number: usize,
    log: OpenConnection,
}

/// Counts a connection as open until it is dropped.
struct OpenConnection(Arc<Log>);

/// Reserves a port, which refuses connections until the socket listens.
pub fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

/// A whole response; `status` may go on with header lines.
pub fn response(status: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Waits for something that is bound to happen.
pub async fn until(happened: impl Fn() -> bool) {
    for _ in 0..4000 {
        if happened() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("it never happened");
}

impl Server {
    /// Runs `script` for each connection.
    pub fn scripted<F>(script: impl Fn(Peer) -> F + Send + 'static) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let listener = reserve_port().listen(4096).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, url: format!("http://127.0.0.1:{port}"), log: Arc::default() };
        let log = server.log.clone();
        tokio::spawn(async move {
            loop {
                let stream = BufReader::new(listener.accept().await.unwrap().0);
                let number = log.accepted.fetch_add(1, SeqCst);
                tokio::spawn(script(Peer { stream, number, log: OpenConnection(log.clone()) }));
            }
        });
        server
    }

    /// Answers each request, and keeps the connection open.
    pub fn answering(answer: impl Fn(&Seen) -> Vec<u8> + Clone + Send + 'static) -> Self {
        Self::scripted(move |mut peer| {
            let answer = answer.clone();
            async move {
                while let Some(request) = peer.request().await {
                    let bytes = answer(&request);
                    peer.send(bytes).await;
                }
            }
        })
    }

    pub fn ok() -> Self {
        Self::always(response("200 OK", "ok"))
    }

    /// Sends these bytes for each request, and keeps the connection open.
    pub fn always(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref().to_vec();
        Self::answering(move |_| bytes.clone())
    }

    /// Sends these bytes for the first request of a connection, and closes it.
    pub fn closing_after(bytes: &'static str) -> Self {
        Self::scripted(move |mut peer| async move {
            peer.request().await;
            peer.send(bytes).await;
        })
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.log.requests.lock().clone()
    }

    pub fn accepted(&self) -> usize {
        self.log.accepted.load(SeqCst)
    }

    pub fn open(&self) -> usize {
        let ended = self.log.ended.load(SeqCst);
        self.accepted() - ended
    }
}

impl Peer {
    /// The next request, or `None` once the client has closed.
    pub async fn request(&mut self) -> Option<Seen> {
        let mut seen = Seen { head: String::new(), body: Vec::new() };
        while !seen.head.ends_with("\r\n\r\n") {
            self.stream.read_line(&mut seen.head).await.ok().filter(|&read| read > 0)?;
        }
        seen.body = vec![0; seen.header("content-length").map_or(0, |n| n.parse().unwrap())];
        self.stream.read_exact(&mut seen.body).await.ok()?;
        self.log.0.requests.lock().push(seen.clone());
        Some(seen)
    }

    /// Sends bytes, and ignores a client that has gone.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.stream.write_all(bytes.as_ref()).await;
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}

impl Seen {
    pub fn method(&self) -> &str {
        self.head.split(' ').next().unwrap()
    }

    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}
