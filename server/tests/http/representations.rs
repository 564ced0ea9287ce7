//! Headers that change what the body of a request means.

use std::io::Write;

use dandelion_dispatcher::Dispatcher;
use dandelion_server::wire::SETS_TYPE;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::client::{Reply, VERSIONS, echo_head, rest};
use crate::harness::{ECHO, Worker, all_bytes, wait_until};
use crate::inputs::form;

const FORM: &str = "multipart/form-data; boundary=B";

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

impl Worker {
    async fn zipped(&self, line: &str, content_type: &str, body: impl AsRef<[u8]>) -> Reply {
        let call = self.call(line, gzip(body)).header("content-encoding", "gzip");
        call.header("content-type", content_type).send().await
    }
}

#[tokio::test]
async fn every_route_takes_the_content_of_a_compressed_body() {
    let (worker, echo) = (Worker::start(), "POST /v1/invoke/echo");
    for (version, body) in VERSIONS.into_iter().zip([all_bytes().repeat(4096), all_bytes()]) {
        let call = worker.call(echo, gzip(gzip(&body))).header("content-encoding", "gzip, gzip");
        assert!(call.over(version).send().await.bytes(200) == body);
    }
    assert_eq!(worker.zipped(echo, SETS_TYPE, r#"{"stdin": "a"}"#).await.bytes(200), b"a");
    assert_eq!(worker.zipped(echo, FORM, form(&[("name=stdin", b"b")])).await.bytes(200), b"b");
    assert_eq!(worker.zipped(echo, "text/plain", "").await.bytes(200), b"");
    worker.zipped("PUT /v1/functions/new", "", &*ECHO).await.bytes(201);
    worker.zipped("PUT /v1/json/a", "", "[1]").await.bytes(204);
    assert_eq!(worker.ask("GET /v1/json/a", "").await.json(200), json!([1]));
    let stored = worker.zipped("POST /v1/objects", "", "object").await.json(201);
    let line = format!("GET /v1/objects/{}", stored["id"].as_str().unwrap());
    assert_eq!(worker.ask(&line, "").await.bytes(200), b"object");

    let (head, body) =
        (echo_head("Transfer-Encoding: gzip, chunked\r\nConnection: close"), gzip("c"));
    let start = format!("{head}{:x}\r\n", body.len());
    let reply = rest(worker.raw([start.as_bytes(), &body, b"\r\n0\r\n\r\n"].concat()).await).await;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\nc"), "{reply}");
}

#[tokio::test]
async fn a_body_that_would_be_misread_is_refused_and_changes_nothing() {
    let worker = Worker::start();
    let whole = gzip("1");
    for line in ["POST /v1/invoke/echo", "POST /v1/objects", "PUT /v1/json/a", "POST /hot/a"] {
        for (name, value, body, status, words) in [
            ("content-encoding", "compress", &b"1"[..], 415, "none of gzip"),
            ("content-encoding", "gzip", b"1", 400, "cannot be decompressed"),
            ("content-encoding", "gzip", &whole[..whole.len() - 1], 400, "cannot be decompressed"),
            ("content-range", "bytes 0-0/2", b"1", 400, "Content-Range"),
            ("content-transfer-encoding", "base64", b"MQ==", 415, "Content-Transfer-Encoding"),
            ("content-type", "text/plain; charset=ISO-8859-1", b"\"\xE9\"", 415, "`ISO-8859-1`"),
            ("content-type", "application/json; charset=utf-16", b"1\0", 415, "`utf-16`"),
        ] {
            let answer = worker.call(line, body).header(name, value).send().await;
            answer.problem(status, "invalid_request", words);
        }
    }
    worker.ask("GET /v1/json/a", "").await.bytes(404);
    assert!(worker.dispatcher.list_objects(None, 1).unwrap().is_empty());
}

#[tokio::test]
async fn a_header_that_changes_no_byte_is_accepted() {
    let worker = Worker::start();
    for (name, value, body) in [
        ("content-encoding", "identity", &b"\xE9"[..]),
        ("content-transfer-encoding", "Binary", b"\xE9"),
        ("content-type", "text/plain; charset=ISO-8859-1", b"plain"),
        ("content-type", "text/plain; charset=\"UTF8\"", "é".as_bytes()),
        ("content-type", "text/xml; charset=ISO-8859-1", b"\xE9"),
        ("content-type", "image/png; charset=binary", b"\xE9"),
    ] {
        let call = worker.call("POST /v1/invoke/echo", body).header(name, value);
        assert_eq!(call.send().await.bytes(200), body);
    }
}

#[tokio::test]
async fn the_same_headers_are_checked_on_the_parts_of_a_form() {
    let worker = Worker::start();
    let send = async |header: &str, data: &[u8]| {
        let body = form(&[(&format!("name=stdin\r\n{header}"), data)]);
        worker.call("POST /v1/invoke/echo", body).header("content-type", FORM).send().await
    };
    send("Content-Transfer-Encoding: base64", b"MQ==")
        .await
        .invalid("part 1 of the form is encoded");
    send("Content-Transfer-Encoding: quoted-printable", b"=31").await.invalid("is encoded");
    send("Content-Encoding: gzip", &gzip("1")).await.invalid("is encoded");
    send("Content-Range: bytes 0-0/2", b"1").await.invalid("Content-Range");
    send("Content-Type: text/plain; charset=latin1", b"\xE9").await.invalid("`latin1`");
    assert_eq!(send("Content-Type: text/plain; charset=latin1", b"e").await.bytes(200), b"e");
    assert_eq!(send("Content-Transfer-Encoding: 8bit", b"\xE9").await.bytes(200), b"\xE9");
}

#[tokio::test]
async fn a_decompression_bomb_is_stopped_by_the_limit_or_the_budget() {
    let (limited, bomb) = (Worker::with(|options| options.max_body = 1 << 20), vec![0; 3 << 20]);
    for line in ["POST /v1/invoke/echo", "POST /v1/objects", "PUT /v1/functions/new"] {
        limited.zipped(line, "", &bomb).await.problem(413, "too_large", "once decompressed");
    }
    let poor = Worker::without_functions(Dispatcher::builder().data_budget(1 << 20), |_| {});
    poor.zipped("PUT /v1/functions/new", "", &bomb).await.problem(
        413,
        "too_large",
        "--data-budget",
    );
    wait_until(|| limited.budget_used() == 0 && poor.budget_used() == 0).await;
}
