//! What functions print: kept, found, followed and bounded.

use std::io::{BufRead, BufReader};

use dandelion_test_support::{Requirement, has};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Scratch, Worker, assert_has, function, request, wait_until};

/// Prints its input, and fails if that starts with `!`.
pub const SAY: &str = "dandelion_item in = dandelion_input_item(0);
    dandelion_log_bytes(in.data, in.size);
    if (in.size && *(const char *)in.data == '!') return 3";

pub fn app(scratch: &Scratch) {
    let flow = "input item x\noutput set y\ny = say(x) after first\nfirst = other(\"first\")";
    let manifest = "name = 'talk'\n[functions.say]\n[functions.other]\nsource = 'say.c'";
    scratch
        .write("app/dandelion.toml", manifest)
        .write("app/say.c", function(SAY))
        .write("app/both.flow", flow);
}

pub fn get(worker: &Worker, path: &str) -> Value {
    let (status, body) = request(&worker.url, &format!("GET /v1/{path}"), "", "").unwrap();
    assert_eq!(status, 200, "{body}");
    body
}

/// Invokes `say`, and gives the id of its trace.
pub fn say(worker: &Worker, text: &str) -> String {
    let page =
        crate::harness::Page::ask(&worker.url, "POST /v1/invoke/say", "host: localhost\r\n", text);
    page.headers("dandelion-trace")[0].into()
}

pub fn texts(scratch: &Scratch, worker: &Worker, flags: &str) -> Vec<String> {
    let lines = scratch.ask(worker, &format!("logs --json {flags}")).json();
    lines.as_array().unwrap().iter().map(|line| line["text"].as_str().unwrap().into()).collect()
}

#[test]
fn every_line_and_every_failure_is_found_again_after_a_restart() {
    let scratch = Scratch::new();
    app(&scratch);
    let mut worker = scratch.serve("app");
    let all = Vec::from_iter((0..600).map(|number| format!("{}{number}", ["", "!"][number % 2])));
    let traces = Vec::from_iter(all.iter().map(|text| say(&worker, text)));
    scratch.ask(&worker, "invoke both x=a\u{1b}[2J").success();
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));

    let worker = scratch.serve("");
    assert_eq!(texts(&scratch, &worker, "say")[..600], all);
    assert_eq!(texts(&scratch, &worker, "talk --since 1h").len(), 602);
    assert_eq!(texts(&scratch, &worker, "both"), ["first", "a\u{1b}[2J"]);
    assert_eq!(texts(&scratch, &worker, "--text !59 --limit 2"), ["!597", "!599"]);
    assert_eq!(texts(&scratch, &worker, "--since 2999-01-01T00:00:00Z"), [""; 0]);
    assert_has(&scratch.ask(&worker, "logs --limit 1").text(), &["Z ", " say: a\\u{1b}[2J"]);
    for (index, state) in [(0, "succeeded"), (1, "failed"), (400, "succeeded"), (401, "failed")] {
        let trace = get(&worker, &format!("traces/{}", traces[index]));
        assert_eq!([&trace["name"], &trace["state"]], ["say", state]);
        assert_eq!(
            get(&worker, &format!("traces/{}", trace["trace_id"].as_str().unwrap()))["id"],
            traces[index]
        );
        assert_eq!(
            texts(&scratch, &worker, &format!("--trace {}", traces[index])),
            all[index..=index]
        );
    }
    assert_eq!(get(&worker, &format!("traces/{}", traces[1]))["error"]["stderr"], "!1");
    assert_eq!(get(&worker, "usage")["runs"], 601);
    scratch.ask(&worker, "logs --since yesterday").failure(2, &["like `1h`"]);
}

