//! `deploy`, `invoke`, `list` and `delete`.

use std::net::TcpListener;
use std::thread;

use crate::harness::{ECHO, Run, Scratch, Upstream, assert_has, every_byte, function};

const TWICE: &str = "input item x\noutput item y\ny = echo(echo(x))";

#[test]
fn every_byte_passes_unchanged() {
    let (scratch, bytes) = (Scratch::new(), every_byte());
    let worker = scratch.write("echo.c", ECHO).write("all", &bytes).serve("");
    scratch.ask(&worker, "deploy echo.c").success();
    let mut piped = scratch.command("invoke echo");
    piped.env("DANDELION_SERVER", worker.url.trim_start_matches("http://"));
    assert_eq!(piped.feed(&bytes).success().stdout, bytes);
    assert_eq!(scratch.ask(&worker, "invoke echo stdin=@all").success().stdout, bytes);

    scratch.ask(&worker, "deploy echo.c --name pair --inputs a,b --outputs x,y").success();
    for flags in ["", "--json", "--output y", "--output x --join lines"] {
        let line = format!("a=@all a=text b= {flags}");
        let here = scratch.run(&format!("run echo.c --inputs a,b --outputs x,y {line}")).success();
        assert_eq!(
            scratch.ask(&worker, &format!("invoke pair {line}")).success().stdout,
            here.stdout
        );
    }
}

#[test]
fn a_composition_may_call_what_the_worker_has() {
    let scratch = Scratch::new();
    let worker = scratch.write("echo.c", ECHO).write("twice.flow", TWICE).serve("");
    scratch.ask(&worker, "deploy twice.flow").failure(2, &["twice.flow:3:5", "`echo`"]);
    scratch.ask(&worker, "deploy echo.c").success();
    scratch.ask(&worker, "deploy twice.flow").success();
    let ended = scratch.ask(&worker, "invoke twice x=hi --timing");
    assert_has(&ended.stderr, &["\necho "]);
    assert_eq!(ended.text(), "hi");

    scratch.ask(&worker, "invoke twcie").failure(1, &["did you mean `twice`?"]);
    scratch.ask(&worker, "delete echo").failure(1, &["called by `twice`"]);
    assert_has(&scratch.ask(&worker, "delete twice").text(), &["the composition `twice`"]);
    assert_has(&scratch.ask(&worker, "delete echo").text(), &["the function `echo`"]);
    scratch.ask(&worker, "delete echo").failure(1, &["`echo`"]);
}

#[test]
fn an_app_is_deployed_listed_and_deleted_whole() {
    let scratch = Scratch::new();
    let manifest =
        "[functions.echo]\nmemory = \"8MiB\"\ncontent_type = \"text/plain; charset=utf-8\"";
    scratch.write("twice/dandelion.toml", manifest);
    let worker = scratch.write("twice/echo.c", ECHO).write("twice/twice.flow", TWICE).serve("");
    assert_has(&scratch.ask(&worker, "deploy twice").text(), &["deployed the app `twice`"]);
    assert_has(&scratch.ask(&worker, "deploy twice").text(), &["replaced the app `twice`"]);
    assert_has(&scratch.ask(&worker, "list").text(), &["echo", "function", "twice", "composition"]);
    let all = scratch.ask(&worker, "list --json").json();
    assert_eq!(all["apps"][0]["name"], "twice");
    assert_eq!(all["functions"][0]["content_type"], "text/plain; charset=utf-8");

    // The earlier version's function would go, so it cannot be called.
    scratch.write("twice/dandelion.toml", "");
    scratch.ask(&worker, "deploy twice").failure(2, &["twice/twice.flow:3:5"]);
    scratch.ask(&worker, "delete twice --function").failure(1, &["`twice`"]);
    assert_has(&scratch.ask(&worker, "delete twice").text(), &["the app `twice`"]);
    let nothing = serde_json::json!({"apps": [], "compositions": [], "functions": []});
    assert_eq!(scratch.ask(&worker, "list --json").json(), nothing);
}

#[test]
fn a_failure_brings_its_standard_error() {
    let scratch = Scratch::new();
    let worker = scratch.write("f.c", function("dandelion_fail(\"out of tea\")")).serve("f.c");
    scratch.ask(&worker, "invoke f").failure(1, &["`f`", "out of tea"]);
}

#[test]
fn what_is_not_a_worker_is_explained() {
    let scratch = Scratch::new();
    let list = |server: &str| scratch.run(&format!("list --server {server}"));
    // Bound but not listening, so the port is ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let absent = socket.local_addr().unwrap().to_string();
    list(&absent).failure(3, &["dandelion serve"]);
    scratch.write("f.flow", "output item y\ny = x");
    scratch.run(&format!("deploy f.flow --server {absent}")).failure(3, &["f.flow:2:5"]);

    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = rude.local_addr().unwrap().to_string();
    thread::spawn(move || rude.incoming().for_each(drop));
    list(&address).failure(3, &[&address]);
    list(&Upstream::answering(|_| "<html>".into())).failure(1, &["--server"]);
    let proxy = Upstream::answering_with("content-encoding: gzip\r\n", |_| "{}".into());
    list(&proxy).failure(3, &["is compressed"]);
    list(&format!("ftp://{address}")).failure(2, &["http://"]);
}

#[test]
fn files_and_pipes_larger_than_the_data_budget_pass_unchanged() {
    let (scratch, large) = (Scratch::new(), every_byte().repeat(40_000));
    scratch.write("same.flow", "input set x\noutput set y\ny = x").write("in/é \"%22", &large);
    let worker = scratch.write("in/small", "small").serve("same.flow --data-budget 2MiB");
    let both = [b"small", &large[..], &large].concat();
    for command in [format!("invoke same --server {}", worker.url), "run same.flow".into()] {
        let line = |more| scratch.command(&format!("{command} x=@in x=@- {more}"));
        let out = line("--join bytes").feed(&large).success().stdout;
        assert!(out == both, "{} bytes", out.len());
        line("--output y").feed(b"").failure(2, &["`y` has 3 items; add --join lines"]);
        line("-o out").feed(b"").success();
        assert!(std::fs::read(scratch.path("out/y/é \"%2522")).unwrap() == large);
    }
    drop(worker);
    let worker = scratch.serve("--data-budget 2MiB --spill-budget 4MiB");
    scratch.ask(&worker, "invoke same x=@in --join bytes").failure(1, &["--spill-budget"]);
}
