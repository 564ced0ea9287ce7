//! Web servers on loopback, each with a made-up log.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use dandelion_data::Bytes;
use http_body_util::Full;
use hyper::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

pub const PATTERN: &str = "ERROR";

const PATHS: [&str; 5] = ["/", "/login", "/cart", "/search", "/checkout"];

pub struct LogServer {
    pub address: SocketAddr,
    pub lines: usize,
    /// How often [`PATTERN`] was written, counted while writing and not by searching.
    pub events: usize,
}

impl LogServer {
    /// Serves the log that follows from `seed`, for as long as the runtime lasts.
    pub async fn start(seed: u64) -> io::Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let (lines, mut events, mut log) = (random.usize(1500..2500), 0, String::new());
        for second in 0..lines {
            let (level, status) = match random.u8(..100) {
                ..4 => (PATTERN, 500),
                4..12 => ("WARN", 404),
                _ => ("INFO", 200),
            };
            events += usize::from(level == PATTERN);
            let (path, took) = (PATHS[random.usize(..PATHS.len())], random.u16(1..400));
            let time = format!("12:{:02}:{:02}", second / 60, second % 60);
            log += &format!("{time} {level:<5} GET {path} {status} {took}ms\n");
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(serve(listener, log.into()));
        Ok(Self { address, lines, events })
    }
}

async fn serve(listener: TcpListener, log: Bytes) {
    while let Ok((stream, _)) = listener.accept().await {
        // If this fails, the demo is only slower.
        let _ = stream.set_nodelay(true);
        let log = log.clone();
        let reply =
            move |_| std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(log.clone()))));
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(reply)),
        );
    }
}
