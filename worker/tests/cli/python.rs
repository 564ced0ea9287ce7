//! Python scripts, and what they import.

use std::process::Command;

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{Finished, Run, Scratch, assert_has};

fn has_python() -> bool {
    has(Requirement::Python, dandelion_libc::python::status().is_ok())
}

/// Shares one linked interpreter among the tests.
fn run(scratch: &Scratch, line: &str) -> Finished {
    scratch.command(line).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).run()
}

#[test]
fn a_new_python_app_greets() {
    if has_python() {
        let scratch = Scratch::new();
        run(&scratch, "new --lang python hello").success();
        assert_eq!(run(&scratch, "run hello name=Ada").text(), "Hello, Ada!\n");
        assert_eq!(run(&scratch, "run hello/main.py name=Alan").text(), "Hello, Alan!\n");
        assert_has(&run(&scratch, "test hello").text(), &["1 passed"]);
    }
}

#[test]
fn a_new_python_app_passes_its_tests_at_once() {
    if has_program("pytest") {
        let scratch = Scratch::new();
        scratch.run("new --lang python hello").success();
        scratch
            .write("hello/test_item.py", "from dandelion import Item\ndef test_it(): assert Item");
        let report = Command::new("pytest").current_dir(scratch.path("hello")).output().unwrap();
        assert_has(&String::from_utf8_lossy(&report.stdout), &["2 passed"]);
    }
}

#[test]
fn calls_are_checked_against_the_handler() {
    let scratch = Scratch::new();
    scratch.write("dandelion.toml", "[functions.f]").write("f.py", "def handler(a, b): pass");
    scratch.write("g.flow", "f(1, 2)").run("check").success();
    scratch.write("g.flow", "f(1)").run("check").failure(2, &["g.flow:1"]);
}

#[test]
fn modules_go_along_but_tests_and_environments_do_not() {
    if !has_python() {
        return;
    }
    let scratch = Scratch::new();
    let script = "import os, lib.deep
print(lib.deep.X, *sorted(name for name in os.listdir() if 'dandelion' not in name))";
    scratch.write("app/dandelion.toml", "[functions.f]").write("app/f.py", script);
    for path in ["lib/deep.py", "test_f.py", "tests/a.py", ".a/a.py", "env/a.py", "env/pyvenv.cfg"]
    {
        scratch.write(&format!("app/{path}"), "X = 7");
    }
    assert_eq!(run(&scratch, "run app").text(), "7 f.py lib\n");
}

#[test]
fn requirements_are_installed_when_they_change() {
    if !(has_python() && has_program("pip3")) {
        return;
    }
    let scratch = Scratch::new();
    let write_wheel = |text: &str| {
        let about = "Metadata-Version: 2.1\nName: tiny-thing\nVersion: 1\n";
        let wheel = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n";
        scratch.write("tiny/__init__.py", text).write("tiny/_fast.abi3.so", "");
        for (name, text) in
            [("METADATA", about), ("WHEEL", wheel), ("RECORD", "tiny/_fast.abi3.so,,")]
        {
            scratch.write(&format!("tiny_thing-1.dist-info/{name}"), text);
        }
        let zip = "-m zipfile -c app/tiny_thing-1-py3-none-any.whl tiny tiny_thing-1.dist-info";
        Command::new("python3").args(zip.split(' ')).current_dir(scratch.path("")).run().success();
    };
    let script = "import os, tiny\nprint(tiny.X, *sorted(os.listdir('site-packages/tiny')))";
    scratch.write("app/dandelion.toml", "[functions.f]").write("app/f.py", script);
    scratch.write("app/requirements.txt", "--no-index\n./tiny_thing-1-py3-none-any.whl # ours\n");
    write_wheel("X = 1");
    let first = run(&scratch, "build app").success();
    assert_has(&first.stderr, &["warning: ", "`tiny_thing`"]);
    assert_has(&first.text(), &["f: built"]);
    assert_has(&run(&scratch, "build app").text(), &["f: up to date"]);
    write_wheel("X = 2");
    assert_eq!(run(&scratch, "run app").text(), "2 __init__.py __pycache__\n");
}
