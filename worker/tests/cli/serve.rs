//! A worker's life: starting, being killed, and draining.

use std::fs;
use std::process::Child;

use rustix::process::Signal;

use crate::harness::{ECHO, Request, Scratch, Upstream, Worker, finish, wait_until};

/// The parent of a process that has not ended.
fn parent_of(id: &str) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.next()).map(String::from)
}

fn engines_of(worker: &Worker) -> Vec<String> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().into_string().ok());
    ids.filter(|id| parent_of(id) == Some(worker.child.id().to_string())).collect()
}

#[test]
fn registrations_survive_a_kill_and_engines_do_not() {
    let scratch = Scratch::unprivileged();
    // With no --data-dir: the home folder is the scratch folder.
    let start = || Worker::start(&mut scratch.command("serve --listen 127.0.0.1:0"));
    let mut worker = start();
    scratch.write("app/echo.c", ECHO);
    scratch.write(
        "app/dandelion.toml",
        "[functions.echo]\n[functions.slow]\nsource = \"echo.c\"\nbackend = \"mmu\"",
    );
    scratch.ask(&worker, "deploy app").success();
    let works = |worker: &Worker| {
        for name in ["echo", "slow"] {
            assert_eq!(scratch.ask(worker, &format!("invoke {name} stdin=hi")).text(), "hi");
        }
    };
    works(&worker);
    let engines = engines_of(&worker);
    assert!(!engines.is_empty());

    worker.signal(Signal::KILL);
    assert_eq!(worker.exit_code(), None);
    wait_until("the engines end", || engines.iter().all(|id| parent_of(id).is_none()));
    works(&start());
    assert!(scratch.path(".local/state/dandelion").is_dir());
}

#[test]
fn a_second_worker_is_refused_the_same_folder_or_port() {
    let scratch = Scratch::new();
    let worker = scratch.serve("");
    scratch.run("serve --listen 0 --data-dir data").failure(1, &["another worker", "--data-dir"]);
    let address = worker.url.trim_start_matches("http://");
    scratch.run(&format!("serve --listen {address} --data-dir other")).failure(1, &[address]);
    scratch.ask(&worker, "list").success();
}

/// A worker that has been told to stop while a client's run waits for an answer to its request.
fn draining(scratch: &Scratch, signal: Signal) -> (Worker, Child, Request) {
    let upstream = Upstream::start();
    scratch.write("get.flow", "input item url\noutput item body\nbody = system_HTTPGet(url)");
    let worker = scratch.serve(&format!("get.flow --allow-host {}", upstream.address));
    let line = format!("invoke get url=http://{}/ --server {}", upstream.address, worker.url);
    let client = scratch.command(&line).spawn().unwrap();
    let request = upstream.next();
    worker.signal(signal);
    worker.wait_for_log("signal again");
    (worker, client, request)
}

#[test]
fn a_signal_lets_a_request_in_flight_finish() {
    for signal in [Signal::TERM, Signal::INT] {
        let scratch = Scratch::new();
        let (mut worker, client, request) = draining(&scratch, signal);
        request.answer("in time");
        assert_eq!(finish(client).text(), "in time");
        assert_eq!(worker.exit_code(), Some(0));
    }
}

#[test]
fn a_second_signal_does_not_wait() {
    let scratch = Scratch::new();
    let (mut worker, client, _unanswered) = draining(&scratch, Signal::TERM);
    worker.signal(Signal::INT);
    assert_eq!(worker.exit_code(), Some(1));
    finish(client).failure(3, &[]);
}
