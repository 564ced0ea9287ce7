//! Building for Morello, and functions with a binary for each of two machines.
#![cfg(target_arch = "x86_64")]

use std::sync::LazyLock;
use std::{env, fs};

use dandelion_test_support::{Requirement, has, has_program};
use serde_json::Value;

use crate::harness::{Run, Scratch, assert_has, has_cheri};

/// A bare function that says what it was built for.
const WHICH: &str = r#"#include <dandelion.h>
int dandelion_main(void) {
#ifdef __aarch64__
    dandelion_output_bytes(0, "arm", 3);
#else
    dandelion_output_bytes(0, "x86", 3);
#endif
    return 0;
}"#;
const PROGRAM: &str = "#include <stdio.h>\nint main(void) { printf(\"%.1f\", 2.5); }";
const THROWS: &str = "#include <iostream>\n#include <stdexcept>
int main() try { throw std::runtime_error(\"caught\"); } catch (std::exception &e) { std::cout << e.what(); }";

static DOCTOR: LazyLock<Value> = LazyLock::new(|| Scratch::new().run("doctor --json").json());

fn has_compiler() -> bool {
    has(Requirement::MorelloCompiler, DOCTOR["morello_compiler"]["works"] == true)
}

fn is_aarch64(scratch: &Scratch, file: &str) -> bool {
    fs::read(scratch.path(file)).unwrap()[18..20] == 183u16.to_le_bytes()
}

/// Builds each source with only these `tools` on the path, if any are given, and runs it.
fn check_cc(tools: &[&str], cases: &[(&str, &str, &str)]) {
    let (scratch, mut path) = (Scratch::new(), env::var_os("PATH").unwrap());
    if !tools.is_empty() {
        fs::create_dir(scratch.path("bin")).unwrap();
        for tool in tools {
            let found = env::split_paths(&path).map(|it| it.join(tool)).find(|it| it.exists());
            std::os::unix::fs::symlink(found.unwrap(), scratch.path("bin").join(tool)).unwrap();
        }
        path = scratch.path("bin").into();
    }
    for (file, source, _) in cases {
        let mut cc = scratch.write(file, source).command(&format!("cc {file} -o {file}.out"));
        let ended = cc.args(["--target", "morello"]).env("PATH", &path).run();
        assert_eq!(ended.success().stderr, "");
        assert!(is_aarch64(&scratch, &format!("{file}.out")));
    }
    if has_cheri() {
        for (file, _, output) in cases {
            assert_eq!(scratch.run(&format!("run {file}.out --backend cheri")).text(), *output);
        }
    }
}

#[test]
fn cc_builds_bare_functions_and_programs() {
    if has_compiler() {
        check_cc(&[], &[("bare.c", WHICH, "arm"), ("program.c", PROGRAM, "2.5")]);
    }
}

#[test]
fn cc_builds_cxx_with_exceptions() {
    if has_program("aarch64-linux-gnu-g++") {
        check_cc(&[], &[("throws.cpp", THROWS, "caught")]);
    }
}

#[test]
fn clang_stands_in_for_gcc() {
    // It takes its libraries from the packages of gcc.
    if ["clang", "clang++", "ld.lld", "aarch64-linux-gnu-g++"].into_iter().all(has_program) {
        let cases = [("a.c", WHICH, "arm"), ("b.c", PROGRAM, "2.5"), ("c.cpp", THROWS, "caught")];
        check_cc(&["clang", "clang++", "ld.lld", "ar"], &cases);
    }
}

#[test]
fn the_sdk_builds_what_it_can_link() {
    if !has_program("aarch64-linux-gnu-gcc") {
        return;
    }
    // Like the real one, it has no C library for Linux. Its first five arguments are not for gcc.
    let clang = r#"#!/bin/sh
        echo "$*" >> "$HOME/calls"
        case "$*" in *" -lm"*) exit 1 ;; esac
        shift 5; exec aarch64-linux-gnu-gcc "$@""#;
    for (sdk, variable) in [("cheri/output/morello-sdk", "UNUSED"), ("sdk", "CHERI_SDK")] {
        let (scratch, file) = (Scratch::new(), format!("{sdk}/bin/clang"));
        scratch.write("clang", clang).write("bare.c", WHICH).write("program.c", PROGRAM);
        // If this process wrote the script, a child of another test could hold it open (ETXTBSY).
        let mut install = std::process::Command::new("install");
        install.arg("-D").args([scratch.path("clang"), scratch.path(&file)]).run().success();
        for source in ["bare.c", "program.c"] {
            let mut cc = scratch.command(&format!("cc --target=morello {source}"));
            cc.env(variable, sdk).env_remove("DANDELION_MORELLO_CC").run().success();
            assert!(is_aarch64(&scratch, "a.out"));
        }
        let calls = fs::read_to_string(scratch.path("calls")).unwrap();
        let bare = calls.lines().find(|line| line.contains(" bare.c")).unwrap();
        assert_has(
            bare,
            &["--target=aarch64-linux-gnu -fuse-ld=lld", "-march=morello -mabi=aapcs"],
        );
        assert!(!calls.contains("program.c"), "{calls}");
    }
}

#[test]
fn mistakes_about_targets_name_their_fix() {
    let scratch = Scratch::new();
    scratch.write("f.c", WHICH).write("g.py", "print(1)").write("echo.sh", "echo \"$@\"");
    for line in
        ["cc f.c --target arm", "cc --target=X86-64 f.c", "cc f.c --target", "build --target a"]
    {
        scratch.run(line).failure(2, &["x86-64 or morello"]);
    }
    let mut triple = scratch.command("cc -E f.c --target=riscv64-linux-gnu");
    assert_has(&triple.env("CC", "sh echo.sh").run().text(), &["--target=riscv64-linux-gnu"]);

    let mut cc = scratch.command("cc --target morello f.c");
    cc.env("PATH", "/nowhere").env_remove("DANDELION_MORELLO_CC");
    cc.run().failure(1, &["install gcc-aarch64-linux-gnu"]);
    let doctor = scratch.command("doctor").env("DANDELION_MORELLO_CC", "none").run().text();
    assert_has(&doctor, &["backend cheri", "C for Morello", "install gcc-aarch64-linux-gnu"]);

    scratch.run("run g.py --backend cheri").failure(2, &["`g` is Python", "`auto`"]);
    scratch.write("h.js", "console.log(1)");
    scratch.run("run h.js --backend cheri").failure(2, &["`h` is JavaScript", "a Node"]);
    scratch.write("dandelion.toml", "[functions.g]");
    scratch.run("build --target aarch64").failure(2, &["`g` is Python", "`root`"]);
    for (table, part) in [
        ("f]\ntargets = []", "at least one target"),
        ("f]\ntargets = ['arm']", "x86-64 or morello"),
        ("f]\ntargets = 'morello'\nbackend = 'mpk'", "cannot run code for morello"),
        ("f]\ntargets = 'morello'\nbinary = 'f.c'", "no use beside `binary`"),
        ("g]\ntargets = 'morello'", "not built for a target"),
        ("g]", "`g` is Python"),
    ] {
        scratch.write("dandelion.toml", format!("[functions.{table}"));
        scratch.run("check --backend cheri").failure(2, &[part]);
    }
}

#[test]
fn an_app_is_built_for_the_backend_that_it_runs_on() {
    if !has_compiler() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("dandelion.toml", "[functions.f]").write("f.c", WHICH);
    assert_has(&scratch.run("build --target morello").text(), &["f: built", "bin-morello/f"]);
    assert!(is_aarch64(&scratch, ".dandelion/bin-morello/f"));
    assert_eq!(scratch.run("run .").text(), "x86");
    let both = scratch.run("build --target morello --target x86-64 --target morello").text();
    assert_eq!(both.matches("f: up to date").count(), 2, "{both}");
    if has_cheri() {
        assert_eq!(scratch.run("run . --backend cheri").text(), "arm");
        assert_eq!(scratch.run("run f.c --backend cheri").text(), "arm");
        scratch.write("dandelion.toml", "[functions.f]\nbackend = 'cheri'");
        assert_eq!(scratch.run("run .").text(), "arm");
    }
}

#[test]
fn one_function_holds_a_binary_for_each_target() {
    if !has_compiler() {
        return;
    }
    let scratch = Scratch::new();
    let manifest = "[functions.f]\ntargets = ['morello', 'x86-64']
        [functions.ready]\nbinary = ['../arm', '../x86']";
    scratch.write("app/dandelion.toml", manifest).write("app/f.c", WHICH);
    scratch.run("cc app/f.c -o x86 --target x86-64").success();
    scratch.run("cc app/f.c -o arm --target morello").success();
    for (backend, answer) in [("auto", "x86"), ("cheri", "arm")] {
        if backend == "cheri" && !has_cheri() {
            return;
        }
        let worker = scratch.serve(&format!("--backend {backend} --engines 1"));
        scratch.ask(&worker, "deploy app").success();
        scratch
            .ask(&worker, "deploy app/f.c --name lone --target x86-64 --target morello")
            .success();
        let list = scratch.ask(&worker, "list").text();
        let has_both = |line: &&str| line.contains("x86_64") && line.contains("aarch64");
        assert_eq!(list.lines().filter(has_both).count(), 3, "{list}");
        for name in ["f", "ready", "lone"] {
            assert_eq!(scratch.ask(&worker, &format!("invoke {name}")).text(), answer);
        }
    }
}
