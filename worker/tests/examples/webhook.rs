//! `webhook`.

use dandelion_test_support::{Requirement, skip};

use crate::app::App;
use crate::harness::{Worker, assert_has};

/// From `printf event | openssl dgst -sha256 -hmac hush-hush`.
const SIGNED: &str = "x-hub-signature-256: sha256=c5f4d3f74fa2927c45820660c85574c048098cdff1e5f02b036a4678d6bebbbf\r\n";

#[test]
fn only_events_that_are_signed_with_the_secret_are_kept() {
    if let Err(error) = dandelion_libc::python::status() {
        return skip(Requirement::Python, error);
    }
    let App(scratch) = App::example("webhook");
    assert_has(&String::from_utf8_lossy(&scratch.run("test app").stdout), &["3 passed, 0 failed"]);

    let line = "serve app --listen 0 --web-listen 0 --data-dir data --token s3cret --secrets app/secrets.toml";
    let worker = Worker::start(scratch.command(line).env("HOOK_KEY", "hush-hush"));
    let sent = [(SIGNED, "other"), ("x-hub-signature-256: é\r\n", "event"), (SIGNED, "event")];
    assert_eq!(
        sent.map(|(header, body)| worker.visit("POST /hook", header, body).status),
        [403, 403, 204]
    );
    let kept = worker.visit("GET /events/1", "authorization: Bearer s3cret\r\n", "");
    assert_eq!(kept.text(200), "event");
}
