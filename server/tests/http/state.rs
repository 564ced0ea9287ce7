//! The features of books, JSON objects and queues that only the HTTP interface has.

use serde_json::json;

use crate::harness::Worker;

#[tokio::test]
async fn a_write_can_depend_on_the_version_that_was_read() {
    let worker = Worker::start();
    let put = |header, version: &str, body| {
        worker.call("PUT /v1/json/a%2Fb", body).header(header, version).send()
    };
    let created = put("if-none-match", "*", "{\"n\": 1.10}").await;
    put("if-none-match", "*", "2").await.problem(412, "conflict", "read it again");
    let read = worker.ask("GET /v1/json/a%2Fb", "").await;
    assert_eq!(
        (read.bytes(200), &read.headers["etag"]),
        (&b"{\"n\": 1.10}"[..], &created.headers["etag"])
    );
    let version = read.headers["etag"].to_str().unwrap();
    put("if-match", version, "3").await.bytes(204);
    put("if-match", version, "4").await.bytes(412);
    assert_eq!(worker.ask("POST /v1/json/a%2Fb/increment", "").await.json(200), 4);
}

#[tokio::test]
async fn lists_come_in_pages_and_mistakes_are_named() {
    let worker = Worker::start();
    for name in ["a", "b", "c"] {
        worker.ask(&format!("POST /v1/queues/{name}/messages"), "").await.bytes(201);
        worker.ask(&format!("POST /v1/books/{name}/records"), "").await.bytes(201);
        worker.ask(&format!("PUT /v1/json/{name}"), "1").await.bytes(204);
    }
    for collection in ["queues", "books", "json"] {
        let page = worker.ask(&format!("GET /v1/{collection}?after=a&limit=1"), "").await.json(200);
        assert!(
            page["next"] == "b"
                && (page["items"][0]["name"] == "b" || page["items"] == json!(["b"])),
            "{page}"
        );
        worker.ask(&format!("GET /v1/{collection}/%00"), "").await.invalid("cannot name");
        worker.ask(&format!("GET /v1/{collection}/a/b"), "").await.problem(404, "not_found", "%2F");
        worker.ask(&format!("POST /v1/{collection}"), "").await.bytes(405);
    }
    let dead = format!("{}.dead", "a".repeat(255));
    let page = worker.ask(&format!("GET /v1/queues?after={dead}&limit=1"), "").await.json(200);
    assert_eq!(page["next"], "b");
    worker.ask("POST /v1/books/a/records", vec![0; 1 << 20]).await.bytes(201);
    worker.ask("POST /v1/books/a/records", vec![0; (1 << 20) + 1]).await.problem(
        413,
        "too_large",
        "system_Store",
    );
    worker.ask(&format!("POST /v1/books/a/records?{}", "tag=t&".repeat(65)), "").await.problem(
        413,
        "too_large",
        "64 tags",
    );
    worker.ask("DELETE /v1/books/a/records", "").await.invalid("before=POSITION");
    worker.ask("GET /v1/books/a/records?after=1&before=2", "").await.invalid("not both");
    worker.ask("GET /v1/books/a/records?after=-1", "").await.invalid("whole number");
    worker.ask("POST /v1/queues/a/pop?leas=1s", "").await.invalid("`lease=30s`");
    worker.ask("POST /v1/queues/a/pop?count=1&count=2", "").await.invalid("given twice");
    worker.ask("DELETE /v1/queues/a/messages/1-0", "").await.invalid("not a receipt");
    assert_eq!(worker.budget_used(), 0);
}
