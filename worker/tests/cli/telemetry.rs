//! Traces, metrics, logs, and what a collector is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use dandelion_test_support::has_program;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{ECHO, Run, Scratch, Upstream, Worker, assert_has, function, request};

const TRACE: &str = "000102030405060708090a0b0c0d0e0f";

fn app() -> Scratch {
    let scratch = Scratch::new();
    let flow = "input item url\noutput item y\nbody = system_HTTPGet(url)\ny = kept(echo(echo(body)))\nfail(y) or else y";
    let manifest =
        "[functions.echo]\n[functions.fail]\n[functions.kept]\nsource = \"echo.c\"\nmemoize = true";
    scratch
        .write("app/dandelion.toml", manifest)
        .write("app/echo.c", ECHO)
        .write("app/get.flow", flow);
    scratch.write("app/fail.c", function(r#"dandelion_log("private"); return 3"#));
    scratch
}

/// Invokes `get` as a part of a trace, and gives the `traceparent` that `upstream` then sees.
fn get(worker: &Worker, upstream: &Upstream, flags: &str) -> String {
    let (header, url) = (
        format!("traceparent: 00-{TRACE}-00000000000000aa-{flags}\r\ntracestate: a=1, b=2\r\n"),
        format!("http://{}/", upstream.address),
    );
    thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(request(&worker.url, "POST /v1/invoke/get", &header, &url).unwrap().1, 1234)
        });
        let seen = upstream.next();
        thread::sleep(Duration::from_millis(20));
        seen.answer("1234");
        assert_has(&seen.line, &["tracestate: a=1,b=2"]);
        seen.line.split_once("traceparent: ").unwrap().1[..55].into()
    })
}

