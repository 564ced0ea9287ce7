//! Accepted work finishes once, whatever happens to the worker and its disk.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use crate::bank::{Bank, Closing};
use crate::harness::{Scratch, Upstream, assert_has, function, request, wait_until};

#[test]
fn transfers_survive_being_killed_at_200_moments() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(200));
    let serve = || scratch.serve("--backend mmu");
    let first = serve();
    let (bank, mut interrupted) = (Bank::open(&scratch, &first.url), 0);
    let last = thread::scope(|scope| {
        let (_closing, mut worker) = (Closing(&bank), first);
        (0..4).for_each(|_| drop(scope.spawn(|| bank.run_client())));
        for _ in 0..200 {
            bank.allowance.store(4, SeqCst);
            thread::sleep(Duration::from_micros(random.u64(..40_000)));
            drop(worker);
            worker = serve();
            let unfinished =
                request(&worker.url, "GET /v1/runs?unfinished=true", "", "").unwrap().1;
            interrupted += usize::from(unfinished["runs"][0].is_object());
            *bank.urls.lock().unwrap() = vec![worker.url.clone()];
        }
        worker
    });
    bank.audit(&scratch, &last.url);
    assert!(interrupted > 20, "only {interrupted} kills fell within a run");
    scratch.run("serve --listen 0 --data-dir data").failure(1, &["another worker is using"]);
}

#[test]
fn a_run_resumes_with_its_own_code_and_repeats_only_the_request_in_flight() {
    let (scratch, upstream) = (Scratch::new(), Upstream::start());
    let flow = "input item a, b\noutput set y\nfirst = system_HTTP(a)\nsecond = system_HTTP(b) after first\ny = version(second)";
    scratch.write("app/dandelion.toml", "[functions.version]").write("app/both.flow", flow);
    scratch.write("app/version.c", function(r#"dandelion_output_text(0, "old")"#));
    let (address, flags) = (&upstream.address, format!("--allow-host {}", upstream.address));
    let worker = scratch.serve(&format!("app {flags}"));
    let run = scratch
        .ask(&worker, &format!("invoke both --async a=http://{address}/a b=http://{address}/b"))
        .text();
    let key = |line: &str| line.split_once("idempotency-key: ").unwrap().1[..67].to_owned();
    let first = upstream.next();
    first.answer("a");
    let second = upstream.next();
    assert!(second.line.starts_with("GET /b") && key(&first.line) != key(&second.line));

    scratch.write("app/version.c", function(r#"dandelion_output_text(0, "new")"#));
    scratch.ask(&worker, "deploy app").success();
    drop(worker);
    let worker = scratch.serve(&flags);
    let again = upstream.next();
    assert_eq!(again.line, second.line);
    again.answer("b");
    assert_eq!(scratch.ask(&worker, &format!("runs wait {run}")).text(), "old");
    assert_eq!(scratch.ask(&worker, "invoke version stdin=").text(), "new");

    // Once no version has it, the run's code is deleted when the run expires.
    scratch.ask(&worker, "delete app").success();
    scratch.ask(&worker, "deploy app").success();
    drop(worker);
    assert_eq!(scratch.list("data/code").len(), 2);
    let worker = scratch.serve("--run-retention 1ms");
    wait_until("its code is gone", || scratch.list("data/code").len() == 1);
    scratch.ask(&worker, &format!("runs show {run}")).failure(1, &["--run-retention"]);
}

#[test]
fn a_full_disk_refuses_new_work_and_holds_up_the_accepted() {
    let scratch = Scratch::new();
    let Some((worker, data)) = scratch.serve_on_disk("100m") else { return };
    let ask = |line: &str| scratch.ask(&worker, line);
    scratch.write(
        "late.flow",
        "output item n\nt = system_Sleep(\"2s\")\nn = system_JSONIncrement(\"n\", \"\", 1) after t",
    );
    ask("deploy late.flow").success();
    ask("books append book first").success();
    ask("queues push queue message").success();
    let run = ask("invoke late --async").text();
    fs::write(format!("{data}/other"), vec![0; 100 << 20]).unwrap_err();
    ask("books append book refused").failure(1, &["disk is full"]);
    ask("invoke late --async").failure(1, &["disk is full"]);
    // These are let through, and need more pages than the journal has, which the reserve gives.
    for _ in 0..1500 {
        let pop = "POST /v1/queues/queue/pop?lease=1ms&deliveries=9999";
        assert_eq!(request(&worker.url, pop, "", "").unwrap().0, 200);
    }
    assert_eq!(ask("books read book").text(), "1\t\tfirst\n");
    worker.wait_for_log("a durable run has to wait");

    fs::remove_file(format!("{data}/other")).unwrap();
    assert_eq!(ask(&format!("runs wait {run}")).text(), "1");
    assert_eq!(ask("books append book second").text(), "2\n");
    assert_has(&ask("queues pop queue --deliveries 9999").text(), &["\tmessage"]);
}