#[test]
fn following_outlasts_a_crash_of_the_worker() {
    let scratch = Scratch::new();
    app(&scratch);
    let worker = scratch.serve("app");
    say(&worker, "old\nlast");
    let mut follower = scratch
        .command(&format!("logs --follow --limit 1 --server {}", worker.url))
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut expect =
        |text: &str| assert!(lines.next().unwrap().unwrap().ends_with(&format!("say: {text}")));
    expect("last");
    say(&worker, "one");
    expect("one");
    wait_until("the usage is saved", || {
        std::fs::read_to_string(scratch.path("data/usage"))
            .is_ok_and(|it| it.contains(r#""runs":2"#))
    });
    let line = format!("serve --data-dir data --listen {}", &worker.url["http://".len()..]);
    drop(worker);
    let worker = Worker::start(&mut scratch.command(&line));
    say(&worker, "two");
    expect("two");
    assert_eq!(get(&worker, "usage")["runs"], 3);
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn a_flood_is_counted_and_stays_within_its_own_tenants_budget() {
    let scratch = Scratch::new();
    app(&scratch);
    let program = "#include <stdio.h>\nint main(void) { for (int i = 0; i < 100000; i++) fprintf(stderr, \"%d\\n\", i); }";
    let bare = function(r#"for (int i = 0; i < 100000; i++) dandelion_log("line\n")"#);
    scratch.write("program.c", program).write("bare.c", bare);
    scratch.write("tenants", "[tenants.loud]\nlog_budget = '4MiB'\ntokens = [{ role = 'deploy', value = 'loud' }, { role = 'invoke', value = 'user' }]");
    let worker = scratch.serve("app --token root --tenants tenants");
    scratch.ask(&worker, "invoke say stdin=calm --token root").success();
    for name in ["bare", "program"] {
        scratch.ask(&worker, &format!("deploy {name}.c --token loud")).success();
        scratch.ask(&worker, &format!("invoke {name} stdin= --token loud")).success();
        let lines = texts(&scratch, &worker, &format!("{name} --since 1h --token loud"));
        assert_eq!(
            lines[0],
            format!("dandelion: dropped {} earlier lines of this call", 100_001 - lines.len())
        );
    }
    for _ in 0..40 {
        scratch.ask(&worker, "invoke program stdin= --token loud").success();
        // A query waits for the writer, which could otherwise fall behind and drop lines.
        assert_eq!(texts(&scratch, &worker, "--limit 1 --token loud"), ["99999"]);
    }
    let size =
        |name: &String| scratch.path("data/tenants/loud/logs").join(name).metadata().unwrap().len();
    assert!(
        (2 << 20..=3 << 20)
            .contains(&scratch.list("data/tenants/loud/logs").iter().map(size).sum::<u64>())
    );
    assert_eq!(texts(&scratch, &worker, "--token root"), ["calm"]);
    scratch.ask(&worker, "logs --token user").failure(1, &["`deploy`"]);
}

const WAITER: &str = "import os, sys, dandelion
def handler(stdin: str) -> str:
    print('key', os.environ['KEY'], file=sys.stderr)
    dandelion.call('say', 'inner')
    print('waiting', file=sys.stderr)
    dandelion.call('system_Await', 'go', '1h')
    print('woken')
    return 'done'";

#[test]
fn a_durable_function_prints_as_it_goes_only_once_and_never_a_secret() {
    if !has(Requirement::Python, dandelion_libc::python::status().is_ok()) {
        return;
    }
    let scratch = Scratch::new();
    let manifest = "[functions.say]\n[functions.wait]\ncalls = ['say', 'system_Await']\nenv.KEY = '{{secret:key}}'";
    scratch
        .write("app/dandelion.toml", manifest)
        .write("app/say.c", function(SAY))
        .write("app/wait.py", WAITER);
    scratch
        .write("secrets", "[secrets.key]\nfile = 'key'\nfunctions = ['wait']")
        .write("key", "a-long-value");
    let worker = scratch.serve("app --secrets secrets");
    let run = scratch.ask(&worker, "invoke wait stdin= --async").text().trim().to_owned();
    wait_until("it sleeps", || get(&worker, &format!("runs/{run}"))["wakes"].is_string());
    let printed = || texts(&scratch, &worker, &format!("wait --trace {run}"));
    assert_eq!(printed(), ["key {{secret:key}}", "inner", "waiting"]);

    let trace = get(&worker, &format!("traces/{run}"));
    let facts = |call: &Value| {
        json!([
            call["function"],
            call["parent"],
            call["waits"].as_array().unwrap().len(),
            call["is_unfinished"]
        ])
    };
    let calls: Value = trace["calls"].as_array().unwrap().iter().map(facts).collect();
    assert_eq!(
        calls,
        json!([["wait", null, 2, true], ["say", 0, 0, false], ["system_Await", 0, 0, true]])
    );
    assert_eq!(trace["state"], "running");

    scratch.ask(&worker, &format!("runs signal {run} go")).success();
    assert_eq!(scratch.ask(&worker, &format!("runs wait {run}")).text().trim(), "done");
    assert_eq!(printed(), ["key {{secret:key}}", "inner", "waiting", "woken"]);
    assert_has(&get(&worker, &format!("traces/{run}")).to_string(), &["key {{secret:key}}"]);

    scratch.write("app/wait.py", "import os\nint(os.environ['KEY'])\ndef handler(): pass");
    scratch.ask(&worker, "deploy app").failure(2, &["base 10: '{{secret:key}}'"]);
}
