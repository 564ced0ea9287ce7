//! What an operator can do about a failure: replay it, count its retries, and deliver its message again.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_test_support::{Requirement, has};
use serde_json::json;

use crate::harness::{Page, Scratch, Upstream, Worker, assert_has, function, wait_until};
use crate::logs::{SAY, get};

const UNLUCKY: &str = "import random, time, urllib.request, uuid
from concurrent.futures import ThreadPoolExecutor
from dandelion import state
def handler(url: str) -> str:
    visits = state.increment('visits')
    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(lambda path: urllib.request.urlopen(url + path).read(), 'ab'))
    time.sleep(0.02)
    if visits > 1:
        raise ValueError(visits, [page[:9] for page in pages], time.time(), random.random(), uuid.uuid4())
    return 'fine'";

#[test]
fn a_failed_request_is_replayed_exactly_with_no_worker_and_no_host() {
    if !has(Requirement::Python, dandelion_libc::python::status().is_ok()) {
        return;
    }
    let (scratch, count) = (Scratch::new(), Arc::new(AtomicUsize::new(0)));
    let own = count.clone();
    let address = Upstream::answering(move |_| {
        format!("page {}{}", own.fetch_add(1, Relaxed), " ".repeat(200_000))
    });
    let manifest = "routes = [{ path = '/', to = 'f', public = true }]
        [functions.f]\nrecord = 'failures'\ncalls = ['system_HTTP', 'system_JSONIncrement']";
    scratch.write("app/dandelion.toml", manifest).write("app/f.py", UNLUCKY);
    let worker = scratch.serve(&format!("app --web-listen 0 --allow-host {address}"));
    let visit = || worker.visit(&format!("GET /?url=http://{address}/"), "", "");
    assert_eq!(visit().text(200), "fine");
    assert_eq!(get(&worker, "runs")["runs"], json!([]));
    let trace = visit().headers("dandelion-trace")[0].to_owned();
    let stderr = get(&worker, &format!("traces/{trace}"))["error"]["stderr"].clone();
    let raised = stderr.as_str().unwrap().lines().last().unwrap();
    assert_has(raised, &["ValueError: (2, [b'page "]);

    // The recording keeps the code that failed, and no worker makes its run.
    scratch.write("app/f.py", "def handler(url): pass").ask(&worker, "deploy app").success();
    drop(worker);
    let worker = scratch.serve(&format!("--allow-host {address}"));
    scratch.ask(&worker, "objects gc --older-than 0s").success();
    scratch
        .ask(&worker, &format!("replay {trace}"))
        .failure(1, &[raised, "the replay ended as the run did"]);
    scratch.ask(&worker, &format!("runs export {trace} -o failure")).success();
    assert_eq!(get(&worker, "runs")["runs"][0]["trigger"], "record");
    assert_eq!((get(&worker, "json/visits"), count.load(Relaxed)), (json!(2), 4));
    drop(worker);
    scratch.run("replay failure").failure(1, &[raised, "system_HTTP (recorded)"]);
}

#[test]
fn a_composition_is_recorded_with_what_it_caught_and_without_the_setting_says_so() {
    let scratch = Scratch::new();
    let flow = "input item x\na = system_HTTPGet(\"http://127.0.0.1:9/\") or else system_Random(\"4\")\nsay(x) after a";
    scratch
        .write("app/dandelion.toml", "[functions.say]\n[compositions.main]\nrecord = 'failures'");
    scratch.write("app/say.c", function(SAY)).write("app/main.flow", flow);
    let worker = scratch.serve("app");
    let replay = |line: &str| {
        let error = scratch.ask(&worker, line).failure(1, &["\ntrace: "]);
        scratch.ask(&worker, &format!("replay {}", error.split_whitespace().last().unwrap()))
    };
    replay("invoke main x=!")
        .failure(1, &["system_Random, in `main` on line 2 (recorded)", "ended as the run did"]);
    replay("invoke say stdin=!").failure(1, &["was not recorded", "record = \"failures\""]);
}

