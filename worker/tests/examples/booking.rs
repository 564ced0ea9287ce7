//! `booking` and `booking-function`.

use std::thread;

use dandelion_test_support::{Requirement, skip};

use crate::app::App;
use crate::harness::{assert_has, wait_until};

#[test]
fn concurrent_bookings_are_atomic_and_one_replays_without_the_worker() {
    if let Err(error) = dandelion_libc::python::status() {
        return skip(Requirement::Python, error);
    }
    let App(scratch) = App::example("booking");
    let worker = scratch.serve("app");
    let ask = |line: &str| scratch.ask(&worker, line);
    ask(r#"json set flight/F {"left":9}"#).success();
    ask(r#"json set hotel/H {"left":5}"#).success();
    let book = |customer| {
        ask(&format!("invoke book --async customer=c{customer} flight=F hotel=H")).text()
    };
    let runs: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..12).map(|customer| scope.spawn(move || book(customer))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let (booked, refused): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| ask(&format!("runs wait {run}")).code == Some(0));
    assert_eq!(booked.len(), 5);
    ask(&format!("runs wait {}", refused[0])).failure(1, &["hotel/H is sold out"]);
    assert_eq!(
        [ask("json get flight/F").json(), ask("json get hotel/H").json()]
            .map(|it| it["left"].clone()),
        [4, 0]
    );
    wait_until("all are confirmed", || ask("queues list --json").text().trim() == "[]");
    assert_eq!(ask("books tail confirmed").text(), "5\n");

    ask(&format!("runs export {} -o saved", booked[0])).success();
    drop(worker);
    let replay = scratch.run("replay saved").success();
    assert_has(
        &replay.stderr,
        &[
            "plan, in `book` on line 4",
            "out names = `flight/F`, `hotel/H`",
            "system_Transact",
            "(recorded)",
            "ended as the run did",
        ],
    );
    assert_eq!(replay.json()["hotel"], "H");
}

#[test]
fn the_plain_function_passes_its_cases_and_gives_back_what_it_cannot_use() {
    if let Err(error) = dandelion_libc::python::status() {
        return skip(Requirement::Python, error);
    }
    let app = App::example("booking-function");
    let App(scratch) = &app;
    assert_has(&String::from_utf8_lossy(&scratch.run("test app").stdout), &["3 passed, 0 failed"]);

    let (_payments, allowed) = app.start_service("payments.py");
    let worker = scratch.serve(&format!("app {allowed}"));
    let ask = |line: &str| scratch.ask(&worker, line);
    let book = |line: &str| ask(&format!("invoke book hotel=H {line}"));
    let run = book("flight=F customer=Ada --async").text();
    assert_eq!(ask(&format!("runs wait {run}")).json()["charge"], "charge-1");
    book("flight=F customer=Mallory").failure(1, &["HTTP Error 402"]);
    assert_eq!(book("flight=G customer=Alan").json()["charge"], "charge-2");
    book("flight=F customer=Grace").failure(1, &["hotel/H is sold out"]);
    let taken = |name| ask(&format!("json get {name}")).json()["taken"].clone();
    assert_eq!(["flight/F", "hotel/H"].map(taken), [1, 2]);
    assert_eq!(ask("books tail confirmed").text(), "2\n");
}
