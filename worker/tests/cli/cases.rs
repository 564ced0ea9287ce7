//! `dandelion test`, and mocks.

use crate::harness::{Scratch, Upstream, assert_has, saved_forms};

/// An app that needs no compiler.
fn app(cases: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("dandelion.toml", "main = 'fetch'").write("tests.toml", cases);
    for (name, body) in [
        ("fetch", "out = system_HTTPGet(in)"),
        ("send", "_, out = system_HTTP(in)"),
        ("same", "out = in"),
        ("retry", "out = system_HTTPGet(in) or else system_HTTPGet(in)"),
        ("hide", "out = system_HTTPGet(in) or else in"),
        ("count", "out = system_JSONIncrement(\"n\", \"\", in)"),
        ("now", "out = system_Time()"),
        ("nap", "out = system_Sleep(in)"),
        ("wait", "out = for each item in in : system_Await(item, \"30d\")"),
    ] {
        scratch.write(&format!("{name}.flow"), format!("input set in\noutput set out\n{body}"));
    }
    scratch
}

const PASSING: &str = r#"
[[mock]]
function = "system_HTTPGet"
when.request = "http://a.test/*"
reply.body = { file = "body.json" }

[[case]]
name = "each request is answered by itself, under its name"
inputs.in = ["GET http://a.test/1 HTTP/1.1\r\nAccept: x", { text = "http://b.test/", name = "b", key = 7 }]
outputs.out = [{ json = '{"b": 2, "a": 1}' }, { text = "bee", name = "b", key = 7 }]
mock = { function = "system_HTTPGet", when.request = "GET http://b.test/", reply.body = "bee" }

[[case]]
entry = "send"
inputs.in = "POST http://a.test/\n\n{\"id\": 3}"
outputs.out = { matches = "HTTP/1.1 409 *" }
mock = { function = "system_HTTP", when.request = 'POST *"id": 3*', status = 409 }

[[case]]
entry = "retry"
inputs.in = "http://a.test/"
outputs.out = { file = "body.json" }
mock = { function = "system_HTTPGet", error = "timeout", times = 1 }

[[case]]
name = "a mock does not excuse a malformed request"
inputs.in = "POST http://a.test/"
error = "invalid_request"
error_has = "use system_HTTP"

[[case]]
entry = "count"
inputs.in = 2
outputs.out = 2

[[case]]
name = "state starts empty each time"
entry = "count"
inputs.in = 3
outputs.out = 3

[[case]]
entry = "count"
inputs.in = 1
outputs.out = 100
mock = { function = "system_JSONIncrement", when = { name = "n", by = 1 }, reply.sum = 100 }

[[case]]
entry = "nap"
inputs.in = "1h"
mock = { function = "system_Sleep" }
"#;

