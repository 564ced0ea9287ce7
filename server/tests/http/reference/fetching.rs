//! The `HTTP` function, against a server of the test's own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dandelion_dispatcher::Dispatcher;
use dandelion_dispatcher::io::{HttpOptions, standard};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::client::{read_through, rest};

const DECLARE_HTTP: &str = "function HTTP(requests) => (headers, bodies);";

/// Answers with the path and the body that it was sent, and notes each request.
struct Upstream {
    address: String,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Upstream {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, seen) = (listener.local_addr().unwrap().to_string(), Arc::default());
        let upstream = Self { address, seen: Arc::clone(&seen) };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(Self::answer(stream, Arc::clone(&seen)));
            }
        });
        upstream
    }

    async fn answer(mut stream: TcpStream, seen: Arc<Mutex<Vec<String>>>) {
        let head = read_through(&mut stream, "\r\n\r\n").await;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.unwrap();
        seen.lock().unwrap().push(head.clone());
        let path = head.split(' ').nth(1).unwrap();
        let body = format!("{path}{}", String::from_utf8(body).unwrap());
        let (status, header, length, body) = match path {
            "/stall" => return drop(rest(stream).await),
            "/short" => ("200 OK", "Yes", 99, "cut"),
            "/empty" => ("404 Not Found", "é", 0, ""),
            _ if head.starts_with("HEAD") => ("200 OK", "Yes", body.len(), ""),
            _ => ("200 OK", "Yes", body.len(), &*body),
        };
        let reply = format!(
            "HTTP/1.1 {status}\r\nX-Test: {header}\r\nContent-Length: {length}\r\n\
             Connection: close\r\n\r\n{body}"
        );
        stream.write_all(reply.as_bytes()).await.unwrap();
    }

    /// A worker that may reach it.
    async fn worker(&self, timeout: Duration) -> Worker {
        let mut http = HttpOptions::default();
        (http.allow, http.timeout) = (vec![self.address.parse().unwrap()], timeout);
        let builder = Dispatcher::builder().io_functions(standard(http));
        Worker::custom(builder, |_| {}).having_probe().await
    }

    fn line(&self, method: &str, path: &str) -> String {
        format!("{method} http://{}{path} HTTP/1.1", self.address)
    }

    fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }
}

async fn start() -> (Upstream, Worker) {
    let upstream = Upstream::start().await;
    let worker = upstream.worker(crate::harness::TIMEOUT).await;
    (upstream, worker)
}

fn ok(length: usize) -> String {
    format!("HTTP/1.1 200 OK\nx-test:Yes\ncontent-length:{length}\nconnection:close\n")
}

#[tokio::test]
async fn each_request_gives_a_header_and_a_body_in_order_of_key() {
    let (upstream, worker) = start().await;
    let requests = set(
        "mine",
        [
            item("put", 9, upstream.line("PUT", "/p") + "\nX-Own:1\n\nbody"),
            item("head", 3, upstream.line("HEAD", "/head")),
            item("empty", 5, upstream.line("GET", "/empty")),
        ],
    );
    let not_found = "HTTP/1.1 404 Not Found\nx-test:é\ncontent-length:0\nconnection:close\n";
    let headers = [item("head", 3, ok(5)), item("empty", 5, not_found), item("put", 9, ok(6))];
    let bodies = [item("head", 3, ""), item("empty", 5, ""), item("put", 9, "/pbody")];
    let expected = |identifier| [set(identifier, headers.clone()), set(identifier, bodies.clone())];
    worker.hot(call("HTTP", [requests.clone()])).await.has_sets(expected("mine"));
    for (sharding, identifier) in [("all", "mine"), ("each", "")] {
        let text = format!(
            "{DECLARE_HTTP} composition c(R) => (H, B) {{
                HTTP(requests = {sharding} R) => (H = headers, B = bodies);
            }}"
        );
        worker.hot(inline(&text, [requests.clone()])).await.has_sets(expected(identifier));
    }
    let seen = upstream.seen();
    assert_eq!(seen.len(), 9);
    assert!(seen.iter().any(|head| head.starts_with("PUT") && head.contains("x-own: 1")));
}

#[tokio::test]
async fn a_request_is_sent_once_if_its_result_is_used_and_otherwise_never() {
    let (upstream, worker) = start().await;
    let text = format!(
        "{DECLARE_HTTP} {DECLARE_PROBE} composition c(Get, Put, None) => (X, Y, Z) {{
            HTTP(requests = all Put) => (Unused = bodies);
            HTTP(requests = optional all None) => (Z = bodies);
            HTTP(requests = all Get) => (Got = bodies);
            probe(a = all Got) => (X = x);
            probe(b = each Got) => (Y = y);
        }}"
    );
    let sets = [one("", upstream.line("GET", "/g")), one("", upstream.line("PUT", "/p"))];
    worker.hot(inline(&text, sets)).await.has_sets([one("x", "/g"), one("y", "/g")]);
    assert!(matches!(&upstream.seen()[..], [only] if only.starts_with("GET /g ")));
}

#[tokio::test]
async fn a_request_that_fails_or_is_not_allowed_gets_a_reply() {
    let (upstream, worker) = start().await;
    let fetch = |request: String| call("HTTP", [one("", request)]);
    let other = Upstream::start().await;
    let answer = worker.hot(fetch(other.line("GET", "/"))).await;
    answer.problem(403, "host_not_allowed", "--allow-host");
    assert!(other.seen().is_empty());
    worker.hot(fetch("nonsense".into())).await.invalid("");
    worker.hot(fetch(upstream.line("PUT", "/short"))).await.problem(502, "io_failed", "");
    let hasty = upstream.worker(Duration::from_millis(100)).await;
    hasty.hot(fetch(upstream.line("GET", "/stall"))).await.problem(504, "timeout", "");
}
