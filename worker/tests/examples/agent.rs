//! `agent`.

use dandelion_test_support::{Requirement, skip};
use serde_json::json;

use crate::app::App;
use crate::harness::{assert_has, wait_until};

#[test]
fn it_passes_its_cases_and_is_approved_after_a_restart_with_the_model_gone() {
    if let Err(error) = dandelion_libc::python::status() {
        return skip(Requirement::Python, error);
    }
    let app = App::example("agent");
    let App(scratch) = &app;
    assert_has(&String::from_utf8_lossy(&scratch.run("test app").stdout), &["3 passed, 0 failed"]);

    let (model, allowed) = app.start_service("model.py");
    let worker = scratch.serve(&format!("app {allowed}"));
    let run = scratch.ask(&worker, "invoke agent --async task=primes").text();
    wait_until("it awaits the approval", || {
        scratch.ask(&worker, &format!("runs show {run}")).json()["awaiting"] == json!(["approval"])
    });
    drop((worker, model));

    let worker = scratch.serve(&allowed);
    let ask = |line: &str| scratch.ask(&worker, line);
    ask(&format!("runs signal {run} approval yes")).success();
    let result = ask(&format!("runs wait {run}")).json();
    assert_eq!(result, json!({"answer": "The sum is 1060.", "published": true}));
    assert_eq!(ask("books tail proposed").text() + &ask("books tail published").text(), "1\n1\n");
}
