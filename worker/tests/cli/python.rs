//! Python scripts, and what they import.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{Run, Scratch, Worker, assert_has};

fn has_python() -> bool {
    has(Requirement::Python, dandelion_libc::python::status().is_ok())
}

#[test]
fn a_new_python_app_greets() {
    if has_python() {
        let scratch = Scratch::new();
        scratch.run("new --lang python hello").success();
        assert_eq!(scratch.run("run hello name=Ada").text(), "Hello, Ada!\n");
        assert_eq!(scratch.run("run hello/main.py name=Alan").text(), "Hello, Alan!\n");
        assert_has(&scratch.run("test hello").text(), &["1 passed"]);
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
    assert_eq!(scratch.run("run app").text(), "7 f.py lib\n");
}

#[test]
fn a_traceback_at_registration_is_shown_once() {
    if has_python() {
        let scratch = Scratch::new();
        scratch.write("f.py", "1 / 0\ndef handler(): pass");
        let error = scratch.run("run f.py").failure(2, &["ZeroDivisionError"]);
        assert_eq!(error.matches("Traceback").count(), 1, "{error}");
    }
}

#[test]
fn in_a_single_run_start_up_has_a_timeout_of_its_own() {
    if has_python() {
        let scratch = Scratch::new();
        let script =
            "import time\ntime.sleep(2)\ndef handler():\n    time.sleep(2)\n    return 'ok'";
        scratch.write("f.py", script);
        assert_eq!(scratch.run("run f.py --timeout 3s").text(), "ok");
    }
}

/// Makes what looks like the installation of a Python, whose executable is never run.
fn imitate(scratch: &Scratch, prefix: &str, version: &str) {
    let name = format!("python{version}");
    scratch.write(&format!("{prefix}/lib/{name}/os.py"), "");
    scratch.write(&format!("{prefix}/bin/{name}"), fs::read("/bin/sh").unwrap());
    symlink(name, scratch.path(&format!("{prefix}/bin/python3"))).unwrap();
}

#[test]
fn python_is_chosen_as_other_tools_choose_it() {
    let scratch = Scratch::new();
    let uv = ".local/share/uv/python/cpython-3.42.0-linux-x86_64-gnu";
    for (prefix, version) in [("old", "3.9"), ("path", "3.38"), ("base", "3.39"), (uv, "3.42")] {
        imitate(&scratch, prefix, version);
    }
    for (name, version) in [("3.41.9", "3.41"), ("3.41.10", "3.41"), ("3.41.11t", "3.41t")] {
        imitate(&scratch, &format!(".pyenv/versions/{name}"), version);
    }
    scratch.write("venv/bin/activate", "");
    symlink(scratch.path("base/bin/python3"), scratch.path("venv/bin/python3")).unwrap();
    let path = std::env::join_paths(["old/bin", "path/bin"].map(|it| scratch.path(it))).unwrap();
    let expect = |variables: &[(&str, &str)], part: &str| {
        let mut command = scratch.command("doctor");
        command.env("PATH", &path).env_remove("DANDELION_PYTHON_PREFIX");
        let report = command.envs(variables.iter().copied()).run();
        assert_has(&String::from_utf8_lossy(&report.stdout), &[part]);
    };
    let venv = [("VIRTUAL_ENV", "venv")];
    expect(&[], "path/bin/python3.38");
    expect(&venv, "base/bin/python3.39");
    scratch.write(".pyenv/shims/python3", "#!/bin/false");
    scratch.write(".pyenv/version", "3.41.9\n");
    let shims = scratch.path(".pyenv/shims");
    let shims = ("PATH", shims.to_str().unwrap());
    expect(&[shims], "3.41.9/bin/python3.41");
    expect(&[shims, ("PYENV_VERSION", "3.41.10")], "3.41.10/bin/python3.41");
    for (wish, part) in [
        ("3.41", "3.41.10/bin/python3.41"),
        ("# pinned\n3.41.9\n3.38", "3.41.9/bin/python3.41"),
        ("cpython@3.42", "-gnu/bin/python3.42"),
        ("3.38", "path/bin/python3.38"),
        ("\u{feff}3.38\r\n", "path/bin/python3.38"),
        ("3\0.\0", ".python-version: line 1 holds a NUL"),
        ("3.41.11t", "is a free-threaded build"),
        ("3.9", ".python-version asks for `3.9`"),
    ] {
        scratch.write(".python-version", wish);
        expect(&venv, part);
    }
    // As PowerShell's `>` writes it.
    let utf16 = "\u{feff}3.38\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    scratch.write(".python-version", utf16.collect::<Vec<_>>());
    expect(&venv, "path/bin/python3.38");
    expect(&[("DANDELION_PYTHON_PREFIX", "base")], "base/bin/python3.39");
}

#[test]
fn the_system_s_python_is_sent_to_a_worker_that_has_none() {
    if !has_python() {
        return;
    }
    let scratch = Scratch::new();
    let mut serve = scratch.command("serve --listen 0 --data-dir data");
    let worker = Worker::start(serve.env("DANDELION_PYTHON_PREFIX", "none"));
    // Debian's is linked at a fixed address, so this also shows that the launcher has taken its place.
    let script = "def handler(): return open('/proc/self/exe', 'rb').read(17)[16] == 3";
    scratch.write("is_movable.py", script);
    let mut deploy = scratch.command(&format!("deploy is_movable.py --server {}", worker.url));
    deploy.env("DANDELION_PYTHON_PREFIX", "/usr").run().success();
    assert_eq!(scratch.ask(&worker, "invoke is_movable").text(), "true");
}

/// A build backend with no dependencies, which packs `tiny` into a wheel.
const BACKEND: &str = r#"import zipfile
def build_wheel(folder, *options):
    about = {"METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n", "RECORD": "",
             "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    with zipfile.ZipFile(folder + "/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.write("tiny.py", "tiny/__init__.py")
        wheel.writestr("tiny/.libs/data", "")
        for name, text in about.items():
            wheel.writestr("tiny-1.dist-info/" + name, text)
    return "tiny-1-py3-none-any.whl"
"#;

#[test]
fn a_source_archive_is_installed_whenever_it_changes() {
    if !(has_python() && has_program("pip3")) {
        return;
    }
    let scratch = Scratch::new();
    let project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
    scratch.write("tiny-1/pyproject.toml", project).write("tiny-1/backend.py", BACKEND);
    let pack = |text: &str| {
        scratch.write("tiny-1/tiny.py", text);
        scratch.other("tar").args(["-czf", "app/tiny-1.tar.gz", "tiny-1"]).run().success();
    };
    let script = "import os, tiny\nprint(tiny.X, *sorted(os.listdir('site-packages/tiny')))";
    scratch.write("app/dandelion.toml", "[functions.f]").write("app/f.py", script);
    scratch.write("app/requirements.txt", "--no-index\n./tiny-1.tar.gz # ours\n");
    pack("X = 1");
    assert_has(&scratch.run("build app").text(), &["f: built"]);
    assert_has(&scratch.run("build app").text(), &["f: up to date"]);
    pack("X = 2");
    assert_eq!(scratch.run("run app").text(), "2 .libs __init__.py __pycache__\n");
}
