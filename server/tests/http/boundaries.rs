//! The documented limits of a request, each tried at the limit and one above it.

use dandelion_server::wire::SETS_TYPE;
use serde_json::{Value, json};

use crate::client::{Call, rest};
use crate::harness::{ECHO, Worker};
use crate::inputs::form;

const MIB: usize = 1 << 20;

/// Asserts that the request for `limit` succeeds, and that the next is refused with these `words`.
async fn assert_limit(limit: usize, words: &str, request: impl Fn(usize) -> Call) {
    let (at, over) = (request(limit).send().await, request(limit + 1).send().await);
    assert!(at.status < 300, "at the limit of {words:?}: {at:?}");
    let is_refused = String::from_utf8_lossy(&over.body).contains(words);
    assert!((400..500).contains(&over.status) && is_refused, "no {words:?} in {over:?}");
}

fn invoke(worker: &Worker, name: &str, sets: Value) -> Call {
    worker
        .call(&format!("POST /v1/invoke/{name}"), sets.to_string())
        .header("content-type", SETS_TYPE)
}

fn letters(count: usize) -> String {
    "x".repeat(count)
}

fn names(count: usize, between: &str) -> String {
    (0..count).map(|it| format!("n{it}")).collect::<Vec<_>>().join(between)
}

#[tokio::test]
async fn the_limits_of_functions_are_exact() {
    let worker = Worker::start();
    let put = |rest: String| worker.call(&format!("PUT /v1/functions/{rest}"), &*ECHO);
    assert_limit(128, "at most 128", |n| put(letters(n))).await;
    assert_limit(128, "at most 128", |n| put(format!("f?inputs={}", letters(n)))).await;
    assert_limit(64, "64", |n| put(format!("f?inputs={}", names(n, ",")))).await;
    assert_limit(64, "64", |n| put(format!("f?outputs={}", names(n, ",")))).await;
    assert_limit(4 << 30, "4GiB", |n| put(format!("f?memory={n}"))).await;
    assert_limit(3_600_000, "between 1ms and 1h", |n| put(format!("f?timeout={n}ms"))).await;
    assert_limit(0, "between 1ms and 1h", |n| put(format!("f?timeout={}us", 1000 - n))).await;
    assert_limit(255, "up to 255", |n| put(format!("f?ok_exit={n}"))).await;
    assert_limit(256, "over 256 bytes", |n| put(format!("f?content_type=a/{}", letters(n - 2))))
        .await;
}

#[tokio::test]
async fn the_limits_of_durable_runs_are_exact() {
    const FLOW: &str = "input item x\noutput item x";
    let worker = Worker::start();
    let put = |query: String| worker.call(&format!("PUT /v1/compositions/c?{query}"), FLOW);
    assert_limit(100, "to 100", |n| put(format!("retries={n}"))).await;
    assert_limit(1000, "to 1000", |n| put(format!("queue=q&deliveries={n}"))).await;
    assert_limit(100_000, "to 100000", |n| put(format!("queue=q&concurrency={n}"))).await;
    assert_limit(3_600_000, "between 1ms and 1h", |n| put(format!("backoff={n}ms"))).await;
    assert_limit(256, "256 characters", |n| put(format!("schedule=0{}0+1+1+*", "+".repeat(n - 8))))
        .await;
    worker.ask("DELETE /v1/compositions/c", "").await.bytes(204);

    let start = || worker.call("POST /v1/invoke/echo", "x").header("prefer", "respond-async");
    assert_limit(255, "255 bytes", |n| start().header("idempotency-key", &letters(n))).await;
    let id = start().send().await.json(202)["id"].as_str().unwrap().to_owned();
    assert_limit(60_000, "up to 60s", |n| {
        worker.call(&format!("GET /v1/runs/{id}?wait={n}ms"), "")
    })
    .await;

    let triggered = |it| json!({"name": format!("c{it}"), "text": FLOW, "queue": format!("q{it}")});
    let app = |n| json!({"compositions": (0..n).map(triggered).collect::<Vec<_>>()}).to_string();
    assert_limit(1000, "1000 compositions", |n| worker.call("PUT /v1/apps/a", app(n))).await;
}

