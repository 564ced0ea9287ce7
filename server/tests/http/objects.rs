//! The routes under `/v1/objects`, and objects as inputs.

use std::fs;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use dandelion_dispatcher::{Dispatcher, ObjectId};
use dandelion_server::wire::{OBJECT_TYPE, SETS_TYPE};
use dandelion_service::DispatcherExt;
use http_body_util::BodyExt;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::client::{HTTP2_HELLO, Reply, VERSIONS, frame, rest};
use crate::harness::{HUGE, Worker, all_bytes, wait_until, with_timeout};
use crate::tenants::with_tenants;

/// A worker whose limits on bodies and memory are far below the size of an object.
fn start() -> (Worker, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let builder = Dispatcher::builder().data_dir(folder.path()).data_budget(2 << 20);
    (Worker::custom(builder, |options| options.max_body = 1 << 20), folder)
}

fn count(folder: &TempDir, name: &str) -> usize {
    fs::read_dir(folder.path().join(name)).map_or(0, Iterator::count)
}

fn path(id: ObjectId) -> String {
    format!("/v1/objects/{id}")
}

#[tokio::test]
async fn objects_of_any_size_go_in_and_come_out_whole_or_in_ranges() {
    let (worker, _folder) = start();
    for bytes in [Vec::new(), all_bytes(), all_bytes().repeat(20_000)] {
        let (id, size) = (ObjectId::of(&bytes), bytes.len());
        for (version, status) in VERSIONS.into_iter().zip([201, 200]) {
            let stored = worker.call("POST /v1/objects", &bytes).over(version).send().await;
            assert_eq!(stored.json(status), json!({"id": id.to_string(), "size": size}));
            assert_eq!(stored.headers["location"], path(id));
            let call = |method| worker.call(&format!("{method} {}", path(id)), "").over(version);
            assert!(call("GET").send().await.bytes(200) == bytes);
            let head = call("HEAD").send().await;
            assert_eq!(head.headers["content-length"], size.to_string());
            let tag = head.headers["etag"].to_str().unwrap();
            call("GET").header("if-none-match", tag).send().await.bytes(304);

            let ranged = |range: &str| call("GET").header("range", range).send();
            let beyond = ranged(&format!("bytes={size}-")).await;
            beyond.problem(416, "invalid_request", &format!("has {size} bytes"));
            assert!(ranged("bytes=0-1,5-6").await.bytes(200) == bytes);
            if size > 0 {
                for (text, range) in [
                    ("bytes=3-9", 3..10),
                    ("bytes=7-", 7..size),
                    ("bytes=-5", size - 5..size),
                    ("bytes=1-99999999999999999999999", 1..size),
                ] {
                    let (part, Range { start, end }) = (ranged(text).await, range.clone());
                    assert!(part.bytes(206) == &bytes[range], "{text}");
                    let expected = format!("bytes {start}-{}/{size}", end - 1);
                    assert_eq!(part.headers["content-range"], expected);
                }
            }
        }
        worker.ask(&format!("DELETE {}", path(id)), "").await.bytes(204);
        let gone = worker.ask(&format!("GET {}", path(id)), "").await;
        gone.problem(404, "not_found", &format!("no object {id}"));
    }
    wait_until(|| worker.budget_used() == 0).await;
}

#[tokio::test]
async fn a_broken_upload_leaves_nothing() {
    let (worker, folder) = start();
    let post = |framing: &str| {
        let head = format!("POST /v1/objects HTTP/1.1\r\nHost: localhost\r\n{framing}");
        [head.into_bytes(), vec![7; 1 << 20]].concat()
    };
    let http2 = [
        HTTP2_HELLO.into(),
        frame(1, 4, 1, b"\x83\x86\x04\x0b/v1/objects"),
        frame(0, 0, 1, b"the start"),
    ];
    let reset = |code| frame(3, 0, 1, &[0, 0, 0, code]);
    for (start, end) in [
        (post("Content-Length: 2000000\r\n\r\n"), None),
        (post("Transfer-Encoding: chunked\r\n\r\n100000\r\n"), None),
        (http2.concat(), None),
        (http2.concat(), Some(reset(0))),
        (http2.concat(), Some(reset(8))),
    ] {
        let mut stream = Some(worker.raw(start).await);
        wait_until(|| count(&folder, "incoming") == 1).await;
        match (&mut stream, end) {
            (Some(stream), Some(end)) => stream.write_all(&end).await.unwrap(),
            _ => stream = None,
        }
        wait_until(|| count(&folder, "incoming") == 0 && worker.budget_used() == 0).await;
        assert_eq!(count(&folder, "objects"), 0);
        drop(stream);
    }
    let head =
        "POST /v1/objects HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999999\r\n\r\n";
    assert!(rest(worker.raw(head).await).await.contains("over the limit of 1TiB"));
}