#[test]
fn a_timeline_has_every_kind_of_call_and_many_successes_evict_no_failure() {
    let (scratch, upstream) = (app(), Upstream::start());
    scratch.write("tenants", "[tenants.acme]\ntokens = [{ role = \"deploy\", value = \"acme\" }]");
    let mut worker = scratch.serve(&format!("app --allow-host {}", upstream.address));
    let read = |worker: &Worker, path: &str| {
        request(&worker.url, &format!("GET /v1/{path}"), "", "").unwrap().1
    };
    for _ in 0..2 {
        assert_eq!(get(&worker, &upstream, "01"), format!("00-{TRACE}-00000000000000aa-01"));
    }
    let latest = read(&worker, "traces?name=get")["traces"][0].clone();
    let calls =
        read(&worker, &format!("traces/{}", latest["id"].as_str().unwrap()))["calls"].clone();
    let facts = |call: &Value| {
        json!([call["function"], call["kind"], call["line"], call["bytes_out"], call["stderr"]])
    };
    let expected = json!([
        ["system_HTTPGet", "io", 3, calls[0]["bytes_out"], null],
        ["echo", "compute", 4, 4, null],
        ["echo", "compute", 4, 4, null],
        ["kept", "cached", 4, 4, null],
        ["fail", "compute", 5, 0, calls[4]["stderr"]],
    ]);
    let calls = calls.as_array().unwrap();
    assert_eq!(calls.iter().map(facts).collect::<Value>(), expected);
    assert_has(calls[4]["stderr"].as_str().unwrap(), &["private"]);
    let times: Vec<_> = calls
        .iter()
        .flat_map(|call| ["ready", "start", "end"].map(|it| call[it].as_f64().unwrap()))
        .collect();
    assert!(
        times.is_sorted()
            && times[2] - times[1] >= 0.02
            && Some(times[14]) <= latest["seconds"].as_f64(),
        "{times:?}"
    );
    assert_eq!((&latest["trace_id"], &calls[2]["bytes_in"]), (&json!(TRACE), &json!(4)));
    assert_eq!(calls[3]["bytes_in"], 4);

    scratch.ask(&worker, "invoke fail stdin=").failure(1, &["private"]);
    (0..300).for_each(|_| {
        assert_eq!(request(&worker.url, "POST /v1/invoke/echo", "", "1").unwrap().0, 200)
    });
    assert!((10..300).contains(
        &read(&worker, "traces?name=echo&limit=500")["traces"].as_array().unwrap().len()
    ));
    assert_eq!(read(&worker, "traces?failed=true")["traces"][0]["error"]["exit_code"], 3);
    assert_eq!(read(&worker, "graphs/get")["nodes"][0]["label"], "url");

    if has_program("curl") {
        let metrics = |worker: &Worker, token| {
            scratch
                .other("curl")
                .args(["-s", "--oauth2-bearer", token, &format!("{}/metrics", worker.url)])
                .run()
                .text()
        };
        let parts = [
            r#"runs_total{tenant="",name="echo"} 300"#,
            r#"code="function_exit"} 1"#,
            r#"seconds_count{tenant=""} 303"#,
        ];
        assert_has(&metrics(&worker, "none"), &parts);
        drop(worker);
        worker = scratch.serve("--token first --tenants tenants");
        assert_has(&metrics(&worker, "first"), &[r#"tenant="""#, r#"tenant="acme""#]);
        assert!(
            !metrics(&worker, "acme").contains(r#"tenant="""#)
                && metrics(&worker, "none").contains("unauthorized")
        );
    }
}

/// Starts an OTLP collector, which is busy at first. Returns its address, and the head and the body of each later request.
fn collector() -> (String, mpsc::Receiver<(String, Value)>) {
    let (listener, (sender, posts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for (index, mut stream) in
            listener.incoming().map(|it| BufReader::new(it.unwrap())).enumerate()
        {
            let head: Vec<_> = stream
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                .unwrap();
            let body = serde_json::from_reader(stream.by_ref().take(length)).unwrap();
            let status = ["429 Busy\r\nretry-after: 1", "503 Busy"].get(index).unwrap_or(&"200 OK");
            if index >= 2 {
                let _ = sender.send((head.join("\n"), body));
            }
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    (address, posts)
}

#[test]
fn spans_join_the_caller_s_trace_and_the_log_is_json() {
    let (scratch, upstream, (address, posts)) = (app(), Upstream::start(), collector());
    let flags =
        format!("--log-format json --otlp-endpoint {address} --allow-host {}", upstream.address);
    let mut serve = scratch.command(&format!("serve app --listen 0 --data-dir data {flags}"));
    serve.env("OTEL_RESOURCE_ATTRIBUTES", "service.name=shop, region=eu%2Cwest");
    let mut worker = Worker::start(serve.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"));
    assert_eq!(get(&worker, &upstream, "00"), format!("00-{TRACE}-00000000000000aa-00"));
    let passed_on = get(&worker, &upstream, "01");
    scratch.ask(&worker, "invoke fail stdin=").failure(1, &["private"]);

    let (mut spans, mut records) = (Vec::new(), Vec::new());
    while spans.len() < 8 || records.len() < 3 {
        let (head, body) = posts.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_has(&head, &["x-key: a b", "application/json"]);
        assert_has(&body.to_string(), &[r#""stringValue":"shop""#, r#""stringValue":"eu,west""#]);
        if head.starts_with("POST /v1/traces ") {
            assert!(!body.to_string().contains("private"));
            spans.extend(
                body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone(),
            );
        } else {
            assert_has(&head, &["POST /v1/logs "]);
            records.extend(
                body["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap().clone(),
            );
        }
    }
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    let [root, fetch, .., failed, _] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!(
        (spans.len(), &root["parentSpanId"], &fetch["parentSpanId"]),
        (8, &json!("00000000000000aa"), &root["spanId"])
    );
    assert_eq!(passed_on, format!("00-{TRACE}-{}-01", fetch["spanId"].as_str().unwrap()));
    assert_eq!(failed["status"], json!({"code": 2, "message": "function_exit"}));
    assert_eq!([&root["traceState"], &records[2]["body"]["stringValue"]], ["a=1,b=2", "private"]);
    assert_eq!(
        [&records[2]["traceId"], &records[2]["spanId"]],
        [&failed["traceId"], &failed["spanId"]]
    );
    let lines: Vec<Value> =
        worker.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["message"] == "a run failed").unwrap();
    assert_eq!([&line["code"], &line["trace_id"]], [&json!("function_exit"), &failed["traceId"]]);
}
