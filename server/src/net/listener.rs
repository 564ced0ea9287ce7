//! The listening socket, which backs off and retries when `accept` fails.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep_until};

const BACKLOG: u32 = 4096;

/// When file descriptors run out, `accept` fails at once every time, so a retry must wait.
const BACK_OFF: Duration = Duration::from_millis(50);

/// The least time between two warnings about that.
const LOG_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    resume_at: Option<Instant>,
    logged_at: Option<Instant>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A restarted worker must not wait for its old connections to leave TIME_WAIT.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self { address: socket.local_addr()?, socket, resume_at: None, logged_at: None })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next connection, and who it is from. It is cancel-safe.
    pub async fn accept(&mut self) -> (TcpStream, IpAddr) {
        loop {
            if let Some(instant) = self.resume_at {
                sleep_until(instant).await;
                self.resume_at = None;
            }
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    // If this fails the peer is gone, which the first read will show.
                    let _ = stream.set_nodelay(true);
                    return (stream, peer.ip().to_canonical());
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => self.back_off(&error),
            }
        }
    }

    fn back_off(&mut self, error: &io::Error) {
        let now = Instant::now();
        self.resume_at = Some(now + BACK_OFF);
        if self.logged_at.is_none_or(|then| now - then >= LOG_EVERY) {
            self.logged_at = Some(now);
            tracing::warn!(
                "cannot accept connections for now ({error}); raise `ulimit -n`, or lower \
                 --max-connections"
            );
        }
    }
}
