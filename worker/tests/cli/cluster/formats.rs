//! Records of format 1 open whole, and those of a later format stop a worker.
//!
//! `format-1.txt` has the streams of a cluster as release 0.1.0 wrote them, and must never change. Each line is
//! a subject and a payload: JSON, or parts that are either base64 or, as in `x*100`, a repeated letter. The log
//! begins after a snapshot, and ends after the first of a run's two steps.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use dandelion_test_support::{Requirement, has};
use serde_json::{Value, json};

use super::TestCluster;
use crate::harness::{request, wait_until};

const RECORDS: &str = include_str!("format-1.txt");

/// The object and the run that only the snapshot has, and those that only the log has.
const OBJECTS: [&str; 2] = [
    "2d168e1ff20930e41ae0c8e9b0bfc97bba39b1afb272f6bf9b52bf30716e96a5",
    "06ae9c653511b8006872460599362b25085ea1b4b215efe56db358867fa10e4b",
];
const RUNS: [&str; 2] = ["01a2cc4908a377220b4ae12f7edc7951", "01a2cc491091b268fc983ccf5b77019f"];
const UNFINISHED: &str = "01a2cc491d9daf8eacab129f11918c37";

fn payload(text: &str) -> Vec<u8> {
    let part = |part: &str| match part.split_once('*') {
        _ if part.starts_with('{') => part.into(),
        Some((letter, count)) => letter.repeat(count.parse().unwrap()).into(),
        None => BASE64_STANDARD.decode(part).unwrap(),
    };
    text.split(' ').flat_map(part).collect()
}

#[test]
fn the_records_of_format_1_open_whole() {
    let Some(cluster) = TestCluster::start_small() else { return };
    for (subject, text) in RECORDS.lines().map(|line| line.split_once(' ').unwrap()) {
        cluster.nats.ask(subject, &payload(text));
    }
    // The second also reads what the first has added in today's format.
    for name in ["a", "b"] {
        let worker = cluster.worker(name, "--token first --run-retention 36500d");
        let ask =
            |line: &str| cluster.scratch.ask(&worker, &format!("{line} --token first")).text();
        let get = |path: &str| {
            let headers = "authorization: Bearer first\r\n";
            request(&worker.url, &format!("GET /v1/{path}"), headers, "").unwrap().1
        };
        let texts = |book: &str| -> Value {
            let records = get(&format!("books/{book}/records"))["records"].take();
            records.as_array().unwrap().iter().map(|it| it["text"].clone()).collect()
        };
        assert_eq!(ask("books read book"), "1\tsnapshot\tsnapshot\n2\tlog\tlog\n");
        assert!(texts("large") == json!(["x".repeat(400_000)]));
        assert_eq!(get("json/count"), 111);
        assert_eq!(cluster.scratch.ask(&worker, "json get own --token acme").json(), 7);
        for (index, (era, padding)) in [("snapshot", 0), ("log", 300_000)].into_iter().enumerate() {
            assert_eq!(get(&format!("json/{era}")), json!({"from": era}));
            assert!(
                ask(&format!("objects get {}", OBJECTS[index]))
                    == era.to_owned() + &"x".repeat(padding)
            );
            assert_eq!(ask(&format!("runs wait {}", RUNS[index])), (index + 1).to_string());
        }
        cluster
            .scratch
            .ask(&worker, &format!("objects delete {} --token first", OBJECTS[0]))
            .failure(1, &["pinned"]);
        assert_eq!(ask(&format!("runs wait {UNFINISHED}")), "3");
        assert_eq!(texts("steps"), json!(["snapshot", "log", "unfinished"]));
        if has(Requirement::Backend("wasm"), cfg!(feature = "wasm")) {
            assert_eq!(ask("invoke greet stdin=you"), "hello");
        }
        if name == "a" {
            assert_eq!(get("queues/jobs")["length"], 2);
            let popped = ask("queues pop jobs --count 2 --json");
            assert!(
                popped.find("\"snapshot\"").zip(popped.find("\"log\"")).is_some_and(|(a, b)| a < b)
            );
            ask("queues push mail new");
            wait_until("the trigger has run", || get("queues/mail")["length"] == 0);
        }
        assert_eq!(texts("sorted"), json!(["snapshot", "log", "new"]));
    }
    // New records have format 2, so that a worker of format 1 stops at them.
    let last = br#"{"last_by_subj": "dandelion.log.0.small"}"#;
    let last = cluster.nats.ask("$JS.API.STREAM.MSG.GET.dandelion_log_0", last);
    assert_eq!(payload(last["message"]["data"].as_str().unwrap())[0], 2);
}

#[test]
fn a_record_that_cannot_be_read_is_never_skipped() {
    for (record, fix) in [(&[3, 1, 1, 1, 0][..], "format 3"), (&[2, 1, 1, 1, 1], "damaged")] {
        let Some(cluster) = TestCluster::start_small() else { return };
        let worker = cluster.worker("a", "");
        cluster.scratch.ask(&worker, "json set n 1").success();
        cluster.nats.ask("dandelion.log.0.small", record);
        worker.wait_for_log(fix);
        for line in ["json get n", "json set n 2"] {
            cluster.scratch.ask(&worker, line).failure(1, &[fix]);
        }
        cluster
            .scratch
            .run(&format!("serve --listen 0 {}", cluster.nats.flags()))
            .failure(1, &[fix]);
    }
}
