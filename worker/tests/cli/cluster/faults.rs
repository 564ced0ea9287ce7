//! Workers and NATS servers fail, yet nothing that was acknowledged is lost, and nothing is done
//! twice.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, thread};

use rustix::process::Signal;

use super::{Nats, TestCluster, heartbeat_field, members, numbers};
use crate::bank::{Bank, Closing};
use crate::harness::{Scratch, Upstream, finish, request, wait_until};

#[test]
fn a_worker_is_killed_and_another_drains_in_the_middle_of_a_fan_out() {
    let Some(cluster) = TestCluster::start() else { return };
    cluster.write_fan();
    // Nothing is summed before all has been made, so the lost worker takes items with it.
    let flow = "input set ns\noutput set stdout\nlarge = for each n in ns : grow(n)\nstdout = for each item in large : sum(item) after large";
    let scratch = cluster.scratch.write("fan/fan.flow", flow);
    let ([a, b, mut c], alone) =
        (cluster.three("fan"), scratch.run(&format!("run fan {}", numbers(90))).text());
    let mut run =
        scratch.command(&format!("invoke fan {} --server {}", numbers(90), a.url)).spawn().unwrap();
    wait_until("they have helped", || {
        [&b, &c].iter().all(|it| heartbeat_field(it, "calls_served") > 1)
    });
    drop(b);
    c.signal(Signal::TERM);
    assert!(run.try_wait().unwrap().is_none());
    assert_eq!(finish(run).text(), alone);
    assert_eq!(c.exit_code(), Some(0));
}

#[test]
fn a_worker_that_wakes_after_its_lease_is_fenced_off() {
    let Some(cluster) = TestCluster::start() else { return };
    let (upstream, scratch) = (Upstream::start(), &cluster.scratch);
    scratch.write("get.flow", "input item url\noutput item body\nbody = system_HTTPGet(url)\nsystem_LogAppend(\"seen\", body, \"\")");
    let [a, b, _c] = cluster.three(&format!("get.flow --allow-host {}", upstream.address));
    let run =
        scratch.ask(&a, &format!("invoke get --async url=http://{}/", upstream.address)).text();
    let first = upstream.next();
    a.freeze();
    first.answer("stale");
    let second = upstream.next();
    assert_eq!(first.line, second.line);
    a.signal(Signal::CONT);
    wait_until("it is back", || members(&b).len() == 3);
    scratch.ask(&a, "json set awake 1").success();
    second.answer("fresh");
    assert_eq!(scratch.ask(&a, &format!("runs wait {run}")).text(), "fresh");
    assert_eq!(scratch.ask(&b, "books read seen").text(), "1\t\tfresh\n");
}

#[test]
fn transfers_survive_lost_servers_and_workers_and_compaction() {
    let Some(mut cluster) = TestCluster::start() else { return };
    let flags = "--backend mmu --nats-compact-at 1KiB";
    let [a, b, c] = cluster.three(flags);
    let bank = Bank::open(&cluster.scratch, &a.url);
    let use_only =
        |urls: &[&String]| *bank.urls.lock().unwrap() = urls.iter().map(|&it| it.clone()).collect();
    let begin = |count| {
        bank.allowance.store(count, SeqCst);
        wait_until("half have begun", || bank.allowance.load(SeqCst) < count / 2);
    };
    let late = thread::scope(|scope| {
        let _closing = Closing(&bank);
        use_only(&[&a.url, &b.url, &c.url]);
        (0..4).for_each(|_| drop(scope.spawn(|| bank.run_client())));
        begin(40);
        let leader = cluster.nats.leader("dandelion_log_0");
        cluster.nats.kill(leader);
        begin(40);
        cluster.nats.launch(leader);
        drop(c);
        use_only(&[&a.url, &b.url]);
        begin(40);

        use_only(&[&a.url]);
        b.freeze();
        wait_until("it is missed", || members(&a).len() == 1);
        let log =
            |end: &str| cluster.nats.stream("dandelion_log_0")["state"][end].as_u64().unwrap();
        let frozen_at = log("last_seq");
        wait_until("the log has been purged past it", || {
            request(&a.url, "PUT /v1/json/filler", "", "0");
            log("first_seq") > frozen_at
        });
        b.signal(Signal::CONT);
        let late = cluster.worker("d", flags);
        use_only(&[&a.url, &b.url, &late.url]);
        begin(40);
        late
    });
    for worker in [&late, &a, &b] {
        bank.audit(&cluster.scratch, &worker.url);
    }

    // All of NATS goes at once, and comes back to a worker with an empty disk.
    (0..3).for_each(|index| cluster.nats.kill(index));
    assert_eq!(request(&a.url, "GET /v1/functions/move", "", "").unwrap().0, 200);
    drop((a, b, late));
    (0..3).for_each(|index| cluster.nats.launch(index));
    bank.audit(&cluster.scratch, &cluster.worker("e", flags).url);
}

#[test]
fn a_server_that_has_lost_writes_is_noticed() {
    let (Some(mut nats), scratch) = (Nats::start(1, ""), Scratch::new()) else { return };
    let worker = scratch.serve(&nats.flags());
    let (store, saved) = (nats.store(0), scratch.path("saved"));
    scratch.ask(&worker, "json set n 1").success();
    assert!(Command::new("cp").arg("-a").args([&store, &saved]).status().unwrap().success());
    scratch.ask(&worker, "json set n 2").success();
    nats.kill(0);
    fs::remove_dir_all(&store).and_then(|()| fs::rename(saved, store)).unwrap();
    nats.launch(0);
    assert_eq!(scratch.ask(&worker, "json set n 3").code, Some(1));
    worker.wait_for_log("NATS has lost changes");
    scratch.ask(&worker, "json get n").failure(1, &["NATS has lost changes"]);
    drop(worker);
    scratch
        .run(&format!("serve --listen 0 --data-dir data {}", nats.flags()))
        .failure(1, &["NATS has lost changes"]);
}

#[test]
fn a_log_that_was_deleted_is_not_taken_for_a_new_one() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let worker = cluster.worker("a", "--nats-compact-at 1KiB");
    wait_until("there is a snapshot", || {
        request(&worker.url, "PUT /v1/json/n", "", "0");
        cluster.nats.stream("dandelion_log_0")["state"]["first_seq"].as_u64() > Some(1)
    });
    drop(worker);
    cluster.nats.ask("$JS.API.STREAM.DELETE.dandelion_log_0", b"");
    let refused = cluster.scratch.run(&format!("serve --listen 0 {}", cluster.nats.flags()));
    refused.failure(1, &["has lost its changes", "backup"]);
}

#[test]
fn lost_writes_are_noticed_when_others_have_taken_their_places() {
    let Some(mut cluster) = TestCluster::start_small() else { return };
    let (worker, store, saved) =
        (cluster.worker("a", ""), cluster.nats.store(0), cluster.scratch.path("saved"));
    cluster.scratch.ask(&worker, "json set n 1").success();
    assert!(Command::new("cp").arg("-a").args([&store, &saved]).status().unwrap().success());
    cluster.scratch.ask(&worker, "json set n 2").success();
    worker.freeze();
    cluster.nats.kill(0);
    fs::remove_dir_all(&store).and_then(|()| fs::rename(saved, store)).unwrap();
    cluster.nats.launch(0);
    let other = cluster.worker("b", "");
    (0..3).for_each(|_| drop(cluster.scratch.ask(&other, "json increment m").success()));
    worker.signal(Signal::CONT);
    cluster.scratch.ask(&worker, "json get n").failure(1, &["NATS has lost changes"]);
}
