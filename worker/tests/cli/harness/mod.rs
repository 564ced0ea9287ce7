//! A scratch folder to run commands in, workers, and a web server. Every wait is bounded.

mod browser;
mod command;
mod http;
mod scratch;
mod worker;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

pub use browser::*;
pub use command::*;
pub use http::*;
pub use scratch::*;
pub use worker::*;

const TIMEOUT: Duration = Duration::from_secs(120);

/// Copies each input set to the output set with the same index.
pub const ECHO: &str = "#include <dandelion.h>
int dandelion_main(void) {
    for (size_t set = 0; set < dandelion_input_count(); set++) {
        dandelion_set input = dandelion_input(set);
        for (size_t i = 0; i < input.count; i++) dandelion_output(set, input.items[i]);
    }
    return 0;
}";

/// A function with this body.
pub fn function(body: &str) -> String {
    format!("#include <dandelion.h>\nint dandelion_main(void) {{ {body}; return 0; }}\n")
}

pub fn every_byte() -> Vec<u8> {
    (0..=255).collect()
}

/// The ways in which editors save `text`.
pub fn saved_forms(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.into(),
        text.trim_end().into(),
        text.replace('\n', " \t\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

fn with_timeout<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()).ok());
    receiver.recv_timeout(TIMEOUT).ok()
}

/// Whether `cheri` works here. If not, the test is reported as skipped.
pub fn has_cheri() -> bool {
    let works = dandelion_dispatcher::backends()
        .iter()
        .any(|it| it.name == "cheri" && it.problem.is_none());
    dandelion_test_support::has(dandelion_test_support::Requirement::Backend("cheri"), works)
}

/// Whether there is a Go. If not, the test is reported as skipped.
pub fn has_go() -> bool {
    let works =
        Scratch::new().other("go").arg("version").output().is_ok_and(|it| it.status.success());
    dandelion_test_support::has(dandelion_test_support::Requirement::Program("go"), works)
}
