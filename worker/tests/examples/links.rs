//! `compositions/links`, in a browser.

use dandelion_test_support::has_program;

use crate::app::{App, has_python_module, process};
use crate::harness::{Run, assert_has};

#[test]
fn a_visitor_shortens_a_link_and_follows_it() {
    if !(has_program("chromium") && has_python_module("playwright")) {
        return;
    }
    let app = App::example("links");
    assert_has(&app.command("test app").run().text(), &["3 passed"]);
    let worker = app.0.serve("app --web-listen 0");
    assert_eq!(
        process("python3").args(["-c", include_str!("links.py"), &worker.web]).run().text(),
        "passed\n"
    );
}