#[test]
fn cases_pass_however_their_file_is_saved() {
    let scratch = app("");
    scratch.write("body.json", r#"{"a":1,"b":2}"#);
    for form in saved_forms(PASSING) {
        let ended = scratch.write("tests.toml", form).run("test");
        assert_has(&String::from_utf8_lossy(&ended.stdout), &["8 passed, 0 failed"]);
        ended.success();
    }
    assert_eq!(scratch.run("test --filter state --json").json()["passed"], 1);
    scratch.run("test --filter nothing").failure(2, &["no case has `nothing`"]);
}

#[test]
fn a_failure_says_what_differs() {
    let long = "x".repeat(500);
    let long = format!("inputs.in = '{long}a'\noutputs.out = '{long}b'");
    let unused = "mock.function = 'system_Time'";
    for (case, parts) in [
        (
            r#"inputs.in = "a\nb\nc""#.to_owned() + "\noutputs.out = \"a\\nB\\nc\"",
            &[" a\n    -B\n    +b\n"][..],
        ),
        ("inputs.in = 'a'\noutputs.out = \"a\\n\"".into(), &["No newline"]),
        ("inputs.in = 'a '\noutputs.out = 'a'".into(), &["+a ⏎"]),
        ("inputs.in = ['a', 'b']\noutputs.out = 'a'".into(), &["has 2 items, not 1", "+\"b\""]),
        ("inputs.in = 'a'\noutputs.out = { text = 'a', key = 1 }".into(), &["the key 0, not 1"]),
        ("inputs.in = '[1]'\noutputs.out.json = '[2]'".into(), &["-  2\n    +  1"]),
        ("inputs.in.file = 'binary'\noutputs.out = 'a'".into(), &["from byte 1", "+[ff]"]),
        (long, &["xb\n", "+…x", "xa\n"]),
        ("error = 'timeout'".into(), &["should fail with `timeout`"]),
        (unused.into(), &["answered no call of `system_Time`"]),
    ] {
        let scratch = app(&format!("[[case]]\nname = 'it'\nentry = 'same'\n{case}"));
        let ended = scratch.write("binary", b"a\xff").run("test");
        let report = String::from_utf8(ended.stdout.clone()).unwrap();
        assert_has(&report, &[&["FAILED  it (./tests.toml:1)"], parts].concat());
        ended.failure(1, &["1 of 1 case failed"]);
    }
    let slow =
        app("[[case]]\nentry = 'nap'\ninputs.in = '1h'\ntimeout = '10ms'").run("test --json");
    let report: serde_json::Value = serde_json::from_slice(&slow.stdout).unwrap();
    assert_has(report["cases"][0]["problems"][0].as_str().unwrap(), &["did not end in 10ms"]);
}

#[test]
fn a_call_without_a_mock_fails_even_if_caught_and_its_advice_can_be_pasted() {
    let address = Upstream::answering(|_| "real".into());
    for (entry, input) in [("hide", format!("http://{address}/?q=\"a\"")), ("now", String::new())] {
        let case = format!("[[case]]\nentry = '{entry}'\ninputs.in = '{input}'\n");
        let scratch = app(&case);
        let ended = scratch.run("test");
        assert_eq!(ended.code, Some(1));
        let report = String::from_utf8(ended.stdout).unwrap();
        let advice = report.split_once("like this:").unwrap().1.split_once("0 passed").unwrap().0;
        scratch.write("tests.toml", case + advice).run("test").success();
    }
}

#[test]
fn mistakes_are_all_shown_in_their_places() {
    let text = "[[mock]]\nfunction = 'system_HTTPGt'\n[[mock]]\nfunction = 'system_Time'\nstatus = 1\n\
                reply.tim = 1\n[[case]]\ninputs.im = 1\noutputs.out.file = 'gone'\noutput = 1\n\
                [[case]]\nerror = 'io_faild'\n[[case]]\nentry = 'sand'";
    let hints = ["`system_HTTPGet`?", "gives no status", "`time`?", "`in`?", "cannot read `gone`"];
    let more = ["`outputs`?", "`io_failed`?", "`send`?", "tests.toml:14:9"];
    app(text).run("test").failure(2, &[&hints[..], &more].concat());
    app("").run("test").failure(2, &["there are no cases", "[[case]]"]);
    app("").run("run . --mock tests.toml").failure(2, &["has no mock"]);
}

#[test]
fn run_mocks_only_the_functions_that_the_file_names() {
    let (scratch, address) = (app(PASSING), Upstream::answering(|_| "real".into()));
    scratch.write("body.json", "mocked");
    let run = |line: &str| {
        scratch.run(&format!("run . --mock tests.toml --allow-host {address} --join bytes {line}"))
    };
    assert_eq!(run("in=http://a.test/").text(), "mocked");
    run(&format!("in=http://{address}/")).failure(1, &["[[mock]]", "when.request = \"http://127."]);
    assert_has(&run(&format!("in=http://{address}/ --entry send")).text(), &["content-length: 4"]);
}

#[test]
fn a_file_may_have_256_mib_and_no_more() {
    let scratch = app(
        "[[case]]\ninputs.in = 'http://a.test/'\nmock = { function = 'system_HTTPGet', reply.body = { file = 'big' } }",
    );
    let big = std::fs::File::create(scratch.path("big")).unwrap();
    big.set_len(256 << 20).unwrap();
    scratch.run("test").success();
    big.set_len((256 << 20) + 1).unwrap();
    scratch.run("test").failure(2, &["big", "larger than 256MiB"]);
}

#[test]
fn a_case_sends_signals_and_other_waits_time_out_at_once() {
    let case = |lines: &str| app(&format!("[[case]]\nentry = 'wait'\n{lines}")).run("test");
    let mock = "mock = { function = 'system_Await', when.name = 'a', reply.payload = 'yes' }";
    for lines in [
        "inputs.in = ['a', 'ab', 'a', 'a']\nsignals.a = [1, 2]\noutputs.out = [1, { text = '2', name = 'a' }]",
        "inputs.in = 'a'\nsignals = {}\noutputs.out = []",
        &format!("inputs.in = 'a'\noutputs.out = 'yes'\n{mock}"),
    ] {
        assert_has(&case(lines).text(), &["1 passed"]);
    }
    for (lines, part) in [
        ("inputs.in = 'ab'\nsignals.'a*' = 1", "did not take the signal `a*` on line 4"),
        ("inputs.in = 'a'", "function = \"system_Await\""),
    ] {
        assert_has(&String::from_utf8_lossy(&case(lines).stdout), &[part, "1 failed"]);
    }
    case("signals.'' = 1").failure(2, &["cannot name a signal"]);
}
