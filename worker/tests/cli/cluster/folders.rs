//! A worker's data folder is only a cache: it may be copied, rolled back or damaged.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use dandelion_test_support::rounds;
use rustix::process::Signal;

use super::{TestCluster, members};
use crate::harness::{ECHO, Upstream, Worker, request, wait_until};

fn copy(cluster: &TestCluster, from: &str, to: &str) {
    let paths = [from, to].map(|name| cluster.scratch.path(name));
    assert!(Command::new("cp").arg("-aT").args(paths).status().unwrap().success());
}

fn id(worker: &Worker) -> String {
    let is_own = |it: &serde_json::Value| it["name"].as_str().unwrap().ends_with(&worker.url[7..]);
    members(worker).into_iter().find(is_own).unwrap()["id"].as_str().unwrap().into()
}

#[test]
fn a_copied_folder_joins_under_a_new_id() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let first = cluster.worker("a", "");
    let first_id = id(&first);
    cluster.scratch.ask(&first, "json set n 1").success();
    first.freeze();
    copy(&cluster, "a", "while-running");
    first.signal(Signal::CONT);
    cluster.scratch.ask(&first, "json set n 2").success();
    let second = format!("serve --listen 0 --data-dir a {}", cluster.nats.flags());
    cluster.scratch.run(&second).failure(1, &["another worker is using"]);
    drop(first);
    copy(&cluster, "a", "while-stopped");

    // One copy starts while the original is down, and the other while it runs.
    let workers = ["while-stopped", "a", "while-running"].map(|name| cluster.worker(name, ""));
    let [stopped, original, running] = workers.each_ref().map(id);
    assert!(
        original == first_id && stopped != original && running != original && running != stopped
    );
    let append = |client: usize| {
        let (url, line) = (&workers[client % 3].url, "POST /v1/books/book/records");
        let append = |record: String| {
            let (status, reply) = request(url, line, "", &record).unwrap();
            assert_eq!(status, 201, "{reply}");
            (reply["position"].as_u64().unwrap(), record)
        };
        (0..25).map(|count| append(format!("{client}.{count}"))).collect::<Vec<_>>()
    };
    let mut answered = thread::scope(|scope| {
        let clients = [0, 1, 2, 3, 4, 5].map(|client| scope.spawn(move || append(client)));
        clients.map(|it| it.join().unwrap()).concat()
    });
    answered.sort();
    let book: String = answered.iter().map(|(at, record)| format!("{at}\t\t{record}\n")).collect();
    for worker in &workers {
        assert_eq!(cluster.scratch.ask(worker, "books read book").text(), book);
        assert_eq!(cluster.scratch.ask(worker, "json get n").json(), 2);
    }
}

#[test]
fn a_copy_takes_over_the_runs_of_its_original_only_once_that_is_gone() {
    let (Some(cluster), upstream) = (TestCluster::start_small(), Upstream::start()) else { return };
    let scratch = cluster
        .scratch
        .write("get.flow", "input item url\noutput item body\nbody = system_HTTPGet(url)");
    let flags = format!("get.flow --allow-host {}", upstream.address);
    let original = cluster.worker("a", &flags);
    let run = scratch
        .ask(&original, &format!("invoke get --async url=http://{}/", upstream.address))
        .text();
    let _first = upstream.next();
    original.freeze();
    copy(&cluster, "a", "b");
    original.signal(Signal::CONT);
    let copy = cluster.worker("b", &flags);
    wait_until("both are heard", || members(&copy).len() == 2);
    drop(original);
    upstream.next().answer("done");
    assert_eq!(scratch.ask(&copy, &format!("runs wait {run}")).text(), "done");
    copy.wait_for_log("took over 1 runs");
}

/// All files beneath `folder` that have any bytes.
fn files(folder: &Path) -> Vec<PathBuf> {
    let each = |path: PathBuf| match path.metadata().unwrap() {
        about if about.is_dir() => files(&path),
        about => Vec::from_iter((about.len() > 0).then_some(path)),
    };
    let mut all: Vec<_> =
        fs::read_dir(folder).unwrap().flat_map(|it| each(it.unwrap().path())).collect();
    all.sort();
    all
}

#[test]
fn fuzz_damage_to_any_file_is_repaired_at_the_start() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let scratch = cluster.scratch.write("app/dandelion.toml", "[functions.echo]\nmemoize = true");
    scratch.write("app/echo.c", ECHO).write("object", "stored");
    let worker = cluster.worker("a", "app --backend mmu");
    (0..20)
        .for_each(|n| _ = request(&worker.url, "POST /v1/books/book/records", "", &n.to_string()));
    let object = scratch.ask(&worker, "objects put object").text();
    let lines = ["books read book", "invoke echo stdin=hi", &format!("objects get {object}")];
    let answers = |worker: &Worker| {
        // No cached result can stand in for this call.
        let word = fastrand::u64(..).to_string();
        assert_eq!(scratch.ask(worker, &format!("invoke echo stdin={word}")).text(), word);
        lines.map(|line| scratch.ask(worker, line).text())
    };
    let expected = answers(&worker);
    drop(worker);
    let mut rebuilt = 0;
    for mut round in rounds(1) {
        // The folder is changed in place, as a copy would be emptied.
        for path in files(&scratch.path("a")) {
            let Ok(mut bytes) = fs::read(&path) else { continue };
            let at = round.usize(..bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0) + 1);
            match round.u8(..3) {
                0 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1),
                1 => bytes.iter_mut().skip(at).take(512).for_each(|byte| *byte = 0),
                _ => bytes.truncate(at),
            }
            fs::write(&path, bytes).unwrap();
            let worker = cluster.worker("a", "--backend mmu");
            assert_eq!(answers(&worker), expected, "{path:?}");
            rebuilt += usize::from(worker.log().contains("fetching it anew"));
        }
    }
    assert!(rebuilt > 0);
}

#[test]
fn a_worker_that_meets_damage_stops_and_is_repaired_by_a_restart() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let (first, value) = (cluster.worker("a", "--nats-compact-at 1KiB"), "7".repeat(15));
    let set =
        |name: &str| request(&first.url, &format!("PUT /v1/json/{name}"), "", &value).unwrap();
    (0..500).for_each(|n| _ = set(&format!("{n:0200}")));
    wait_until("there is a snapshot", || {
        cluster.nats.stream("dandelion_log_0")["state"]["first_seq"].as_u64() > Some(1)
    });
    // Its state is built from the snapshot, so most of it is on disk and has not been read.
    let mut worker = cluster.worker("b", "");
    let is_leaves = |path: &PathBuf| path.to_string_lossy().contains("/leaves-");
    for path in files(&cluster.scratch.path("b")).into_iter().filter(is_leaves) {
        fs::write(&path, fs::read(&path).unwrap().iter().map(|byte| !byte).collect::<Vec<_>>())
            .unwrap();
    }
    let get = |worker: &Worker, n| request(&worker.url, &format!("GET /v1/json/{n:0200}"), "", "");
    let is_right = |worker: &Worker, n| {
        let answer = get(worker, n).filter(|(status, _)| *status != 500);
        answer.inspect(|(_, json)| assert_eq!(json.to_string(), value)).is_some()
    };
    assert!(!(0..500).all(|n| is_right(&worker, n)));
    assert_eq!(worker.exit_code(), Some(1));
    worker.wait_for_log("start the worker again");
    let worker = cluster.worker("b", "");
    assert!((0..500).all(|n| is_right(&worker, n)));
}
