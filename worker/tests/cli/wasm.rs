//! Building for Wasm, and running and deploying modules.
#![cfg(all(feature = "wasm", target_os = "linux"))]

use std::sync::LazyLock;
use std::{env, fs};

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{Run, Scratch, assert_has};

/// Says what it was built for.
const WHICH: &str = r#"#include <dandelion.h>
int dandelion_main(void) {
    dandelion_output_text(0, sizeof(void *) == 4 ? "wasm" : "native");
    return 0;
}"#;

pub fn has_compiler() -> bool {
    static WORKS: LazyLock<bool> = LazyLock::new(|| {
        Scratch::new().run("doctor --json").json()["wasm_compiler"]["works"] == true
    });
    has(Requirement::WasmCompiler, *WORKS)
}

#[test]
fn cc_builds_modules_that_run() {
    if !has_compiler() {
        return;
    }
    let scratch = Scratch::new();
    let arguments =
        "#include <stdio.h>\nint main(int n, char **words) { fputs(words[n - 1], stdout); }";
    scratch.write("f.c", WHICH).write("g.c", arguments).write("none.c", "int x;");
    for line in ["f.c -lm -o f.wasm", "-c g.c", "g.o -o g.wasm"] {
        scratch.run(&format!("cc --target wasm {line}")).success();
    }
    assert_eq!(scratch.run("run f.wasm").text(), "wasm");
    assert_eq!(scratch.run("run g.wasm -- a b").text(), "b");
    scratch.run("cc --target wasm none.c").failure(1, &["`main` or `dandelion_main`"]);
    scratch.run("run f.wasm --backend mmu").failure(2, &["built for Wasm", "`wasm`"]);
    let mut cc = scratch.command("cc --target wasm f.c");
    cc.env("WASI_SDK_PATH", "/nowhere").run().failure(1, &["/nowhere/bin/clang", "WASI_SDK_PATH"]);
    scratch.run("cc --target wasm f.c --sysroot=/nowhere").failure(1, &["wasi-libc"]);
}

#[test]
fn an_app_is_built_for_wasm_and_deployed() {
    if !has_compiler() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("app/dandelion.toml", "[functions.f]").write("app/f.c", WHICH);
    assert_eq!(scratch.run("run app").text(), "native");
    assert_eq!(scratch.run("run app --backend wasm").text(), "wasm");
    scratch.write("app/dandelion.toml", "[functions.f]\ntargets = ['wasm']");
    assert_has(&scratch.run("build app").text(), &["f: up to date", "bin-wasm/f"]);
    assert_eq!(scratch.run("run app").text(), "wasm");

    fs::copy(scratch.path("app/.dandelion/bin-wasm/f"), scratch.path("lone.wasm")).unwrap();
    let worker = scratch.serve("--engines 1");
    for (file, name) in [("app", "f"), ("lone.wasm", "lone")] {
        scratch.ask(&worker, &format!("deploy {file}")).success();
        assert_eq!(scratch.ask(&worker, &format!("invoke {name}")).text(), "wasm");
    }
}

#[test]
fn rust_is_built_for_wasm_or_says_what_it_lacks() {
    if !has_program("cargo") {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("new --lang rust hello").success();
    let mut command = scratch.command("run hello name=Ada --backend wasm");
    command.envs(env::vars_os().filter(|(name, _)| name != "TMPDIR"));
    let ended =
        command.env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/new-rust")).run();
    let mut rustc = std::process::Command::new("rustc");
    let folder = rustc.args(["--print", "target-libdir", "--target", "wasm32-wasip1"]).output();
    let folder = String::from_utf8(folder.unwrap().stdout).unwrap();
    if has(Requirement::RustWasmTarget, fs::exists(folder.trim_end()).unwrap()) {
        assert_eq!(ended.text(), "Hello, Ada!\n");
    } else {
        ended.failure(1, &["rustup target add wasm32-wasip1"]);
    }
}