#[tokio::test]
async fn damage_is_an_error_before_a_download_and_cuts_one_short() {
    let (worker, folder) = start();
    let bytes = vec![1; HUGE];
    let id = worker.dispatcher.put_object(bytes.clone()).unwrap();
    let file = File::options().write(true).open(folder.path().join(format!("objects/{id}")));
    let (_connection, reply) = worker.call(&format!("GET {}", path(id)), "").start().await;
    let body = with_timeout(reply).await.unwrap().unwrap().into_body();
    worker.ask(&format!("DELETE {}", path(id)), "").await.problem(409, "conflict", "in use");
    file.unwrap().write_all_at(&[2], HUGE as u64 - 1).unwrap();
    assert!(with_timeout(body.collect()).await.is_err());

    let words = format!("the object {id} is damaged");
    worker.ask(&format!("GET {}", path(id)), "").await.problem(500, "internal", &words);
    let inputs = json!({"stdin": {"object": id.to_string()}}).to_string();
    let run = worker.call("POST /v1/invoke/echo", inputs).header("content-type", SETS_TYPE);
    run.send().await.problem(500, "internal", &words);
    let verify = async || worker.ask("POST /v1/objects/verify", "").await.json(200);
    assert_eq!(verify().await["damaged"][0]["id"], id.to_string());
    worker.ask("POST /v1/objects", &bytes).await.bytes(200);
    assert_eq!(verify().await, json!({"checked": 1, "damaged": [], "next": null}));
}

#[tokio::test]
async fn an_input_may_be_an_object_and_an_unknown_one_runs_nothing() {
    let (worker, _folder) = start();
    let invoke = async |id: ObjectId| {
        let sets = json!({"a": ["text", {"object": id.to_string(), "name": "n", "key": 7}]});
        let call = worker.call("POST /v1/invoke/pair", sets.to_string());
        let form = format!(
            "--b\r\nContent-Disposition: form-data; name=stdin\r\nContent-Type: {OBJECT_TYPE}\r\n\
             \r\n{id}\n\r\n--b--\r\n"
        );
        let other = worker.call("POST /v1/invoke/echo", form);
        let other = other.header("content-type", "multipart/form-data; boundary=b");
        [call.header("content-type", SETS_TYPE).send().await, other.send().await]
    };
    for answer in invoke(ObjectId::of(b"kept")).await {
        answer.problem(404, "not_found", "there is no object");
    }
    assert_eq!(worker.dispatcher.usage().runs, 0);
    let [sets, form] = invoke(worker.dispatcher.put_object("kept").unwrap()).await;
    assert_eq!(sets.json(200)["x"][1], json!({"name": "n", "key": 7, "text": "kept"}));
    assert_eq!(form.bytes(200), b"kept");
}

#[tokio::test]
async fn a_part_that_names_an_object_may_have_1024_bytes() {
    let (worker, _folder) = start();
    let id = worker.dispatcher.put_object("kept").unwrap().to_string();
    let send = |length: usize| {
        let form = format!(
            "--b\r\nContent-Disposition: form-data; name=stdin\r\nContent-Type: {OBJECT_TYPE}\r\n\
             \r\n{id:length$}\r\n--b--\r\n"
        );
        let call = worker.call("POST /v1/invoke/echo", form);
        call.header("content-type", "multipart/form-data; boundary=b").send()
    };
    assert_eq!(send(1024).await.bytes(200), b"kept");
    send(1025).await.problem(400, "invalid_request", "too long to name an object");
}

