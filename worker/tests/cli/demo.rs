//! `demo` and `doctor`.

use dandelion_test_support::{Requirement, has, skip};

use crate::harness::{Run, Scratch, assert_has};

fn demo_on(backend: &str) {
    let scratch = Scratch::new();
    let report = Scratch::new().run("doctor --json").json();
    let backends = report["backends"].as_array().unwrap();
    let status = backends.iter().find(|each| each["name"] == backend).unwrap();
    let (compiler, key) = match backend {
        "cheri" => (Requirement::MorelloCompiler, "morello_compiler"),
        _ => (Requirement::NativeCompiler, "compiler"),
    };
    if !has(compiler, report[key]["works"] == true) {
        return;
    }
    let ended = scratch.run(&format!("demo --backend {backend}"));
    if let Some(problem) = status["problem"].as_str() {
        ended.failure(1, &[problem]);
        return skip(Requirement::Backend(backend), problem);
    }
    let text = ended.text();
    assert_has(&text, &["total: 308 ", &format!("backend: {backend}\n"), "system_HTTPGet"]);
    assert_eq!(text.contains("is emulated"), status["emulated"] == true, "{text}");
    for step in ["makeGetRequests", "sumOccurance", "sumSet"] {
        assert!(
            text.lines().any(|line| line.starts_with(step) && line.contains(backend)),
            "{text}"
        );
    }
    assert!(scratch.list("").is_empty(), "the demo leaves nothing behind");
}

#[test]
fn the_demo_runs_on_mpk() {
    demo_on("mpk");
}

#[test]
fn the_demo_runs_on_mmu() {
    demo_on("mmu");
}

#[test]
fn the_demo_runs_on_cheri() {
    demo_on("cheri");
}

#[test]
fn the_demo_runs_as_an_ordinary_user() {
    assert_has(&Scratch::unprivileged().run("demo").text(), &["total: 308 "]);
}

#[test]
fn a_missing_compiler_is_named_once_with_its_fix() {
    let scratch = Scratch::new();
    let report = scratch.command("doctor").env("CC", "no-such-cc").run().text();
    assert_has(&report, &["kernel", "backend mmu", "open files", "no-such-cc", "install gcc"]);
    let report = scratch.command("doctor").envs([("CXX", "none"), ("CARGO", "none")]).run().text();
    assert_has(&report, &["install g++", "the package cargo", "static libc", "Python"]);
    let error = scratch.command("demo").env("CC", "no-such-cc").run().failure(1, &["install gcc"]);
    assert_eq!(error.lines().count(), 1, "{error}");
}
