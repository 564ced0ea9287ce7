//! The two forms of replies, their headers, and runs that fail.

use dandelion_server::wire::SETS_TYPE;
use serde_json::json;

use crate::client::Reply;
use crate::harness::{ECHO, Worker};

/// Invokes `target`, which may have a query, with sets as JSON.
async fn invoke(worker: &Worker, target: &str, sets: &str) -> Reply {
    let call = worker.call(&format!("POST /v1/invoke/{target}"), sets);
    call.header("content-type", &format!("{SETS_TYPE}; charset=utf-8")).send().await
}

#[tokio::test]
async fn json_has_every_output_in_its_declared_order() {
    let worker = Worker::start();
    worker.ask("PUT /v1/functions/f?outputs=z,a", &*ECHO).await.bytes(201);
    let answer = worker.ask("POST /v1/invoke/f", [0xFF]).await;
    assert_eq!(answer.bytes(200), br#"{"z":[{"name":"","key":0,"base64":"/w=="}],"a":[]}"#);
    assert_eq!(answer.headers["content-type"], SETS_TYPE);
    assert_eq!(answer.headers["dandelion-backend"], worker.dispatcher.backends()[0]);
    assert!(!answer.headers.contains_key("server-timing"));
}

#[tokio::test]
async fn raw_outputs_are_picked_and_joined() {
    let worker = Worker::start();
    let (three, pair) = (r#"{"stdin": ["a", "b\n", ""]}"#, r#"{"a": "1", "b": ["2", "3"]}"#);
    for (target, sets, bytes) in [
        ("echo", three, "ab\n"),
        ("echo", "{}", ""),
        ("echo?join=lines", three, "a\nb\n\n"),
        ("pair?output=x", pair, "1"),
        ("pair?output=x&join=lines", pair, "1\n"),
        ("pair?output=y&join=bytes&cold=true", pair, "23"),
    ] {
        let answer = invoke(&worker, target, sets).await;
        assert_eq!(answer.bytes(200), bytes.as_bytes(), "{target}");
        assert_eq!(answer.headers["content-type"], "application/octet-stream");
    }
    invoke(&worker, "pair?output=y", pair).await.invalid("has 2 items");
    invoke(&worker, "pair?output=y", "{}").await.invalid("add `join=lines`");
}

#[tokio::test]
async fn the_query_is_checked_before_anything_runs() {
    let worker = Worker::start();
    for (query, words) in [
        ("output=z", "choose from `x`, `y`"),
        ("ouput=x", "did you mean `output`?"),
        ("output=x&output=y", "given twice"),
        ("output=x&join=commas", "`lines` or `bytes`"),
        ("join=lines", "`output=NAME`"),
        ("timing=1", "`true` or `false`"),
    ] {
        invoke(&worker, &format!("pair?{query}"), r#"{"a": "!spin"}"#).await.invalid(words);
    }
}

#[tokio::test]
async fn an_only_item_is_raw_unless_exactly_the_vendor_type_is_accepted() {
    let worker = Worker::start();
    for (name, shape) in [("one", "item"), ("many", "set")] {
        let text = format!("input item x\noutput {shape} y\ny = echo(x)");
        worker.ask(&format!("PUT /v1/compositions/{name}"), text).await.bytes(201);
    }
    let json = json!({"y": [{"name": "", "key": 0, "text": "hi"}]});
    let accepting = |line, accept| worker.call(line, "hi").header("accept", accept).send();
    let (one, either) = ("POST /v1/invoke/one", format!("{SETS_TYPE}, */*"));
    assert_eq!(accepting(one, &either).await.bytes(200), b"hi");
    assert_eq!(accepting(one, SETS_TYPE).await.json(200), json);
    assert_eq!(accepting("POST /v1/invoke/one?output=y", SETS_TYPE).await.json(200), json);
    assert_eq!(accepting("POST /v1/invoke/many", "*/*").await.json(200), json);
}

#[tokio::test]
async fn a_declared_type_is_served_in_a_sandbox() {
    let worker = Worker::start();
    let put = "PUT /v1/functions/page?content_type=image/svg+xml;+charset=utf-8";
    worker.ask(put, &*ECHO).await.bytes(201);
    let answer = worker.ask("POST /v1/invoke/page", "<svg/>").await;
    assert_eq!(answer.headers["content-type"], "image/svg+xml; charset=utf-8");
    assert_eq!(answer.headers["content-security-policy"], "sandbox");
    let split = "PUT /v1/functions/page?content_type=text/html%0D%0ASet-Cookie:x";
    worker.ask(split, &*ECHO).await.problem(400, "invalid_function", "content_type");
}

#[tokio::test]
async fn timing_lists_the_first_steps() {
    let worker = Worker::start();
    let steps: String = (0..70).map(|n| format!("v{} = echo(v{n})\n", n + 1)).collect();
    let text = format!("input item v0\noutput item v70\n{steps}");
    worker.ask("PUT /v1/compositions/chain", text).await.bytes(201);
    let answer = worker.ask("POST /v1/invoke/chain?timing=true", "x").await;
    assert_eq!(answer.bytes(200), b"x");
    let entries: Vec<_> = answer.headers["server-timing"].to_str().unwrap().split(", ").collect();
    assert_eq!(entries.len(), 64);
    let (time, about) = entries[0].strip_prefix("echo;dur=").unwrap().split_once(';').unwrap();
    time.parse::<f64>().unwrap();
    let backend = worker.dispatcher.backends()[0];
    assert_eq!(about, format!("desc=\"calls=1 backend={backend} at=chain:3\""));
}

#[tokio::test]
async fn each_failure_has_its_status_and_the_next_call_works() {
    let worker = Worker::start();
    worker.ask("PUT /v1/functions/hasty?timeout=20ms", &*ECHO).await.bytes(201);
    let endless = "input item x\noutput item y\ny = echo(deep(x))";
    worker.ask("PUT /v1/compositions/deep", endless).await.bytes(201);
    for (name, input, status, code) in [
        ("ehco", "", 404, "not_found"),
        ("echo", "!trap", 422, "function_fault"),
        ("echo", "!grow", 422, "out_of_memory"),
        ("deep", "", 422, "limit_exceeded"),
        ("hasty", "!spin", 504, "timeout"),
        ("gate", "!deny", 403, "host_not_allowed"),
        ("gate", "!fail", 502, "io_failed"),
        ("gate", "!none", 500, "internal"),
    ] {
        worker.ask(&format!("POST /v1/invoke/{name}"), input).await.problem(status, code, name);
        assert_eq!(worker.ask("POST /v1/invoke/echo", "fine").await.bytes(200), b"fine");
    }

    let text = "input item x\noutput item y\ny = echo(x)";
    worker.ask("PUT /v1/compositions/step", text).await.bytes(201);
    let answer = worker.ask("POST /v1/invoke/step", "!exit").await;
    let problem = answer.problem(422, "function_exit", "echo");
    let fields = ["function", "line", "column", "exit_code", "stderr"].map(|name| &problem[name]);
    assert_eq!(json!(fields), json!(["echo", 3, 5, 3, "giving up"]));
}
