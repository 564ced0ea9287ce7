//! Tokens, and requests that a browser was made to send.

use dandelion_server::{Options, Server};

use crate::client::VERSIONS;
use crate::harness::Worker;

#[tokio::test]
async fn everything_but_health_needs_the_token() {
    let worker = Worker::with(|options| options.token = Some("s3cret".into()));
    assert_eq!(worker.ask("GET /healthz", "").await.bytes(200), b"ok\n");
    for line in ["POST /v1/invoke/echo", "GET /v1/apps", "DELETE /v1/functions/echo", "GET /x"] {
        let answer = worker.ask(line, "").await;
        answer.problem(401, "unauthorized", "Authorization: Bearer");
        assert!(answer.headers["www-authenticate"].as_bytes().starts_with(b"Bearer"));
    }
    let with = |value| worker.call("POST /v1/invoke/echo", "hi").header("authorization", value);
    for wrong in ["Bearer s3cre", "Bearer s3crett", "Bearer S3CRET", "Bearer ", "Basic s3cret"] {
        with(wrong).send().await.problem(401, "unauthorized", "token");
    }
    // With a token the server may go by any name, but a foreign page is still refused.
    let named = || with("bearer  s3cret").header("host", "worker.example");
    assert_eq!(named().header("origin", "https://worker.example").send().await.bytes(200), b"hi");
    named().header("origin", "https://other.example").send().await.problem(403, "unauthorized", "");
}

#[tokio::test]
async fn foreign_pages_are_refused() {
    let worker = Worker::start();
    let own = format!("http://{}", worker.address);
    for version in VERSIONS {
        let with =
            |name, value| worker.call("POST /v1/invoke/echo", "").header(name, value).over(version);
        for (name, value) in [
            ("origin", "http://other.example"),
            ("origin", "http://127.0.0.1:1"),
            ("origin", "null"),
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
            ("host", "rebound.example:8080"),
        ] {
            with(name, value).send().await.problem(403, "unauthorized", "");
        }
        for (name, value) in [
            ("origin", own.as_str()),
            ("sec-fetch-site", "same-origin"),
            ("sec-fetch-site", "none"),
            ("host", "localhost:8080"),
            ("host", "[::1]"),
        ] {
            with(name, value).send().await.bytes(200);
        }
    }
}

#[tokio::test]
async fn a_link_may_be_followed_but_not_framed_or_posted_to() {
    let worker = Worker::start();
    for (line, destination, status) in [
        ("GET /v1/functions", "document", 200),
        ("GET /v1/functions", "iframe", 403),
        ("POST /v1/invoke/echo", "document", 403),
    ] {
        let call = worker.call(line, "").header("sec-fetch-site", "cross-site");
        let call = call.header("sec-fetch-mode", "navigate").header("sec-fetch-dest", destination);
        call.send().await.bytes(status);
    }
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let worker = Worker::start();
    let result = Server::bind(worker.address, worker.dispatcher.clone(), Options::default());
    let message = result.err().unwrap().to_string();
    assert!(message.contains(&worker.address.to_string()) && message.contains("--listen"));
}