#[tokio::test]
async fn the_limits_of_state_are_exact() {
    let worker = Worker::start();
    let ask = |line: String| worker.call(&line, "1");
    assert_limit(64, "64 tags", |n| {
        ask(format!("POST /v1/books/b/records?tag={}", names(n, "&tag=")))
    })
    .await;
    assert_limit(255, "255 bytes", |n| ask(format!("PUT /v1/json/{}.dead", letters(n - 5)))).await;
    assert_limit(255, "255 bytes", |n| ask(format!("POST /v1/queues/{}.dead/pop", letters(n))))
        .await;
    assert_limit(32, "32 deep", |n| {
        ask(format!("POST /v1/json/j{n}/increment?field={}", names(n, ".")))
    })
    .await;
    assert_limit(10_000, "10000 items", |n| ask(format!("POST /v1/queues/q/pop?count={n}"))).await;
    for list in ["books", "json", "queues", "runs", "objects", "books/b/records"] {
        assert_limit(1000, "to 1000", |n| worker.call(&format!("GET /v1/{list}?limit={n}"), ""))
            .await;
    }
    assert_limit(500, "to 500", |n| worker.call(&format!("GET /v1/traces?limit={n}"), "")).await;
    for line in ["PUT /v1/json/j", "POST /v1/queues/q/messages", "PUT /v1/books/b/records/1/cached"]
    {
        assert_limit(MIB, "1MiB", |n| worker.call(line, format!("\"{}\"", letters(n - 2)))).await;
    }
    let get = |names: String| invoke(&worker, "system_JSONGet", json!({"names": names}));
    assert_limit(10_000, "10000 lines", |n| get(names(n, "\n"))).await;
    assert_limit(MIB, "over 1MiB", |n| get(" ".repeat(n - 1) + "j")).await;
}

#[tokio::test]
async fn the_limits_of_one_change_and_one_pop_are_exact() {
    let (worker, large) = (Worker::start(), vec![b'x'; MIB]);
    let push = |last: usize| {
        let mut parts = vec![("name=queue", &b"q"[..]), ("name=messages", b"x")];
        parts.extend([("name=messages", &large[..]); 15]);
        parts.push(("name=messages", &large[..last]));
        let call = worker.call("POST /v1/invoke/system_QueuePush", form(&parts));
        call.header("content-type", "multipart/form-data; boundary=B")
    };
    assert_limit(MIB - 1, "16MiB in all", push).await;
    worker.ask("POST /v1/queues/q/messages", "x").await.bytes(201);
    let flow = "input item x\noutput set r\n_, r = system_QueuePop(\"q\", \"count=99\")";
    worker.ask("PUT /v1/compositions/pop", flow).await.bytes(201);
    for count in [17, 1, 0] {
        let receipts = worker.ask("POST /v1/invoke/pop", "").await.json(200);
        assert_eq!(receipts["r"].as_array().unwrap().len(), count);
    }
}

#[tokio::test]
async fn the_limits_of_headers_are_exact() {
    let worker = Worker::start();
    let part = |headers: String| {
        let body = form(&[(&format!("name=stdin{headers}"), b"x")]);
        let call = worker.call("POST /v1/invoke/echo", body);
        call.header("content-type", "multipart/form-data; boundary=B")
    };
    assert_limit(16, "too many or too long", |n| part("\r\nA: 1".repeat(n - 1))).await;
    let fixed = "Content-Disposition: form-data; name=stdin\r\nA: \r\n\r\n".len();
    assert_limit(16 << 10, "too many or too long", |n| {
        part(format!("\r\nA: {}", letters(n - fixed)))
    })
    .await;

    for (fields, status) in [(100, "HTTP/1.1 200"), (101, "HTTP/1.1 431")] {
        let more = "A: 1\r\n".repeat(fields - 2);
        let head =
            format!("GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{more}\r\n");
        assert!(rest(worker.raw(head).await).await.starts_with(status));
    }
    // No function has that many inputs, so the request at the limit fails for that reason instead.
    for (count, words) in [(4096, "has no input"), (4097, "over 4096 sets")] {
        let sets = (0..count).map(|it| (format!("n{it}"), json!([]))).collect();
        invoke(&worker, "echo", sets).send().await.invalid(words);
    }
}
