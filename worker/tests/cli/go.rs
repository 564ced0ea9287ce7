//! Functions in Go, from source and as binaries.

use std::collections::BTreeSet;
use std::fs;

use dandelion_libc::Target;

use crate::harness::{Run, Scratch, assert_has, has_go};

const DRAWS: [&str; 7] = ["math", "v2", "seeded", "crypto", "maphash", "nanotime", "fastrand"];

/// Runs Go, or a command that does, without the harness's deadline: a first build compiles the standard library.
fn build(mut command: std::process::Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A folder with `probe`, a stripped static binary; and `unknown`, the same but of a release that gets no hooks.
fn with_probe() -> Option<Scratch> {
    // An emulated machine would take too long to compile it.
    let prebuilt = std::env::var_os("DANDELION_TEST_GO_PROBE");
    let scratch = (prebuilt.is_some() || has_go()).then(Scratch::new)?;
    if let Some(path) = prebuilt {
        fs::copy(path, scratch.path("probe")).unwrap();
    } else {
        let mut go = scratch.write("probe.go", include_str!("go/probe.go")).other("go");
        go.args(["build", "-trimpath", "-ldflags=-s -w", "probe.go"]).env("CGO_ENABLED", "0");
        build(go);
    }
    let mut binary = fs::read(scratch.path("probe")).unwrap();
    let information = binary.windows(14).position(|it| it == b"\xFF Go buildinf:").unwrap();
    binary[information + 33..][..6].copy_from_slice(b"go1.99");
    scratch.write("unknown", binary);
    Some(scratch)
}

#[test]
fn a_new_go_app_greets_and_is_rebuilt_only_on_a_change() {
    let Some(scratch) = has_go().then(Scratch::new) else { return };
    scratch.run("new --lang go hello").success();
    build(scratch.command("build hello"));
    assert_eq!(scratch.run("run hello name=Ada").text(), "Hello, Ada!\n");
    assert_has(&scratch.run("build hello").text(), &["hello: up to date"]);
    assert_has(&scratch.run("test hello").text(), &["1 passed"]);

    let other = "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"other\") }";
    scratch.write("hello/cmd/other/main.go", other).write("hello/library/a.go", "package library");
    scratch.write("hello/dandelion.toml", "[functions.hello]\nsource = \"cmd/other\"");
    assert_has(&scratch.run("build hello").text(), &["hello: built"]);
    assert_eq!(scratch.run("run hello").text(), "other");
    assert_eq!(scratch.write("one.go", other).run("run one.go").text(), "other");

    scratch.write("hello/dandelion.toml", "[functions.hello]\nsource = \"library\"");
    scratch.run("build hello").failure(2, &["has no `package main`", "cmd/hello"]);
    scratch
        .write("hello/dandelion.toml", "[functions.hello]")
        .write("hello/main.go", "package main\nnot Go");
    scratch.run("build hello").failure(2, &["cannot build `hello`", "main.go:2"]);
    let mut without = scratch.command("build hello");
    without.env("PATH", "/nowhere").run().failure(1, &["cannot run go", "install Go"]);
}

#[test]
fn the_runtime_works_as_on_linux() {
    let Some(scratch) = with_probe() else { return };
    let run = |line: &str, input: &str| scratch.command(line).feed(input.as_bytes());
    for binary in ["probe", "unknown"] {
        let fault = "runtime error: invalid memory address or nil pointer dereference";
        let expected = format!("1 2 3 3h0m0s\npreempted\n{fault}\n1114047\n");
        assert_eq!(run(&format!("run ./{binary} -- runtime"), "").text(), expected);
    }
    run("run ./probe -- deadlock", "").failure(1, &["all goroutines are asleep", "main.main"]);
    if Target::default() == Target::X86_64 {
        // Unless the collector knows of the limit, it lets the heap double.
        assert_eq!(run("run ./probe --memory 32MiB -- hold", "18").text(), "18\n");
        run("run ./probe --memory 32MiB -- hold", "40").failure(1, &["used up its 32MiB"]);
    }
}

#[test]
fn no_two_calls_share_a_random_value_or_the_time() {
    let Some(scratch) = with_probe() else { return };
    let cases = ["early", "main", "late"]
        .iter()
        .flat_map(|when| DRAWS.map(|what| ("probe", *when, what, false)));
    let others = [
        ("unknown", "early", "math", false),
        ("probe", "order", "", false),
        ("probe", "late", "v2", true),
    ];
    let (mut manifest, mut names) = (String::new(), Vec::new());
    for (binary, when, what, memoize) in cases.chain(others) {
        names.push(format!("{binary}_{when}_{what}_{memoize}"));
        let settings =
            format!("binary = '{binary}'\nargs = ['{when}', '{what}']\nmemoize = {memoize}");
        manifest += &format!("[functions.{}]\n{settings}\n", names[names.len() - 1]);
    }
    manifest +=
        "[functions.fixed]\nbinary = 'probe'\nargs = ['early', 'v2']\ndeterministic = true\n";
    manifest += "[functions.alarm]\nbinary = 'probe'\nargs = ['alarm']\n";
    let worker = scratch.write("dandelion.toml", manifest).serve("");
    build(scratch.command(&format!("deploy . --name probes --server {}", worker.url)));
    let call = |name: &str, input: &str| {
        scratch.ask(&worker, &format!("invoke {name} stdin={input}")).text()
    };
    for name in names {
        assert_eq!(BTreeSet::from([(); 3].map(|()| call(&name, "x"))).len(), 3, "{name}");
    }
    let number = |input| call("fixed", input).split(' ').next().unwrap().to_owned();
    assert!(number("x") == number("x") && number("x") != number("y"));
    // A timer from before the snapshot does not count the time since the deployment.
    assert_eq!(call("alarm", "x"), "x\n");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_runtimes_own_use_of_the_clock_and_of_random_numbers_does_not_count() {
    let Some(scratch) = with_probe() else { return };
    let expected = scratch.other(scratch.path("probe")).arg("pure").feed(b"x").text();
    let run = |line: &str| scratch.command(&format!("run --timing {line}")).feed(b"x").success();
    for line in ["./probe -- pure", "./probe --no-snapshot -- pure"] {
        let ended = run(line);
        assert!(!ended.stderr.contains("asked for"), "{}", ended.stderr);
        assert_eq!(ended.text(), expected);
    }
    assert_has(&run("./probe -- main v2").stderr, &["random bytes"]);
    assert_has(&run("./probe -- main nanotime").stderr, &["the clock"]);
}

#[test]
fn a_program_with_cgo_gets_its_libraries() {
    let Some(scratch) = has_go().then(Scratch::new) else { return };
    let source = r#"package main
        // #cgo LDFLAGS: -lm
        // #include <math.h>
        import "C"
        import ("fmt"; "math/rand")
        var id = rand.Int()
        func main() { var x float64; fmt.Scan(&x); fmt.Println(C.cbrt(C.double(x)), id) }"#;
    let worker = scratch.write("root.go", source).serve("");
    build(scratch.command(&format!("deploy root.go --server {}", worker.url)));
    let [first, second] = [(); 2].map(|()| scratch.ask(&worker, "invoke root stdin=8").text());
    assert!(
        first.starts_with("2 ") && second.starts_with("2 ") && first != second,
        "{first}{second}"
    );
}
