//! `dandelion backup`, `restore` and `verify`.
#![cfg(all(feature = "wasm", target_os = "linux", target_arch = "x86_64"))]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use dandelion_data::ObjectId;
use serde_json::{Value, json};

use crate::harness::{Run, Scratch, assert_has, request, wait_until};
use crate::released::{FLAGS, assert_whole, unpack};

fn tenants(report: &Value) -> Vec<&Value> {
    report["tenants"].as_array().unwrap().iter().map(|it| &it["tenant"]).collect()
}

#[test]
fn a_backup_of_a_running_or_a_stopped_worker_is_restored_whole() {
    let scratch = unpack("killed");
    // This is the folder of the first release, with its run still unfinished.
    assert_has(&scratch.run("verify --data-dir data").text(), &["8 names", "`acme`", "0 damaged"]);
    scratch.run("backup stopped --data-dir data").success();
    // The second tenant is not served, and is backed up all the same.
    let worker = scratch.serve("--token operator --run-retention 36500d");
    scratch.run("verify --data-dir data").failure(1, &["another worker is using"]);
    let made = scratch.ask(&worker, "backup running --token operator --json").json();
    assert_eq!(tenants(&made), [&json!(null), &json!("acme")]);
    assert_eq!(scratch.run("restore running --dry-run --json").json(), made);
    assert_eq!(fs::metadata(scratch.path("running")).unwrap().permissions().mode() & 0o777, 0o600);
    let piped = scratch.ask(&worker, "backup - --token operator").success().stdout;
    scratch.run("restore running --data-dir data").failure(2, &["not empty"]);
    drop(worker);

    for file in ["stopped", "running", "-"] {
        fs::remove_dir_all(scratch.path("data")).unwrap();
        let restored = scratch.command(&format!("restore {file} --data-dir data")).feed(&piped);
        assert_has(
            &restored.text(),
            &["restored the default tenant (8 names", "the tenant `acme`"],
        );
        assert_whole(&scratch, &scratch.serve(FLAGS));
    }
}

#[test]
fn a_tenant_s_token_gets_and_checks_only_its_own_data() {
    let scratch = unpack("killed");
    let more = "\n[tenants.web]\ntokens = [{ role = 'invoke', value = 'web' }]";
    scratch.write("tenants.toml", fs::read_to_string(scratch.path("tenants.toml")).unwrap() + more);
    let worker = scratch.serve(FLAGS);
    for line in ["verify", "backup file"] {
        let report = scratch.ask(&worker, &format!("{line} --token acme --json")).json();
        assert_eq!(tenants(&report), [&json!("acme")]);
        scratch.ask(&worker, &format!("{line} --token web")).failure(1, &["`deploy`"]);
    }
    let file = fs::read(scratch.path("file")).unwrap();
    let has = |text: &str| file.windows(text.len()).any(|it| it == text.as_bytes());
    assert!(
        has("loud") && !["shop", "two pears", "price=1000", "loose", "web"].into_iter().any(has)
    );

    scratch.run("restore file --data-dir other").success();
    assert_eq!(scratch.list("other"), ["lock", "tenants"]);
    let line = format!("serve --listen 0 --data-dir other {FLAGS}");
    let worker = crate::harness::Worker::start(&mut scratch.command(&line));
    assert_eq!(scratch.ask(&worker, "invoke loud stdin=back --token acme").text(), "BACK");
}

