//! Bodies and replies that are larger than the data budget, or arrive in pieces.

use dandelion_data::{Item, Set};
use dandelion_dispatcher::Dispatcher;
use dandelion_server::wire::{SETS_TYPE, decode_sets};
use dandelion_service::DispatcherExt;
use tokio::io::AsyncWriteExt;

use crate::client::{VERSIONS, echo_head, rest};
use crate::harness::{Worker, wait_until};
use crate::inputs::form;

const MIB: usize = 1 << 20;
const FORM: &str = "multipart/form-data; boundary=B";

/// A worker with a data budget of 2 MiB, whose `gate` is open.
fn with_disk(bytes: usize) -> Worker {
    let builder = Dispatcher::builder().data_budget(2 * MIB).spill_budget(bytes);
    let worker = Worker::custom(builder, |_| {});
    worker.gate.0.add_permits(100);
    worker
}

fn spilled(worker: &Worker) -> usize {
    worker.dispatcher.executor().buffers.disk().used()
}

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

#[tokio::test]
async fn a_raw_body_and_its_reply_are_one_file_on_disk() {
    let (worker, body) = (with_disk(10 * MIB), noise(9 * MIB + 1));
    for version in VERSIONS {
        let answer = worker.call("POST /v1/invoke/gate", &body).over(version).send().await;
        assert!(answer.bytes(200) == body);
        wait_until(|| worker.budget_used() + spilled(&worker) == 0).await;
    }
}

#[tokio::test]
async fn the_parts_of_a_form_spill_and_are_joined_or_encoded() {
    let worker = with_disk(40 * MIB);
    let parts = [noise(5 * MIB), b"small".into(), noise(MIB - 1), vec![], noise(3 * MIB)];
    let body = form(&parts.each_ref().map(|part| ("name=stdin; filename=f", &part[..])));
    let send = |line| worker.call(line, &body).header("content-type", FORM);
    for version in VERSIONS {
        let answer = send("POST /v1/invoke/gate").over(version).send().await;
        assert!(answer.bytes(200) == parts.concat());
    }
    let lines = send("POST /v1/invoke/gate?join=lines").send().await;
    assert!(lines.bytes(200) == [parts.join(&b'\n'), vec![b'\n']].concat());
    let json = send("POST /v1/invoke/gate").header("accept", SETS_TYPE).send().await;
    let set: Set = parts.into_iter().map(|part| Item::new(part).with_name("f")).collect();
    assert!(decode_sets(json.bytes(200)).unwrap() == [("stdout".into(), set)]);
    wait_until(|| worker.budget_used() + spilled(&worker) == 0).await;
}

#[tokio::test]
async fn a_spent_spill_budget_refuses_and_a_broken_upload_gives_its_room_back() {
    let worker = with_disk(8 * MIB);
    let send = |size| worker.ask("POST /v1/invoke/gate", noise(size));
    for size in [9 * MIB, 11 * MIB] {
        send(size).await.problem(413, "too_large", "--spill-budget");
    }
    let call = worker.call("POST /v1/invoke/gate", form(&[("name=stdin", &noise(9 * MIB))]));
    call.header("content-type", FORM).send().await.problem(413, "too_large", "--spill-budget");

    let head = echo_head(&format!("Content-Length: {}", 7 * MIB));
    let unfinished = worker.raw([head.into_bytes(), noise(6 * MIB)].concat()).await;
    wait_until(|| spilled(&worker) == 6 * MIB).await;
    send(3 * MIB).await.problem(503, "overloaded", "--spill-budget");
    assert_eq!(send(100).await.bytes(200), noise(100));
    drop(unfinished);
    wait_until(|| worker.budget_used() + spilled(&worker) == 0).await;

    // These replies have no room. An embedder's function may have effects, so only the pure run is
    // safe to retry.
    let flow = "input set x\noutput set y\ny = x";
    worker.ask("PUT /v1/compositions/pure", flow).await.bytes(201);
    for (name, status, code) in [("pure", 503, "overloaded"), ("gate", 422, "limit_exceeded")] {
        let call = worker.call(&format!("POST /v1/invoke/{name}"), noise(5 * MIB));
        call.header("accept", SETS_TYPE).send().await.problem(status, code, "--spill-budget");
        wait_until(|| worker.budget_used() + spilled(&worker) == 0).await;
    }
    assert!(send(8 * MIB).await.bytes(200) == noise(8 * MIB));
}

#[tokio::test]
async fn it_makes_no_difference_where_a_form_is_cut() {
    let worker = Worker::start();
    let almost = "\r\n--Bx\r\n--B--x\r\n--B \t.\r\n--\r\n-B\r\n--B-";
    let long = almost.repeat(600);
    let parts = [almost, "", &long, "x"];
    let body = form(&parts.map(|part| ("name=stdin", part.as_bytes())));
    for (size, preamble) in [(1, ""), (2, "--Bx\r\n"), (3, ""), (7, "hello\r\n"), (1000, "")] {
        let head =
            format!("Content-Type: {FORM}\r\nTransfer-Encoding: chunked\r\nConnection: close");
        let mut stream = worker.raw(echo_head(&head)).await;
        let chunk = |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
        let whole = [preamble.as_bytes(), &body].concat();
        let chunks: Vec<_> = whole.chunks(size).chain([&[][..]]).flat_map(chunk).collect();
        stream.write_all(&chunks).await.unwrap();
        assert!(rest(stream).await.ends_with(&format!("\r\n\r\n{}", parts.concat())), "{size}");
    }
}
