//! SIGSTOP and SIGCONT, to the worker and to its engines.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;

use crate::harness::{Worker, finish, request, wait_until};
use crate::processes::{children_of, signal, state_of};
use crate::{NATIVE, assert_works, manifest, scratch};

#[test]
fn idle_engines_stop_and_go_on() {
    let scratch = scratch();
    let worker = scratch.serve("app --engines 1");
    let echo = |text: &str| {
        for backend in &*NATIVE {
            assert_eq!(
                scratch.ask(&worker, &format!("invoke echo_{backend} stdin={text}")).text(),
                text
            );
        }
    };
    echo("before");
    let engines = children_of(worker.child.id());
    assert_eq!(engines.len(), NATIVE.len());
    for _ in 0..2 {
        signal(&engines, Signal::STOP);
        wait_until("they stop", || engines.iter().all(|&id| state_of(id) == Some('T')));
        signal(&engines, Signal::CONT);
        echo("after");
        assert_eq!(children_of(worker.child.id()), engines);
    }
    for id in engines {
        assert_eq!(fs::read_to_string(format!("/proc/{id}/oom_score_adj")).unwrap(), "1000\n");
    }
}

#[test]
fn stops_at_any_moment_of_a_call_change_no_result() {
    let scratch = scratch();
    for backend in &*NATIVE {
        let flow = format!(
            "input set x\noutput set y\ny = for each i in x : echo_{backend}(fill_{backend}(i))"
        );
        scratch.write(&format!("app/many_{backend}.flow"), flow);
    }
    let worker = scratch.serve("app --engines 1");
    let numbers: Vec<_> = (0..200).map(|n| (n % 3).to_string()).collect();
    let inputs: Vec<_> = numbers.iter().map(|n| format!("x={n}")).collect();
    let until = Instant::now() + Duration::from_millis(500) * dandelion_test_support::effort();
    thread::scope(|scope| {
        let calls = scope.spawn(|| {
            while {
                for backend in &*NATIVE {
                    let line = format!("invoke many_{backend} --join bytes {}", inputs.join(" "));
                    assert_eq!(scratch.ask(&worker, &line).text(), numbers.concat());
                }
                assert_works(&scratch, &worker);
                Instant::now() < until
            } {}
        });
        while !calls.is_finished() {
            let engines = children_of(worker.child.id());
            for each in [Signal::STOP, Signal::CONT] {
                signal(&engines, each);
                thread::sleep(Duration::from_micros(fastrand::u64(..200)));
            }
        }
    });
}

#[test]
fn a_call_does_not_time_out_because_the_worker_was_stopped() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    let scratch = scratch();
    scratch.write("app/dandelion.toml", manifest(&NATIVE).replace("'2m'", "'4s'"));
    thread::scope(|scope| {
        for backend in &*NATIVE {
            let serve = format!("serve --listen 0 --data-dir {backend} app");
            let worker = Worker::start(&mut scratch.command(&serve));
            let mut call = scratch
                .command(&format!("invoke fill_{backend} stdin=400 --server {}", worker.url));
            scope.spawn(move || {
                let mut call = call.spawn().unwrap();
                let time = || {
                    request(&worker.url, "GET /v1/usage", "", "").unwrap().1["cpu_seconds"].as_f64()
                };
                wait_until("it runs", || time() > Some(0.02) || call.try_wait().unwrap().is_some());
                let engines = children_of(worker.child.id());
                signal(&engines, Signal::STOP);
                worker.freeze();
                thread::sleep(TIMEOUT);
                let resumed = Instant::now();
                worker.signal(Signal::CONT);
                signal(&engines, Signal::CONT);
                let outcome = finish(call);
                // On a busy machine, the second attempt can use up a whole timeout of its own.
                if resumed.elapsed() < TIMEOUT {
                    assert_eq!(outcome.text(), "400");
                }
            });
        }
    });
}