pub fn metrics(worker: &Worker) -> String {
    Page::ask(&worker.url, "GET /metrics", "host: localhost\r\n", "").text(200)
}

#[test]
fn retries_are_counted_across_restarts() {
    let (scratch, upstream) = (Scratch::new(), Upstream::start());
    let manifest = "[functions.spin]\ntimeout = '5ms'
        [compositions.fetch]\nretries = 2\nbackoff = '1s'\n[compositions.think]\nretries = 1\nbackoff = '1h'";
    scratch
        .write("app/dandelion.toml", manifest)
        .write("app/spin.c", function("for (;;) __asm__(\"\")"));
    scratch
        .write("app/fetch.flow", "input item url\nsystem_HTTPGet(url)")
        .write("app/think.flow", "spin(\"\")");
    let flags = format!("app --allow-host {}", upstream.address);
    let mut worker = scratch.serve(&flags);
    let start = |line: &str| {
        scratch.ask(&worker, &format!("invoke --async {line}")).text().trim().to_owned()
    };
    let (think, fetch) =
        (start("think"), start(&format!("fetch url=http://{}/", upstream.address)));
    wait_until("a retry is due", || get(&worker, &format!("runs/{think}"))["wakes"].is_string());
    let waiting = get(&worker, &format!("runs/{think}"));

    // The first try fails. The second is in flight at the crash, and so is sent again.
    drop(upstream.next());
    let in_flight = upstream.next();
    drop((worker, in_flight));
    worker = scratch.serve(&flags);
    (0..2).for_each(|_| drop(upstream.next()));
    scratch.ask(&worker, &format!("runs wait {fetch}")).failure(1, &["system_HTTPGet"]);
    assert_eq!(
        (get(&worker, &format!("runs/{think}")), &waiting["retries"]),
        (waiting.clone(), &json!(1))
    );
    assert_has(
        &metrics(&worker),
        &[r#"run_failures_total{tenant="",name="fetch"} 1"#, r#"attempts_total{tenant=""} 1"#],
    );
}

#[test]
fn a_durable_run_is_shown_and_counted_once_and_counts_outlast_a_deployment() {
    let scratch = Scratch::new();
    let flow = "a = say(\"before\")\nb = system_Sleep(\"1ms\") after a\nc = system_Await(\"go\", \"1h\") after b\nsay(\"after\") after c";
    scratch
        .write("app/dandelion.toml", "[functions.say]")
        .write("app/say.c", function(SAY))
        .write("app/nap.flow", flow);
    let worker = scratch.serve("app");
    let runs =
        [(); 2].map(|()| scratch.ask(&worker, "invoke --async nap").text().trim().to_owned());
    let listed = |worker: &Worker, key: &str| {
        Vec::from_iter(
            get(worker, "traces?name=nap")["traces"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it[key].clone()),
        )
    };
    wait_until("both sleep", || {
        listed(&worker, "wakes").iter().filter(|it| it.is_string()).count() == 2
    });
    assert_eq!(listed(&worker, "state"), ["running"; 2]);
    assert!(!metrics(&worker).contains(r#"name="nap""#));

    scratch.ask(&worker, &format!("runs cancel {}", runs[0])).success();
    scratch.write("app/nap.flow", "say(\"new\")").ask(&worker, "deploy app").success();
    scratch.ask(&worker, "invoke nap").success();
    scratch.ask(&worker, &format!("runs signal {} go", runs[1])).success();
    scratch.ask(&worker, &format!("runs wait {}", runs[1])).success();
    assert_eq!(listed(&worker, "state"), ["succeeded", "succeeded", "cancelled"]);
    assert_has(
        &metrics(&worker),
        &[r#"runs_total{tenant="",name="nap"} 3"#, r#"code="cancelled"} 1"#],
    );
    assert_eq!(get(&worker, "usage")["runs"], 3);
    assert_eq!(
        crate::logs::texts(&scratch, &worker, &format!("--trace {}", runs[1])),
        ["before", "after"]
    );
    assert_eq!(get(&worker, "runs?name=other")["runs"], json!([]));
}

#[test]
fn dead_letters_can_be_read_and_delivered_again() {
    let scratch = Scratch::new();
    scratch.write(
        "app/dandelion.toml",
        "[functions.say]\n[compositions.send]\nqueue = 'mail'\ndeliveries = 1",
    );
    scratch.write("app/say.c", function(SAY)).write("app/send.flow", "input item mail\nsay(mail)");
    let worker = scratch.serve("app");
    let peek = |queue: &str| scratch.ask(&worker, &format!("queues peek {queue}")).text();
    for (count, mail) in (1..).zip(["!a", "!b", "!c"]) {
        scratch.ask(&worker, &format!("queues push mail {mail}")).success();
        wait_until("a dead letter", || peek("mail.dead").lines().count() == count);
    }
    scratch
        .write("app/send.flow", "input item mail\nsystem_QueuePush(\"sent\", mail)")
        .ask(&worker, "deploy app")
        .success();
    assert_eq!(
        scratch.ask(&worker, "queues redeliver mail.dead 2").text(),
        "redelivered 1 message\n"
    );
    wait_until("one is sent", || peek("sent") == "1\t!b\n");
    scratch.ask(&worker, "queues redeliver mail.dead 2").failure(1, &["no message at 2"]);
    scratch.ask(&worker, "queues redeliver mail").failure(2, &["ends in `.dead`"]);
    assert_eq!(peek("mail.dead"), "1\t!a\n3\t!c\n");
    assert_eq!(
        scratch.ask(&worker, "queues redeliver mail.dead").text(),
        "redelivered 2 messages\n"
    );
    wait_until("all are sent", || peek("sent").lines().count() == 3);
    assert_eq!(peek("mail.dead"), "");
}

const BROKEN_SERVER: &str = "import random
from wsgiref.simple_server import make_server
def app(environ, start_response):
    raise ValueError(environ['PATH_INFO'], random.random())
make_server('', 8080, app).serve_forever()";

#[test]
fn a_servers_own_500_is_a_failure_that_can_be_replayed() {
    if !has(Requirement::Python, dandelion_libc::python::status().is_ok()) {
        return;
    }
    let scratch = Scratch::new();
    let manifest = "routes = [
            { path = '/now', to = 'f', public = true },
            { path = '/later', to = 'f', public = true, async = true },
        ]
        [functions.f]\nserver = true\nrecord = 'failures'";
    scratch.write("app/dandelion.toml", manifest).write("app/f.py", BROKEN_SERVER);
    let worker = scratch.serve("app --web-listen 0");
    let page = worker.visit("GET /now", "", "");
    assert_has(&page.text(500), &["A server error occurred"]);
    let trace = page.headers("dandelion-trace")[0];
    assert_eq!(get(&worker, &format!("traces/{trace}"))["state"], "failed");
    let lines = scratch.ask(&worker, &format!("logs --trace {trace} --json")).json();
    let texts = lines.as_array().unwrap().iter().map(|line| line["text"].as_str().unwrap());
    let raised =
        texts.into_iter().find(|text| text.starts_with("ValueError: ('/now', 0.")).unwrap();
    let expected = [raised, "answered with status 500", "the replay ended as the run did"];
    scratch.ask(&worker, &format!("replay {trace}")).failure(1, &expected);

    let run: serde_json::Value =
        serde_json::from_str(&worker.visit("POST /later", "", "").text(202)).unwrap();
    let state = || get(&worker, &format!("runs/{}", run["id"].as_str().unwrap()))["state"].clone();
    wait_until("the run has failed", || state() == "failed");
}
