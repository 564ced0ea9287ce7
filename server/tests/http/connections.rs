//! Clients that stall or leave, and shutdown.

use std::time::Duration;

use dandelion_data::Item;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use crate::client::{
    HTTP2_HELLO, Reply, VERSIONS, echo_head, frame, http2_echo, read_through, rest,
};
use crate::harness::{HUGE, TIMEOUT, Worker, wait_until, with_timeout};

const SHORT: Duration = Duration::from_millis(100);

/// Waits until a run, and not just its request, holds the input.
async fn running(worker: &Worker) {
    wait_until(|| worker.budget_used() > Item::OVERHEAD).await;
}

#[tokio::test]
async fn a_connection_survives_errors_and_echoes_no_request_header() {
    let worker = Worker::start();
    let wrong = echo_head("Content-Length: 2").replace("echo", "nothing") + "no";
    let right = echo_head("Content-Length: 2\r\nX-Secret: 1") + "hi";
    let replies = rest(worker.raw(wrong + &right + &echo_head("Connection: close")).await).await;
    let statuses: Vec<_> = replies.split("HTTP/1.1 ").skip(1).map(|reply| &reply[..3]).collect();
    assert_eq!(statuses, ["404", "200", "200"]);
    assert!(!replies.contains("secret") && !replies.contains("host"), "{replies}");
}

#[tokio::test]
async fn a_client_that_leaves_stops_its_function() {
    let worker = Worker::start();
    for version in VERSIONS {
        let (_, reply) = worker.call("POST /v1/invoke/echo", "!spin").over(version).start().await;
        running(&worker).await;
        sleep(SHORT).await;
        reply.abort();
        // There is one engine, and the function's own time-out is far off.
        assert_eq!(worker.ask("POST /v1/invoke/echo", "next").await.bytes(200), b"next");
        wait_until(|| worker.budget_used() == 0).await;
    }
}

#[tokio::test]
async fn an_http2_connection_that_breaks_stops_its_function() {
    let worker = Worker::start();
    let stream = worker.raw([http2_echo(), frame(0, 1, 1, b"!spin")].concat()).await;
    running(&worker).await;
    drop(stream);
    assert_eq!(worker.ask("POST /v1/invoke/echo", "next").await.bytes(200), b"next");
}

#[tokio::test]
async fn a_connection_that_never_makes_a_request_is_closed() {
    let worker = Worker::with(|options| options.header_timeout = SHORT);
    let mut streams = Vec::new();
    for start in ["", "PRI", "GET /healthz HTTP/1.1\r\nHost: loc", HTTP2_HELLO] {
        streams.push(worker.raw(start).await);
    }
    for stream in streams {
        assert!(!rest(stream).await.contains("HTTP/1.1"));
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed_even_if_headers_trickle_in() {
    let worker = Worker::with(|options| options.idle_timeout = SHORT);
    let request = echo_head("Content-Length: 2") + "hi";
    assert!(rest(worker.raw(&request).await).await.ends_with("hi"));
    let http2 = worker.raw([http2_echo(), frame(0, 1, 1, b"echoed")].concat()).await;
    assert!(rest(http2).await.contains("echoed"));

    let mut stream = worker.raw(request + "GET /").await;
    read_through(&mut stream, "\r\n\r\nhi").await;
    with_timeout(async {
        while stream.write_all(b"x").await.is_ok() {
            sleep(SHORT / 4).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_long_run_is_neither_idle_nor_stalled() {
    let worker = Worker::with(|options| {
        [options.idle_timeout, options.stall_timeout] = [Duration::from_millis(500); 2];
    });
    let mut replies = Vec::new();
    for version in VERSIONS {
        replies.push(worker.call("POST /v1/invoke/gate", "slow").over(version).start().await.1);
    }
    sleep(Duration::from_millis(2500)).await;
    worker.gate.0.add_permits(replies.len());
    for reply in replies {
        assert_eq!(Reply::of(reply).await.bytes(200), b"slow");
    }
}

#[tokio::test]
async fn a_stalled_or_truncated_body_never_runs() {
    let worker = Worker::with(|options| options.stall_timeout = SHORT);
    let request = echo_head("Content-Length: 10") + "half";
    let reply = rest(worker.raw(&request).await).await;
    assert!(reply.starts_with("HTTP/1.1 408") && reply.contains(r#""code":"timeout""#), "{reply}");
    let mut stream = worker.raw(request).await;
    stream.shutdown().await.unwrap();
    assert!(!rest(stream).await.starts_with("HTTP/1.1 200"));
    wait_until(|| worker.budget_used() == 0).await;
}

#[tokio::test]
async fn a_reply_is_charged_until_its_stalled_reader_is_cut_off() {
    let worker = Worker::with(|options| options.stall_timeout = Duration::from_secs(2));
    for version in VERSIONS {
        let (_, reply) = worker.call("POST /v1/invoke/echo", "!huge").over(version).start().await;
        let reply = with_timeout(reply).await.unwrap().unwrap();
        assert_eq!(worker.budget_used(), HUGE);
        wait_until(|| worker.budget_used() == 0).await;
        with_timeout(reply.into_body().collect()).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_slow_reader_is_not_a_stalled_one() {
    let worker = Worker::with(|options| options.stall_timeout = Duration::from_secs(2));
    let mut stream = worker.raw(echo_head("Content-Length: 5") + "!huge").await;
    read_through(&mut stream, "\r\n\r\n").await;
    let mut part = vec![0; HUGE / 32];
    for _ in 0..32 {
        sleep(SHORT).await;
        with_timeout(stream.read_exact(&mut part)).await.unwrap();
    }
}

#[tokio::test]
async fn shutdown_finishes_requests_and_waits_for_no_idle_client() {
    for version in VERSIONS {
        let mut worker = Worker::with(|options| options.drain_timeout = 10 * TIMEOUT);
        let (silent, _deaf) = (worker.raw("").await, worker.raw(HTTP2_HELLO).await);
        let (_, reply) = worker.call("POST /v1/invoke/gate", "last").over(version).start().await;
        running(&worker).await;
        worker.running = None;
        assert_eq!(rest(silent).await, "");
        assert!(!worker.task.is_finished());
        worker.gate.0.add_permits(1);
        assert_eq!(Reply::of(reply).await.bytes(200), b"last");
        with_timeout(worker.task).await.unwrap();
    }
}

#[tokio::test]
async fn shutdown_stops_what_outlasts_the_drain() {
    for version in VERSIONS {
        let mut worker = Worker::with(|options| options.drain_timeout = SHORT);
        let (_, reply) = worker.call("POST /v1/invoke/echo", "!spin").over(version).start().await;
        running(&worker).await;
        worker.running = None;
        with_timeout(&mut worker.task).await.unwrap();
        with_timeout(reply).await.unwrap().unwrap_err();
        wait_until(|| worker.budget_used() == 0).await;
    }
}
