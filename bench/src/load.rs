//! An HTTP/1.1 load generator on one thread, light enough to leave the cores to the server.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fd::OwnedFd;

/// A server that is silent for this long has failed.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// A request, and the reply that it must get.
pub struct Exchange {
    request: Vec<u8>,
    /// The expected body. With `None`, any successful reply is right.
    reply: Option<Vec<u8>>,
    /// Whether a 503 counts as a refusal, and not as a wrong reply.
    may_be_refused: bool,
}

/// When requests are sent.
#[derive(Clone, Copy)]
pub enum Arrivals {
    /// A closed loop of this duration: each connection sends as soon as it has its last reply.
    Closed(Duration),
    /// An open loop: seeded Poisson arrivals at this rate for this long, however slow the server is.
    Open(f64, Duration),
    /// One on each connection, all at once.
    Burst,
}

pub struct Measured {
    /// In seconds, from when each request was due, which avoids coordinated omission.
    pub latencies: Vec<f64>,
    /// The same for the requests that were refused.
    pub refusals: Vec<f64>,
    pub seconds: f64,
}

pub struct Client {
    epoll: OwnedFd,
    connections: Vec<Connection>,
}

struct Connection {
    stream: TcpStream,
    received: Vec<u8>,
    /// The number of the request under way, and when it was due.
    pending: Option<(usize, Instant)>,
}

impl Exchange {
    pub fn new(
        method: &str,
        path: &str,
        content_type: &str,
        body: &[u8],
        reply: Option<&[u8]>,
    ) -> Self {
        let head = format!(
            "{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        Self {
            request: [head.as_bytes(), body].concat(),
            reply: reply.map(Vec::from),
            may_be_refused: false,
        }
    }

    pub fn post(path: &str, body: &[u8], reply: &[u8]) -> Self {
        Self::new("POST", path, "application/octet-stream", body, Some(reply))
    }

    pub fn or_refused(self) -> Self {
        Self { may_be_refused: true, ..self }
    }

    pub fn with_token(mut self, token: &str) -> Self {
        let after_line =
            self.request.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.request.splice(
            after_line..after_line,
            format!("authorization: Bearer {token}\r\n").into_bytes(),
        );
        self
    }

    /// Whether the request was served or refused, or `None` while `received` is incomplete. A wrong reply is
    /// an error.
    fn outcome(&self, received: &[u8]) -> Result<Option<bool>> {
        let Some((status, body)) = parse_reply(received)? else { return Ok(None) };
        if self.may_be_refused && status == 503 {
            return Ok(Some(false));
        }
        let is_right =
            matches!(status, 200 | 201) && self.reply.as_ref().is_none_or(|reply| reply == body);
        ensure!(is_right, "a wrong reply: {}", String::from_utf8_lossy(received));
        Ok(Some(true))
    }
}

/// The status and the body of a reply, or `None` while it is incomplete.
pub fn parse_reply(received: &[u8]) -> Result<Option<(u16, &[u8])>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(received)? else { return Ok(None) };
    let length = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.context("a reply has no length")?.value)?.parse()?;
    Ok(response.code.zip(received.get(start..start + length)))
}

impl Measured {
    pub fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.seconds
    }
}

impl Client {
    pub fn connect(address: SocketAddr, connections: usize) -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let connect = |index: usize| {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            epoll::add(&epoll, &stream, EventData::new_u64(index as u64), EventFlags::IN)?;
            Ok(Connection { stream, received: Vec::new(), pending: None })
        };
        let connections = (0..connections).map(connect).collect::<Result<_>>()?;
        Ok(Self { epoll, connections })
    }

    /// Sends `pick(n)` as the n-th request, and waits for every reply.
    pub fn run<'a>(
        &mut self,
        arrivals: Arrivals,
        pick: impl Fn(usize) -> &'a Exchange,
    ) -> Result<Measured> {
        let (start, mut count) = (Instant::now(), self.connections.len());
        let mut due: VecDeque<Instant> = match arrivals {
            Arrivals::Closed(_) | Arrivals::Burst => vec![start; count].into(),
            Arrivals::Open(rate, duration) => {
                poisson(rate, duration).map(|offset| start + offset).collect()
            }
        };
        // Connections are used round-robin, since the server might close an idle one just as it is used.
        let (mut free, mut sent): (VecDeque<usize>, usize) = ((0..count).collect(), 0);
        let (mut latencies, mut refusals) = (Vec::new(), Vec::new());
        let (mut events, mut buffer) = (Vec::with_capacity(256), vec![0; 256 << 10]);
        while free.len() < count || !due.is_empty() {
            let now = Instant::now();
            while let Some(&index) = free.front()
                && let Some(due) = due.pop_front_if(|due| *due <= now)
            {
                free.pop_front();
                self.connections[index].pending = Some((sent, due));
                self.connections[index].stream.write_all(&pick(sent).request)?;
                sent += 1;
            }
            let next = due
                .front()
                .filter(|_| !free.is_empty())
                .map(|due| due.saturating_duration_since(Instant::now()));
            events.clear();
            epoll::wait(
                &self.epoll,
                spare_capacity(&mut events),
                Some(&next.unwrap_or(REPLY_TIMEOUT).try_into()?),
            )?;
            ensure!(next.is_some() || !events.is_empty(), "the server has stopped answering");

            for index in events.iter().map(|event| usize::try_from(event.data.u64())) {
                let connection = &mut self.connections[index?];
                let len = connection.stream.read(&mut buffer)?;
                if len == 0 && connection.pending.is_none() && count > 1 {
                    // The server has closed an idle connection.
                    epoll::delete(&self.epoll, &connection.stream)?;
                    free.retain(|&other| Ok(other) != index);
                    count -= 1;
                    continue;
                }
                let (number, since) = connection
                    .pending
                    .filter(|_| len > 0)
                    .context("the server closed a connection")?;
                connection.received.extend(&buffer[..len]);
                if let Some(is_served) = pick(number).outcome(&connection.received)? {
                    let now = Instant::now();
                    if is_served { &mut latencies } else { &mut refusals }
                        .push((now - since).as_secs_f64());
                    connection.received.clear();
                    connection.pending = None;
                    free.push_back(index?);
                    if matches!(arrivals, Arrivals::Closed(duration) if now - start < duration) {
                        due.push_back(now);
                    }
                }
            }
        }
        Ok(Measured { latencies, refusals, seconds: start.elapsed().as_secs_f64() })
    }
}

fn poisson(rate: f64, duration: Duration) -> impl Iterator<Item = Duration> {
    let mut random = fastrand::Rng::with_seed(1);
    let next = move |&offset: &Duration| {
        Some(offset + Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate))
    };
    std::iter::successors(Some(Duration::ZERO), next).take_while(move |&offset| offset < duration)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn every_connection_is_used() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = Client::connect(listener.local_addr().unwrap(), 4).unwrap();
        let serve = |_| {
            let (mut stream, mut count) = (listener.accept().unwrap().0, 0);
            std::thread::spawn(move || {
                while stream.read(&mut [0; 1024]).unwrap() > 0 {
                    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
                    count += 1;
                }
                count
            })
        };
        let (servers, exchange) = ([0; 4].map(serve), Exchange::post("/", b"", b""));
        client.run(Arrivals::Open(100.0, Duration::from_millis(200)), |_| &exchange).unwrap();
        drop(client);
        assert!(servers.into_iter().all(|server| server.join().unwrap() > 0));
    }
}
