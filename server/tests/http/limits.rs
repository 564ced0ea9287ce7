//! Sizes, the data budget and overload.

use dandelion_data::Item;
use dandelion_dispatcher::Dispatcher;
use dandelion_server::wire::SETS_TYPE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::client::{Reply, VERSIONS, echo_head, frame, http2_echo, read_through, rest};
use crate::harness::{HUGE, Worker, wait_until, with_timeout};

const LIMIT: usize = 100_000;

fn with_budget(bytes: usize) -> Worker {
    Worker::custom(Dispatcher::builder().data_budget(bytes), |_| {})
}

#[track_caller]
fn assert_overloaded(answer: &Reply, words: &str) {
    answer.problem(503, "overloaded", words);
    assert_eq!(answer.headers["retry-after"], "1");
}

#[tokio::test]
async fn a_body_may_reach_the_limit_and_not_pass_it() {
    let worker = Worker::with(|options| options.max_body = LIMIT);
    for version in VERSIONS {
        let send = |line, size| worker.call(line, vec![1; size]).over(version).send();
        assert_eq!(send("POST /v1/invoke/echo", LIMIT).await.bytes(200).len(), LIMIT);
        for line in ["POST /v1/invoke/echo", "PUT /v1/functions/f"] {
            send(line, LIMIT + 1).await.problem(413, "too_large", "--max-body");
        }
    }
    for (size, status) in [(LIMIT, "HTTP/1.1 200"), (LIMIT + 1, "HTTP/1.1 413")] {
        let head = echo_head("Transfer-Encoding: chunked\r\nConnection: close");
        let request = format!("{head}{size:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(size));
        assert!(rest(worker.raw(request).await).await.starts_with(status));
    }
}

#[tokio::test]
async fn headers_have_a_limit_for_each_protocol() {
    let worker = Worker::start();
    for (version, sizes) in VERSIONS.into_iter().zip([[63 << 10, 128 << 10], [15 << 10, 16 << 10]])
    {
        for (size, status) in sizes.into_iter().zip([200, 431]) {
            let call = worker.call("GET /healthz", "").header("padding", &"x".repeat(size));
            let (_, reply) = call.over(version).start().await;
            assert_eq!(with_timeout(reply).await.unwrap().unwrap().status(), status, "{version:?}");
        }
    }
}

#[tokio::test]
async fn a_client_that_reads_only_after_sending_still_gets_its_refusal() {
    let worker = Worker::with(|options| options.max_body = LIMIT);
    let request = echo_head(&format!("Content-Length: {HUGE}")) + &"x".repeat(HUGE);
    let reply = rest(worker.raw(request).await).await;
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("connection: close"), "{reply}");
}

#[tokio::test]
async fn an_http2_stream_that_is_refused_early_is_not_reset() {
    const RST_STREAM: u8 = 3;
    const PING: u8 = 6;
    let worker = Worker::with(|options| options.max_body = 2);
    let mut stream = worker.raw([http2_echo(), frame(0, 0, 1, b"abc")].concat()).await;
    let mut kinds = Vec::new();
    while kinds.last() != Some(&PING) {
        let mut head = [0; 9];
        with_timeout(stream.read_exact(&mut head)).await.unwrap();
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        with_timeout(stream.read_exact(&mut payload)).await.unwrap();
        kinds.push(head[3]);
        if payload.starts_with(br#"{"code":"too_large""#) {
            // A reset would arrive before the reply to this frame.
            stream.write_all(&frame(PING, 0, 0, &[0; 8])).await.unwrap();
        }
    }
    assert!(!kinds.contains(&RST_STREAM));
}

