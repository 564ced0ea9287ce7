//! Functions that Cargo builds.

use std::env;

use dandelion_test_support::has_program;

use crate::harness::{Run, Scratch, assert_has};

#[test]
fn a_new_rust_app_greets_and_is_rebuilt_only_on_a_change() {
    if !has_program("cargo") {
        return;
    }
    let scratch = Scratch::new();
    let run = |line: &str| {
        let mut command = scratch.command(line);
        // Cargo needs its own home, and the dependencies need building only once.
        command.envs(env::vars_os().filter(|(name, _)| name != "TMPDIR"));
        command.env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/new-rust")).run()
    };
    run("new --lang rust hello").success();
    assert_eq!(run("run hello name=Ada").text(), "Hello, Ada!\n");
    assert_has(&run("build hello").text(), &["hello: up to date"]);
    assert_has(&run("test hello").text(), &["1 passed"]);

    scratch.write("hello/src/bin/other.rs", r#"fn main() { print!("other") }"#);
    scratch.write("hello/dandelion.toml", "[functions.hello]\n[functions.f]\nbin = \"other\"");
    assert_eq!(run("run hello --entry f").text(), "other");
    scratch.write("hello/src/bin/other.rs", "fn main() {}");
    scratch.write("hello/dandelion.toml", "[functions.other]");
    assert_has(&run("build hello").text(), &["other: built"]);
    scratch.write("hello/dandelion.toml", "[functions.f]");
    run("build hello").failure(2, &["`other`", "`bin`"]);
}