#[test]
fn a_backup_that_fails_leaves_the_last_one_and_a_damaged_one_restores_nothing() {
    let scratch = unpack("killed");
    let worker = scratch.serve(FLAGS);
    scratch.ask(&worker, "backup file --token operator").success();
    let (good, names, id) =
        (fs::read(scratch.path("file")).unwrap(), scratch.list(""), ObjectId::of(b"acme"));
    scratch
        .ask(&worker, "backup /dev/full --token operator")
        .failure(1, &["cannot write /dev/full"]);
    scratch.write(&format!("data/tenants/acme/objects/{id}"), "acne");
    let named = ["the tenant `acme`", &format!("{id} is damaged")];
    scratch.ask(&worker, "backup file --token operator").failure(1, &named);
    let url = worker.url.clone();
    drop(worker);
    scratch.run("backup file --data-dir data").failure(1, &named);
    scratch.run(&format!("backup file --server {url}")).failure(3, &["cannot reach"]);
    assert!(fs::read(scratch.path("file")).unwrap() == good && scratch.list("") == names);

    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 4;
    for (bytes, code, reason) in [
        (&flipped[..], 1, "checksum"),
        (&good[..good.len() - 1], 1, "cut short"),
        (b"text", 2, "not a backup"),
    ] {
        scratch.write("bad", bytes).run("restore bad --data-dir new").failure(code, &[reason]);
        assert!(scratch.list("new").is_empty());
    }
    scratch.run("verify --data-dir new").failure(2, &["no data of a worker"]);
}

#[test]
fn a_backup_is_consistent_while_names_objects_and_state_change() {
    let (scratch, is_done) = (Scratch::new(), AtomicBool::new(false));
    let worker = scratch.serve("");
    let send = |line: &str, body: &str| request(&worker.url, line, "", body).unwrap();
    thread::scope(|scope| {
        // Each step comes only after the one before it, in another part of the folder.
        scope.spawn(|| {
            let mut last = None;
            for number in (1..).take_while(|_| !is_done.load(Relaxed)) {
                let text = format!("output item n\nn = {number}");
                assert!(send("PUT /v1/compositions/step", &text).0 < 300);
                let id = send("POST /v1/objects", &number.to_string()).1["id"]
                    .as_str()
                    .unwrap()
                    .to_owned();
                assert_eq!(send("PUT /v1/json/step", &number.to_string()).0, 204);
                if let Some(old) = last.replace(id) {
                    assert!([204, 409].contains(&send(&format!("DELETE /v1/objects/{old}"), "").0));
                }
            }
        });
        wait_until("the first step", || send("GET /v1/json/step", "").0 == 200);
        let made: Vec<_> =
            (0..4).map(|number| scratch.ask(&worker, &format!("backup {number}"))).collect();
        is_done.store(true, Relaxed);
        made.into_iter().for_each(|ended| drop(ended.success()));
    });
    drop(worker);
    for number in 0..4 {
        fs::remove_dir_all(scratch.path("data")).unwrap();
        scratch.run(&format!("restore {number} --data-dir data")).success();
        let worker = scratch.serve("");
        let [named, set] = ["invoke step", "json get step"]
            .map(|it| scratch.ask(&worker, it).json().as_u64().unwrap());
        assert!(named == set || named == set + 1, "{named} {set}");
        let id = ObjectId::of(set.to_string().as_bytes());
        assert_eq!(scratch.ask(&worker, &format!("objects get {id}")).json(), set);
    }
}

#[test]
fn a_backup_that_stalls_holds_up_only_removals_and_only_until_its_client_goes() {
    let scratch = Scratch::new();
    let worker = scratch.serve("");
    let ask = |line: &str| scratch.ask(&worker, line);
    scratch.write("big", vec![1; 40 << 20]).write("step.flow", "output item n\nn = 1");
    let id = ask("objects put big").text();
    let mut stalled = TcpStream::connect(worker.url.trim_start_matches("http://")).unwrap();
    stalled.write_all(b"GET /v1/backup HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stalled.read_exact(&mut [0; 4096]).unwrap();
    for line in ["deploy step.flow", "json set a 1", "objects put step.flow", "verify"] {
        ask(line).success();
    }
    ask(&format!("objects delete {id}")).failure(1, &["while a backup"]);
    drop(stalled);
    wait_until("it has been given up", || ask(&format!("objects delete {id}")).code == Some(0));
}
