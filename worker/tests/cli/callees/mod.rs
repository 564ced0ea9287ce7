//! What the commands make of a function that has `calls`.

use crate::harness::{ECHO, Scratch, assert_has, wait_until};

const MANIFEST: &str = r#"
[functions.echo]

[functions.script]
calls = [
    "twice", "system_HTTP", "system_Await", "system_JSONIncrement", "system_JSONList", "system_QueuePush",
]
"#;

fn app() -> Scratch {
    let scratch = Scratch::new();
    let header = include_str!("../../../../dandelion-libc/common/calls.h");
    scratch.write(
        "script.c",
        include_str!("script.c")
            .replace("#include \"../../../../dandelion-libc/common/calls.h\"", header),
    );
    scratch.write("twice.flow", "input set x\noutput set y\ny = echo(echo(x))");
    scratch.write("dandelion.toml", MANIFEST).write("echo.c", ECHO);
    scratch
}

#[test]
fn calls_are_checked_and_drawn_with_no_compiler() {
    let scratch = app();
    assert_has(&scratch.run("check").text(), &["`script` may call `twice`, `system_HTTP`"]);
    assert_eq!(scratch.run("check --json").json()["calls"]["script"][0], "twice");
    assert_has(&scratch.run("graph").text(), &["script<br>calls twice<br>calls system_HTTP<br>"]);
    scratch.write("outer.flow", "input set x\noutput set y\ny = script(x)");
    assert_eq!(scratch.run("graph --json").json()["nodes"][1]["calls"][1], "system_HTTP");

    let with = |manifest: String| scratch.write("dandelion.toml", manifest).run("check");
    with(MANIFEST.replace("\"twice\"", "\"twise\"")).failure(2, &["did you mean `twice`"]);
    with(format!("{MANIFEST}memoize = true")).failure(2, &["`script` cannot be cached"]);
    with(format!("{MANIFEST}[compositions.outer]\nmemoize = true"))
        .failure(2, &["`outer` cannot be cached"]);
    scratch.run("run script.c --calls resize").failure(2, &["put both in an app"]);
}

#[test]
fn a_case_mocks_all_that_a_function_waits_for() {
    let cases = r#"
        [[case]]
        timeout = "30s"
        inputs.stdin = """
call system_HTTP http://a.test/
call system_HTTP http://b.test/
call system_JSONIncrement n,,2
call system_JSONList
call system_QueuePush q,m
sleep 4
sleep 86400
call system_Await go,1d
call system_Await go,1d
call twice hello
"""
        signals.go = "yes"
        outputs.stdout = "page;timeout;2;n;17;slept;slept;yes;none;hello;"
        mock = [
            { function = "system_HTTP", when.request = "http://a.test/", reply.body = "page" },
            { function = "system_HTTP", error = "timeout" },
            { function = "system_QueuePush", when.queue = "q", reply.positions = 17 },
            { function = "system_Sleep", when.duration = "4s" },
            { function = "system_Sleep" },
        ]"#;
    let scratch = app();
    let ended = scratch.write("tests.toml", cases).run("test");
    assert_has(&String::from_utf8_lossy(&ended.stdout), &["1 passed"]);
    // The function goes on from the failure, but the case does not pass.
    let ended = scratch
        .write("tests.toml", "[[case]]\ninputs.stdin = 'call system_HTTP http://a.test/'")
        .run("test");
    assert_has(&String::from_utf8_lossy(&ended.stdout), &["no mock answers", "1 failed"]);
    assert_eq!(scratch.write("in", "call twice run").run("run . stdin=@in").text(), "run;");
}

#[test]
fn a_function_that_gives_up_on_a_signal_leaves_it_to_its_next_wait() {
    let scratch = app();
    // The reply to the first wait has reached the function by the time that it is dropped. The second has none.
    let script = "call system_Await begin,\n\
                  start system_Await go,\nsleep 1\ndrop\n\
                  start system_Await late,\ncall twice between\ndrop\n\
                  call system_Await late,\ncall system_Await go,0s";
    let worker = scratch.write("in", script).serve("");
    scratch.ask(&worker, "deploy .").success();
    assert_has(&scratch.ask(&worker, "list").text(), &["calls", "twice,system_HTTP"]);
    let run = scratch.ask(&worker, "invoke script --async stdin=@in").text();
    let is_awaiting = |name| {
        scratch.ask(&worker, &format!("runs show {run}")).json()["awaiting"]
            == serde_json::json!([name])
    };
    wait_until("it waits", || is_awaiting("begin"));
    scratch.ask(&worker, &format!("runs signal {run} go 1")).success();
    scratch.ask(&worker, &format!("runs signal {run} begin 0")).success();
    wait_until("it waits again", || is_awaiting("late"));
    drop(worker);
    let worker = scratch.serve("");
    scratch.ask(&worker, &format!("runs signal {run} late 2")).success();
    let printed = "0;slept;between;2;none;";
    assert_eq!(scratch.ask(&worker, &format!("runs wait {run}")).text(), printed);
    assert_eq!(scratch.ask(&worker, &format!("replay {run}")).text(), printed);
}
