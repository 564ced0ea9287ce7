//! `run` and `cc`, and with them the inputs and outputs that `invoke` shares.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::json;

use crate::harness::{ECHO, Run, Scratch, assert_has, drain, every_byte, finish, function};

fn with_echo() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("echo.c", ECHO).run("cc echo.c -o echo").success();
    scratch
}

#[test]
fn every_byte_passes_unchanged() {
    let (scratch, bytes) = (with_echo(), every_byte());
    scratch.write("all", &bytes);
    assert_eq!(scratch.command("run echo").feed(&bytes).success().stdout, bytes);
    assert_eq!(scratch.command("run echo stdin=@-").feed(&bytes).success().stdout, bytes);
    assert_eq!(scratch.run("run echo.c stdin=@all").success().stdout, bytes);
    // An argument cannot hold a NUL.
    let argument = [b"stdin=", &bytes[1..]].concat();
    let ended = scratch.command("run echo").arg(OsStr::from_bytes(&argument)).run();
    assert_eq!(ended.success().stdout, bytes[1..]);
    assert_eq!(scratch.list(""), ["all", "echo", "echo.c"], "no state is left");
}

#[test]
fn items_come_from_text_files_and_folders_in_order() {
    let scratch = with_echo();
    scratch.write("logs/10", "ten").write("logs/2", "two\n").write("logs/deeper/1", "left out");
    let run = |more: &str| {
        scratch.run(&format!(
            "run echo --inputs a,b --outputs x,y a=@logs a=@@k=v a=@~/logs/10 {more}"
        ))
    };
    let sets = run("").json();
    let field = |key| sets["x"].as_array().unwrap().iter().map(move |item| item[key].as_str());
    assert!(field("text").flatten().eq(["two\n", "ten", "@k=v", "ten"]), "{sets}");
    assert!(field("name").map(Option::unwrap_or_default).eq(["2", "10", "", "10"]), "{sets}");
    assert_eq!(sets["y"], json!([]));

    assert_eq!(run("--output x --join lines").text(), "two\nten\n@k=v\nten\n");
    assert_eq!(run("--output x --join bytes").text(), "two\nten@k=vten");
    assert_eq!(run("--output y b=one").text(), "one");
    run("--output x").failure(2, &["4 items", "--join"]);
    run("--output z").failure(2, &["no output `z`"]);
    run("--join lines").failure(2, &["--output"]);
}

#[test]
fn a_single_item_or_stdout_is_raw_and_the_rest_is_json() {
    let scratch = with_echo();
    scratch.write("one.flow", "input item x\noutput item y\ny = x");
    scratch.write("many.flow", "input set x\noutput set y\ny = x");
    assert_eq!(scratch.command("run one.flow").feed(b"hi").text(), "hi");
    assert_eq!(scratch.run("run many.flow x=hi").json()["y"][0]["text"], "hi");
    assert_eq!(scratch.run("run echo stdin=hi --json").json()["stdout"][0]["text"], "hi");
    scratch.run("run one.flow x=1 x=2").failure(2, &["`x`", "2 items"]);
}

#[test]
fn a_result_stays_inside_its_folder() {
    let scratch = Scratch::new();
    let body = r#"const char *names[] = {"../../up", "/root", "..", "", "3", "a", "a"};
        for (size_t i = 0; i < 7; i++)
            dandelion_output(0, (dandelion_item){names[i], __builtin_strlen(names[i]), "0123456" + i, 1, 0})"#;
    scratch.write("names.c", function(body)).write("precious", "kept").write("out/stdout/old", "");
    symlink(scratch.path("precious"), scratch.path("out/stdout/a")).unwrap();
    scratch.run("run names.c -o out").success();

    for (index, name) in
        ["..%2F..%2Fup", "%2Froot", "%2E%2E", "3", "3~4", "a", "a~6"].iter().enumerate()
    {
        let path = scratch.path("out/stdout").join(name);
        assert_eq!(fs::read_to_string(path).unwrap(), index.to_string());
    }
    assert_eq!(scratch.list(""), ["names.c", "out", "precious"]);
    assert_eq!(fs::read(scratch.path("precious")).unwrap(), b"kept");
}

#[test]
fn a_terminal_gets_a_final_newline_and_no_binary() {
    let scratch = with_echo();
    let on_terminal = |line: &str| {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = openpt(flags).unwrap();
        unlockpt(&screen).unwrap();
        let side = || ioctl_tiocgptpeer(&screen, flags).unwrap();
        let ended = scratch.command(line).stdin(side()).stdout(side()).run().success();
        (drain(File::from(screen)), ended.stderr)
    };
    assert_eq!(on_terminal("run echo stdin=hi").0, b"hi\r\n");
    assert_eq!(on_terminal("run echo").0, b"", "a terminal is not read");
    let (shown, stderr) = on_terminal("run echo stdin=\x1b[2J");
    assert_eq!(shown, b"");
    assert_has(&stderr, &["binary data"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = with_echo();
    scratch.write("big", vec![b'x'; 1 << 20]);
    let mut child = scratch.command("run echo stdin=@big").spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(finish(child).success().stderr, "");
}

#[test]
fn a_failure_names_the_function_and_shows_its_standard_error() {
    let scratch = Scratch::new();
    scratch.write("grumpy.c", function(r#"dandelion_log("no\033[2J\n"); return 3"#));
    scratch.write("spin.c", function("for (;;) __asm__ volatile(\"\")"));
    scratch.write("greedy.c", function("dandelion_alloc(8 << 20)"));
    scratch.run("run grumpy.c").failure(1, &["`grumpy`", "3", "no\\u{1b}[2J"]);
    let ended = scratch.run("run grumpy.c --ok-exit 0,3 --timing").success();
    assert_has(&ended.stderr, &["no\\u{1b}[2J\n", "\ngrumpy "]);
    scratch.run("run spin.c --timeout 50ms").failure(1, &["`spin`", "50ms"]);
    scratch.run("run greedy.c --memory 4MiB").failure(1, &["`greedy`", "memory"]);
}

#[test]
fn wrong_use_is_explained() {
    let scratch = with_echo();
    scratch.write("bad.c", "int dandelion_main(void) { return oops; }").write("notes", "words");
    for (line, part) in [
        ("run echo -- sort", "bare function"),
        ("run echo hello", "set=text"),
        ("run echo stdn=x", "did you mean `stdin`?"),
        ("run echo stdin=@missing", "cannot read `missing`"),
        ("run echo stdin=@- stdin=@-", "only once"),
        ("run echo --memory lots", "64MiB"),
        ("run echo --entry ehco", "did you mean `echo`?"),
        ("run missing", "cannot read missing"),
        ("run .", "no dandelion.toml"),
        ("run notes", "cannot use the function `notes`"),
        ("run bad.c", "bad.c:1"),
    ] {
        scratch.run(line).failure(2, &[part]);
    }
    scratch.run("cc bad.c").failure(1, &["oops"]);
}
