//! Ordinary programs: their arguments, environment and files.

use std::os::unix::fs::symlink;

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{Run, Scratch, assert_has};

const BUSYBOX: &str = "/bin/busybox";

/// Prints its arguments, the variable `A`, and each file that an argument names or else its input.
const SHOW: &str = r#"#include <stdio.h>
#include <stdlib.h>
static void copy(FILE *file) { for (int byte; file && (byte = getc(file)) != EOF;) putchar(byte); }
int main(int count, char **words) {
    for (int i = 0; i < count; i++) printf("[%s]", words[i]);
    if (getenv("A")) fputs(getenv("A"), stdout);
    for (int i = 1; i < count; i++) copy(fopen(words[i], "r"));
    copy(stdin);
}"#;

fn has_busybox() -> bool {
    let is_static = |bytes: Vec<u8>| !bytes.windows(7).take(4096).any(|part| part == b"/lib64/");
    has(Requirement::Busybox, std::fs::read(BUSYBOX).is_ok_and(is_static))
}

#[test]
fn busybox_runs_as_it_stands() {
    if !has_busybox() {
        return;
    }
    let scratch = Scratch::new();
    let run = |line: &str| scratch.command(&format!("run {BUSYBOX} {line}"));
    assert_eq!(run("-- sort").feed(b"pear\napple\n").text(), "apple\npear\n");
    assert_eq!(run("stdin=a stdin=b --join-stdin lines -- sort -r").run().text(), "b\na\n");
    run("-- grep x").feed(b"y\n").failure(1, &["`busybox`", "code 1"]);

    let manifest = format!("[functions.f]\nbinary = \"{BUSYBOX}\"\nargs = [\"head\", \"-n\", 1]");
    scratch.write("app/dandelion.toml", manifest);
    assert_eq!(scratch.command("run app").feed(b"1\n2\n").text(), "1\n");
    assert_eq!(scratch.command("run app -- tail -n1").feed(b"1\n2\n").text(), "2\n");
    scratch.write("app/main.flow", "output item y\ny = f(1)");
    scratch.run("run app -- tail").failure(2, &["`main` is not a function", "`args`"]);
}

#[test]
fn a_file_gets_the_same_flags_here_and_on_a_worker() {
    let scratch = Scratch::new();
    scratch.command("cc -x c - -o 2+2.bin").feed(SHOW.as_bytes()).success();
    let flags = "--env A=1&2 --join-stdin bytes --no-snapshot -- -x a+b%20";
    let expected = "[2+2.bin][-x][a+b%20]1&2xy";
    assert_eq!(scratch.run(&format!("run 2+2.bin stdin=x stdin=y {flags}")).text(), expected);
    assert_eq!(scratch.run("run 2+2.bin").text(), "[2+2.bin]");

    let worker = scratch.serve("");
    scratch.run(&format!("deploy 2+2.bin --name f --server {} {flags}", worker.url)).success();
    assert_eq!(scratch.ask(&worker, "invoke f stdin=x stdin=y").text(), expected);
    assert_eq!(scratch.ask(&worker, "list --json").json()["functions"][0]["snapshot"], false);
}

#[test]
fn a_function_reads_the_files_that_it_declares() {
    let scratch = Scratch::new();
    let manifest = r#"[functions.show]
        files = ["./data/", "one"]
        args = ["one", "data/deep/two", "data/.hidden", "other"]
        env = { A = "=" }"#;
    scratch.write("app/dandelion.toml", manifest).write("app/show.c", SHOW);
    for (path, text) in
        [("one", "1"), ("data/deep/two", "2"), ("data/.hidden", "3"), ("other", "4")]
    {
        scratch.write(&format!("app/{path}"), text);
    }
    symlink("..", scratch.path("app/data/deep/loop")).unwrap();
    let expected = "[show][one][data/deep/two][data/.hidden][other]=12";
    assert_eq!(scratch.run("run app").text(), expected);
    let worker = scratch.serve("");
    scratch.ask(&worker, "deploy app").success();
    assert_eq!(scratch.ask(&worker, "invoke show").text(), expected);
}

#[test]
fn timing_shows_what_was_asked_for() {
    let scratch = Scratch::new();
    let source = "#include <time.h>\n#include <unistd.h>\nint main(void) { time(0); fork(); }";
    let worker = scratch.write("f.c", source).serve("f.c");
    for ended in [scratch.run("run f.c --timing"), scratch.ask(&worker, "invoke f --timing")] {
        assert_has(&ended.success().stderr, &["asked for", "the clock, ", "another process"]);
    }
}

#[test]
fn a_cxx_file_runs() {
    if has_program("c++") {
        let source = r#"#include <cstdio>
            int main() { try { throw "caught"; } catch (const char *text) { std::puts(text); } }"#;
        assert_eq!(Scratch::new().write("f.cpp", source).run("run f.cpp").text(), "caught\n");
    }
}

#[test]
fn a_new_c_app_greets_and_overwrites_nothing() {
    let scratch = Scratch::new();
    scratch.run("new --lang c hello").success();
    assert_eq!(scratch.run("test hello --json").json()["passed"], 1);
    assert_eq!(scratch.run("run hello name=Ada").text(), "Hello, Ada!\n");
    scratch.run("cc -Wall -Wextra -Werror -fsyntax-only hello/main.c").success();
    assert!(scratch.path("hello/.gitignore").exists());

    scratch.write("mine/main.c", "mine").run("new --lang c mine").failure(2, &["mine/main.c"]);
    assert_eq!(scratch.list("mine"), ["main.c"]);
}