#[tokio::test]
async fn objects_are_listed_in_pages_pinned_and_collected() {
    let (worker, _folder) = start();
    let mut ids = ["a", "b", "c"].map(|text| worker.dispatcher.put_object(text).unwrap());
    ids.sort();
    let first = worker.ask("GET /v1/objects?limit=2", "").await.json(200);
    assert_eq!(first["next"], ids[1].to_string());
    let last = worker.ask(&format!("GET /v1/objects?after={}", ids[1]), "").await.json(200);
    assert_eq!(
        (&last["objects"][0]["id"], &last["next"]),
        (&json!(ids[2].to_string()), &json!(null))
    );

    let root = ObjectId::of(ids[0].to_string().as_bytes());
    worker.ask("POST /v1/objects?pin=true", ids[0].to_string()).await.bytes(201);
    worker.ask(&format!("DELETE {}", path(root)), "").await.problem(409, "conflict", "unpin");
    let collect = async |query| worker.ask(&format!("POST /v1/objects/gc{query}"), "").await;
    assert_eq!(collect("").await.json(200)["removed"], 0);
    for query in ["?older_than=0s&dry_run=true", "?older_than=0s"] {
        assert_eq!(collect(query).await.json(200), json!({"removed": 2, "bytes": 2, "kept": 2}));
    }
    let unpinned = worker.ask(&format!("DELETE {}/pin", path(root)), "").await;
    assert_eq!(unpinned.json(200)["pinned"], false);
    assert_eq!(collect("?older_than=0s").await.json(200)["kept"], 0);

    collect("?older_than=soon").await.invalid("is not a duration");
    worker.ask("GET /v1/objects?limit=0", "").await.invalid("from 1 to 1000");
    worker.ask("GET /v1/objects/abc", "").await.invalid("64 hexadecimal digits");
    worker.ask("PUT /v1/objects", "").await.problem(405, "invalid_request", "POST");
    let form = worker.call("POST /v1/objects", "").header("content-type", "multipart/form-data");
    form.send().await.invalid("not a form");
}

#[tokio::test]
async fn each_tenant_has_its_own_objects_and_quota() {
    let (worker, _) = with_tenants(|config| config.stored = Some(10_000), |_| {});
    let (bytes, id) = ([5; 9000], ObjectId::of(&[5; 9000]));
    let ask = async |token, line: &str| -> Reply { worker.with_token(token, line, "").await };
    worker.with_token("a", "POST /v1/objects", bytes).await.bytes(201);
    assert_eq!(ask("a", "GET /v1/usage").await.json(200)["stored_bytes"], 9000);
    worker.with_token("a", "POST /v1/objects", "x").await.problem(422, "limit_exceeded", "quota");
    let flow = format!("input set a\noutput set b\nb = gate(a)\n#{}", "x".repeat(1000));
    let refused = worker.with_token("a", "PUT /v1/compositions/c", flow).await;
    refused.problem(422, "limit_exceeded", "quota");

    assert_eq!(ask("a-invoke", &format!("GET {}", path(id))).await.bytes(200), bytes);
    for line in ["GET /v1/objects", "POST /v1/objects", "POST /v1/objects/gc"] {
        ask("a-invoke", line).await.problem(403, "unauthorized", "deploy");
    }
    for (method, part) in [("DELETE", ""), ("PUT", "/pin"), ("POST", "/verify"), ("GET", "")] {
        let line = format!("{method} {}{part}", path(id));
        assert_eq!(ask("a-invoke", &line).await.status == 403, method != "GET");
        ask("b", &line).await.problem(404, "not_found", "no object");
    }
    let load = worker.with_token("b", "POST /v1/invoke/system_Load", id.to_string()).await;
    load.problem(404, "not_found", "no object");
    assert_eq!(ask("b", "GET /v1/objects").await.json(200)["objects"], json!([]));
    worker.with_token("b", "POST /v1/objects", bytes).await.bytes(201);
}

#[tokio::test]
async fn a_backup_that_waits_for_the_worker_is_not_taken_for_stalled() {
    let (folder, pause) = (tempfile::tempdir().unwrap(), std::time::Duration::from_secs(2));
    let builder = Dispatcher::builder().data_dir(folder.path());
    let worker = Worker::custom(builder, |options| options.stall_timeout = pause);
    worker.dispatcher.put_object(all_bytes().repeat(4000)).unwrap();
    let frozen = worker.dispatcher.executor().objects.freeze().unwrap();
    let mut replies = Vec::new();
    for version in VERSIONS {
        replies.push(worker.call("GET /v1/backup", "").over(version).start().await);
    }
    tokio::time::sleep(pause * 3 / 2).await;
    drop(frozen);
    for (_connection, reply) in replies {
        let counts = dandelion_service::maintenance::check(Reply::of(reply).await.bytes(200));
        assert_eq!(counts.unwrap()[0].objects, 1);
    }
    wait_until(|| worker.budget_used() == 0).await;
}
