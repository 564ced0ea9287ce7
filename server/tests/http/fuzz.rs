//! Fuzzes every route that parses something, by mutating valid requests. `reference::malformed`
//! does so for BSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_server::wire::SETS_TYPE;
use dandelion_test_support::{Tally, rounds};

use crate::client::rest;
use crate::harness::{ECHO, Worker, wait_until};
use crate::inputs::form;

/// The request line without its version, the headers, and the body.
type Request = [Vec<u8>; 3];

fn samples(object: &str) -> Vec<Request> {
    let sets = format!("content-type: {SETS_TYPE}\r\n");
    let items = format!(
        r#"{{"a": [{{"name": "n", "key": 7, "base64": "AAEC"}}, "t"], "b": {{"object": "{object}"}}}}"#
    );
    let parts = form(&[(r#"name="a"; filename="x\"y.txt""#, b"1"), ("name=b", b"2\r\n-")]);
    let (parts, binary) = (String::from_utf8(parts).unwrap(), BASE64_STANDARD.encode(&*ECHO));
    let app = format!(
        r#"{{"compositions": [{{"name": "in", "text": "input set x\noutput set x", "retries": 1}}],
        "routes": [{{"path": "/a/{{b}}.c/{{*d}}", "methods": ["GET"], "host": "*.a.test", "to": "own",
            "cors": ["https://b.test:81"], "rate_limit": "5/10s", "cache_control": "max-age=1"}}],
        "functions": [{{"name": "own", "memory": "16MiB", "ok_exit": [0, 1], "base64": "{binary}"}}]}}"#
    );
    let hash = blake3::hash(&ECHO);
    let (hashes, bundle) = (
        format!(r#"{{"hashes": ["{hash}"]}}"#),
        format!(r#"{{"binary": "{hash}", "layers": []}}"#),
    );
    let flow = "input set x\noutput set y\ny = echo(x)";
    let slice = format!(r#"{{"item": {{"object": "{object}"}}, "range": "1..3"}}"#);
    let trace = "traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\n";
    let (get, list) =
        (format!("GET /v1/objects/{object}"), format!("GET /v1/objects?limit=5&after={object}"));
    let texts = [
        ["POST /v1/invoke/pair?timing=true&deadline=20s", &sets, &items],
        [
            "POST /v1/invoke/pair?output=x&join=lines",
            "content-type: multipart/form-data; boundary=B\r\n",
            &parts,
        ],
        ["POST /v1/invoke/echo?cold=false", trace, "raw"],
        ["POST /v1/invoke/echo", "prefer: respond-async, wait=0\r\nidempotency-key: k1\r\n", "raw"],
        ["POST /v1/invoke/system_Slice", &sets, &slice],
        ["POST /v1/invoke/system_Load", "", object],
        ["POST /v1/invoke/system_LogNext", &sets, r#"{"book": "b", "tag": "t", "after": "0"}"#],
        [
            "POST /v1/invoke/system_JSONIncrement",
            &sets,
            r#"{"name": "i", "field": "a.b", "by": "0"}"#,
        ],
        [
            "POST /v1/invoke/system_QueuePop",
            &sets,
            r#"{"queue": "q", "options": "count=2 lease=1s"}"#,
        ],
        ["PUT /v1/apps/app", "", &app],
        ["PUT /v1/compositions/c?retries=2&backoff=5ms&memoize=true", "", flow],
        ["PUT /v1/compositions/d?schedule=0+6+1-5+*/2+MON-FRI", "", "output item y\ny = 1"],
        ["GET /v1/runs?limit=3&unfinished=true", "", ""],
        [&get, "range: bytes=1-3\r\n", ""],
        [&list, "", ""],
        ["POST /v1/objects/gc?older_than=1d&dry_run=true", "", ""],
        ["POST /v1/books/b/records?tag=t&tag=u", "", "record"],
        ["GET /v1/books/b/records?tag=t&before=9&limit=2", "", ""],
        ["PUT /v1/json/j", "", r#"{"n": [1.5, {"s": "\u00e9"}]}"#],
        ["POST /v1/json/k/increment?field=a.b&by=0", "", ""],
        ["POST /v1/queues/q/messages", "", "message"],
        ["POST /v1/queues/q/pop?count=1&lease=1s&deliveries=2", "", ""],
        ["GET /v1/queues/q/messages?after=1&limit=2", "", ""],
        ["POST /v1/queues/q.dead/redeliver?limit=2", "", ""],
        ["POST /v1/books/b/records", "idempotency-key: \"k2\"\r\n", "record"],
        ["GET /v1/json?prefix=j&after=i&limit=2", "", ""],
        ["GET /v1/logs?name=echo&since=1h&text=up&limit=5&trace=00f067aa0ba902b7", "", ""],
        ["GET /v1/logs?since=2030-01-31T09:00:00Z", "", ""],
        ["GET /v1/traces?name=echo&failed=true&slower=5ms&before=2100-01-01T00:00:00Z", "", ""],
        ["GET /v1/apps/app/versions", "", ""],
        ["POST /v1/apps/app/rollback?version=1", "", ""],
        ["POST /v1/code/missing", "", &hashes],
        ["PUT /v1/functions/g?bundle=true", "", &bundle],
        ["PUT /v1/json/t", "content-type: application/json; charset=\"iso-8859-1\"\r\n", "\"e\""],
        [
            "POST /v1/invoke/echo",
            "content-encoding: identity\r\naccept: text/plain;q=0.9\r\n",
            "raw",
        ],
    ];
    let settings =
        "PUT /v1/functions/f?inputs=a,b&memory=16MiB&timeout=1s&ok_exit=0,1&content_type=a/b";
    let function = [settings.into(), Vec::new(), ECHO.clone()];
    texts.into_iter().map(|parts| parts.map(Vec::from)).chain([function]).collect()
}

async fn is_served(worker: &Worker, [line, headers, body]: &Request) -> bool {
    let fixed = format!(
        " HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {}\r\n",
        body.len()
    );
    let end: &[u8] =
        if headers.is_empty() || headers.ends_with(b"\n") { b"\r\n" } else { b"\r\n\r\n" };
    let request = [line, fixed.as_bytes(), headers, end, body];
    let reply = rest(worker.raw(request.concat()).await).await;
    assert!(reply.starts_with("HTTP/1.") && !reply[8..].starts_with(" 500"), "{reply:?}");
    reply[8..].starts_with(" 2")
}

#[tokio::test]
async fn a_mutated_request_never_gets_a_500() {
    let worker = Worker::start();
    let object = worker.ask("POST /v1/objects?pin=true", "object").await.json(201);
    let (samples, mut tally) = (samples(object["id"].as_str().unwrap()), Tally::default());
    for sample in &samples {
        assert!(is_served(&worker, sample).await, "{}", sample[0].escape_ascii());
    }
    for mut round in rounds(3000) {
        let mut request = round.pick(&samples).clone();
        let filled: Vec<_> = (0..3).filter(|&part| !request[part].is_empty()).collect();
        let part = &mut request[*round.pick(&filled)];
        // The method and the start of the path are left alone, as hyper parses them, and so is most
        // of a binary.
        let start = part.windows(4).position(|it| it == b"/v1/").map_or(0, |at| at + 4);
        let range = start..part.len().min(600);
        part.splice(range.clone(), round.mutant(&part[range]));
        tally.count(is_served(&worker, &request).await);
    }
    tally.assert_both_sides();
    wait_until(|| worker.budget_used() == 0).await;
}
