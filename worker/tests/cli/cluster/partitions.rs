//! A worker whose NATS server is cut off from the others serves nothing that is out of date.

use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc;
use std::thread;

use rustix::process::Signal;
use serde_json::Value;

use super::TestCluster;
use super::link::Cut;
use crate::harness::{Upstream, Worker, drain, request, wait_until};

fn flow(text: &str) -> String {
    format!("output item stdout\nstdout = \"{text}\"")
}

#[test]
fn names_objects_and_runs_are_never_stale() {
    let Some(cluster) = TestCluster::start_linked() else { return };
    let (roaming, scratch) = (cluster.worker("roaming", ""), &cluster.scratch);
    let has_client = |&index: &usize| {
        request(&cluster.nats.monitor(index), "GET /varz", "", "").unwrap().1["connections"] == 1
    };
    let lost = (0..3).find(has_client).unwrap();
    let (requests, upstream) = mpsc::channel();
    let address = Upstream::answering(move |line| {
        requests.send(line.to_owned()).map(|()| String::new()).unwrap_or_default()
    });
    let late = format!("t = system_Sleep(\"8s\")\nsystem_HTTPGet(\"http://{address}/\") after t");
    scratch.write("late.flow", late);
    let cut_off = cluster.worker_at(lost, &format!("late.flow --allow-host {address}"));
    let other = cluster.worker_at((lost + 1) % 3, "");
    let stale = cluster.serve(
        "stale",
        &format!("--serve-stale {}", cluster.nats.flags_with(&cluster.nats.url(lost))),
    );
    scratch.write("word.flow", flow("old")).ask(&other, "deploy word.flow").success();
    let object = scratch.write("object", "old").ask(&other, "objects put object").text();
    let lines = ["invoke word".into(), format!("objects get {object}")];
    let ask_both = |worker: &Worker| lines.each_ref().map(|line| scratch.ask(worker, line).text());
    [&cut_off, &stale].iter().for_each(|worker| assert_eq!(ask_both(worker), ["old", "old"]));

    let run =
        format!("GET /v1/runs/{}", scratch.ask(&cut_off, "invoke late --async").text().trim());
    wait_until("the run sleeps", || request(&cut_off.url, &run, "", "").unwrap().1["steps"] == 1);
    cluster.nats.isolate(lost, Some(Cut::Stall));
    scratch.write("word.flow", flow("new"));
    wait_until("it is deployed", || scratch.ask(&other, "deploy word.flow").code == Some(0));
    scratch.ask(&other, &format!("objects delete {object}")).success();
    thread::scope(|scope| {
        let answers = lines.each_ref().map(|line| scope.spawn(|| scratch.ask(&cut_off, line)));
        assert_eq!(ask_both(&stale), ["old", "old"]);
        let workers = |worker: &Worker| request(&worker.url, "GET /v1/cluster", "", "");
        assert!(matches!(workers(&cut_off), Some((200, Value::Object(_)))));
        // A worker that knows other servers fails over to them.
        wait_until("it has moved", || scratch.ask(&roaming, "invoke word").stdout == b"new");
        cluster.nats.isolate(lost, None);
        answers.into_iter().for_each(|answer| assert_ne!(answer.join().unwrap().stdout, b"old"));
    });
    for worker in [&cut_off, &stale] {
        wait_until("it has caught up", || scratch.ask(worker, "invoke word").stdout == b"new");
        scratch.ask(worker, &lines[1]).failure(1, &["no object"]);
    }
    // The run has been taken over by a worker that may not reach that host.
    assert_eq!(upstream.try_recv().ok(), None);
}

#[test]
fn a_frozen_worker_wakes_to_what_was_deployed_meanwhile() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let scratch = cluster.scratch.write("word.flow", flow("0"));
    let (sleeper, other) = (cluster.worker("a", "word.flow"), cluster.worker("b", ""));
    assert_eq!(scratch.ask(&sleeper, "invoke word").text(), "0");
    sleeper.freeze();
    scratch.write("word.flow", flow("1")).ask(&other, "deploy word.flow").success();
    let mut early = TcpStream::connect(&sleeper.url[7..]).unwrap();
    let head = format!("POST /v1/invoke/word HTTP/1.0\r\nhost: {}\r\n\r\n", &sleeper.url[7..]);
    early.write_all(head.as_bytes()).unwrap();
    sleeper.signal(Signal::CONT);
    let reply = String::from_utf8(drain(early)).unwrap();
    assert!(reply.ends_with("\r\n\r\n1"), "{reply}");
}