#[tokio::test]
async fn continue_is_sent_only_for_a_body_that_is_wanted() {
    let worker = Worker::with(|options| options.max_body = 2);
    let expecting = |size| echo_head(&format!("Expect: 100-continue\r\nContent-Length: {size}"));
    assert!(rest(worker.raw(expecting(3)).await).await.starts_with("HTTP/1.1 413"));
    let mut stream = worker.raw(expecting(2)).await;
    assert_eq!(read_through(&mut stream, "\r\n\r\n").await, "HTTP/1.1 100 Continue\r\n\r\n");
    stream.write_all(b"hi").await.unwrap();
    assert!(read_through(&mut stream, "\r\n\r\nhi").await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_body_is_charged_as_it_arrives_and_only_once() {
    let worker = with_budget(LIMIT);
    let echo = |size| worker.ask("POST /v1/invoke/echo", vec![1; size]);
    echo(LIMIT + 1).await.problem(413, "too_large", "--data-budget");

    let head = echo_head(&format!("Content-Length: {LIMIT}"));
    let unfinished = worker.raw(head + &"x".repeat(80_000)).await;
    wait_until(|| worker.budget_used() == 80_000).await;
    assert_overloaded(&echo(30_000).await, "data budget");
    worker.ask("GET /healthz", "").await.bytes(200);
    drop(unfinished);
    wait_until(|| worker.budget_used() == 0).await;

    let (_connection, reply) = worker.call("POST /v1/invoke/gate", [1; 80_000]).start().await;
    wait_until(|| worker.budget_used() > 80_000).await;
    worker.gate.0.add_permits(1);
    assert_eq!(Reply::of(reply).await.bytes(200).len(), 80_000);
    wait_until(|| worker.budget_used() == 0).await;
}

#[tokio::test]
async fn empty_items_count_against_the_budget() {
    let worker = with_budget(LIMIT);
    let count = LIMIT / Item::OVERHEAD + 1;
    let json = format!(r#"{{"stdin": [{}""]}}"#, r#""","#.repeat(count));
    let form = "--B\r\nContent-Disposition:;name=stdin\r\n\r\n\r\n".repeat(count) + "--B--";
    let app = format!(r#"{{"functions": [{{"inputs": [{}""]}}]}}"#, r#""","#.repeat(count));
    for (line, content_type, body) in [
        ("POST /v1/invoke/echo", SETS_TYPE, json),
        ("POST /v1/invoke/echo", "multipart/form-data; boundary=B", form),
        ("PUT /v1/apps/a", "application/json", app),
    ] {
        assert!(body.len() < LIMIT / 2);
        let answer = worker.call(line, body).header("content-type", content_type).send().await;
        answer.problem(413, "too_large", "--data-budget");
    }
    wait_until(|| worker.budget_used() == 0).await;
}

#[tokio::test]
async fn a_reply_that_grows_in_encoding_must_fit_too() {
    let worker = with_budget(LIMIT);
    // Each NUL takes six bytes in JSON.
    let call = || worker.call("POST /v1/invoke/echo", [0; LIMIT / 5]);
    call().send().await.bytes(200);
    wait_until(|| worker.budget_used() == 0).await;
    call().header("accept", SETS_TYPE).send().await.problem(413, "too_large", "--data-budget");
}

#[tokio::test]
async fn too_many_runs_are_refused_while_the_others_go_on() {
    let worker = Worker::custom(Dispatcher::builder().max_runs(1), |_| {});
    let (_connection, reply) = worker.call("POST /v1/invoke/gate", "first").start().await;
    wait_until(|| worker.budget_used() > Item::OVERHEAD).await;
    assert_overloaded(&worker.ask("POST /v1/invoke/echo", "").await, "--max-runs");
    worker.gate.0.add_permits(1);
    assert_eq!(Reply::of(reply).await.bytes(200), b"first");
}

#[tokio::test]
async fn a_connection_over_the_limit_is_told_so_and_closed() {
    let worker = Worker::with(|options| options.max_connections = 1);
    let mut first = worker.raw(echo_head("Content-Length: 2") + "hi").await;
    read_through(&mut first, "\r\n\r\nhi").await;
    for version in VERSIONS {
        let answer = worker.call("GET /v1/apps", "").over(version).send().await;
        assert_overloaded(&answer, "--max-connections");
    }
    worker.ask("GET /healthz", "").await.bytes(200);
    assert_eq!(rest(worker.raw("").await).await, "");

    first.write_all(echo_head("Connection: close").as_bytes()).await.unwrap();
    assert!(rest(first).await.starts_with("HTTP/1.1 200"));
    // The connection's slot is free once the server has noticed the close.
    with_timeout(async { while worker.ask("GET /v1/apps", "").await.status != 200 {} }).await;
}
