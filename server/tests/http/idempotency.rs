//! `Idempotency-Key` on changes to state, and on invocations that wait.

use dandelion_dispatcher::Dispatcher;
use futures_util::future::join_all;

use crate::client::{Reply, rest};
use crate::harness::{Worker, with_timeout};

impl Worker {
    async fn keyed(&self, key: &str, line: &str, body: &str) -> Reply {
        self.call(line, body).header("idempotency-key", key).send().await
    }
}

#[tokio::test]
async fn every_change_is_made_once_and_answered_alike_after_a_restart_too() {
    let changes = [
        ("POST /v1/books/b/records?tag=t&if_last=0", "one", 201),
        ("POST /v1/books/b/records", "two", 201),
        ("POST /v1/books/b/records?if_last=0", "late", 409),
        ("DELETE /v1/books/b/records?before=9", "", 200),
        ("POST /v1/books/b/records", "three", 201),
        ("POST /v1/queues/q/messages", "m", 201),
        ("POST /v1/queues/q/messages", "m", 201),
        ("POST /v1/queues/q/pop?lease=1h", "", 200),
        ("DELETE /v1/queues/q/messages/1-1", "", 204),
        ("PUT /v1/json/n", "40", 204),
        ("DELETE /v1/json/n", "", 204),
        ("POST /v1/json/n/increment?by=2", "", 200),
    ];
    let (folder, mut replies) = (tempfile::tempdir().unwrap(), Vec::new());
    for _ in 0..2 {
        let builder = Dispatcher::builder().data_dir(folder.path());
        let mut worker = Worker::without_functions(builder, |_| {});
        for (index, (line, body, status)) in changes.into_iter().enumerate() {
            let key = index.to_string();
            for answer in join_all([(); 3].map(|()| worker.keyed(&key, line, body))).await {
                let reply = (answer.bytes(status).to_vec(), answer.headers.get("etag").cloned());
                if replies.len() == index {
                    replies.push(reply.clone());
                }
                assert_eq!(reply, replies[index], "{line}");
            }
            for other in ["PUT /v1/json/other", "POST /v1/books/b/records"] {
                worker.keyed(&key, other, "0").await.problem(409, "conflict", "new key");
            }
        }
        let read = async |path| worker.ask(&format!("GET /v1/{path}"), "").await.json(200);
        let book = read("books/b").await;
        assert!(book["first"] == 3 && book["tail"] == 3, "{book}");
        assert!(read("queues/q").await["length"] == 1 && read("json/n").await == 2);
        worker.running.take();
        with_timeout(&mut worker.task).await.unwrap();
    }
}

#[tokio::test]
async fn a_key_that_cannot_be_honoured_is_refused() {
    let worker = Worker::start();
    for line in ["POST /v1/queues/q/messages", "POST /v1/invoke/echo"] {
        worker.keyed("", line, "").await.invalid("1 to 255 bytes");
        worker.keyed(&"k".repeat(256), line, "").await.invalid("1 to 255 bytes");
        let keys = "idempotency-key: a\r\nidempotency-key: b";
        let head =
            format!("{line} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{keys}\r\n\r\n");
        let reply = rest(worker.raw(head).await).await;
        assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("send one"), "{reply}");
    }
    for query in ["timing=true", "cold=true"] {
        worker
            .keyed("k", &format!("POST /v1/invoke/echo?{query}"), "")
            .await
            .invalid("durable run");
    }
    assert_eq!(worker.dispatcher.usage().runs, 0);
}

#[tokio::test]
async fn an_invocation_runs_once_and_is_answered_as_a_plain_one_is() {
    let worker = Worker::start();
    let text = "input item x\noutput item y\ny = system_JSONIncrement(\"n\", \"\", gate(x))";
    worker.dispatcher.put_composition("add", text).unwrap();
    let late = worker.keyed("k", "POST /v1/invoke/add?deadline=10ms", "5").await;
    late.problem(504, "timeout", "goes on as the run");
    worker.gate.0.add_permits(9);
    for answer in join_all([(); 3].map(|()| worker.keyed("k", "POST /v1/invoke/add", "5"))).await {
        assert_eq!(answer.bytes(200), b"5");
    }
    worker.keyed("k", "POST /v1/invoke/add", "6").await.problem(409, "conflict", "new key");
    assert_eq!(worker.keyed("l", "POST /v1/invoke/add", "5").await.bytes(200), b"10");
    assert_eq!(worker.gate.0.available_permits(), 7);

    worker
        .dispatcher
        .put_composition("both", "input set x\noutput set a, b\na = x\nb = x")
        .unwrap();
    let large = "x".repeat(3 << 20);
    for (key, line, body, status) in [
        ("json", "POST /v1/invoke/both", "x", 200),
        ("large", "POST /v1/invoke/echo?join=lines", &*large, 200),
        ("failure", "POST /v1/invoke/echo", "!exit", 422),
    ] {
        let (plain, keyed) = (worker.ask(line, body).await, worker.keyed(key, line, body).await);
        assert_eq!(keyed.headers["content-type"], plain.headers["content-type"]);
        match status {
            200 => assert!(keyed.bytes(200) == plain.bytes(200)),
            _ => assert_eq!(keyed.json(status)["stderr"], plain.json(status)["stderr"]),
        }
    }
}

/// Otherwise durable runs that invoke something on their own worker would deadlock.
#[tokio::test]
async fn an_invocation_does_not_queue_behind_durable_runs() {
    let worker = Worker::custom(Dispatcher::builder().max_runs(2), |_| {});
    for _ in 0..3 {
        let start = worker.call("POST /v1/invoke/gate", "x").header("prefer", "respond-async");
        start.send().await.bytes(202);
    }
    assert_eq!(
        with_timeout(worker.keyed("k", "POST /v1/invoke/echo", "now")).await.bytes(200),
        b"now"
    );
}
