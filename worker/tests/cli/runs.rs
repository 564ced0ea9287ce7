//! `invoke --async`, `runs`, `replay`, and triggers in a manifest.

use std::fs;

use super::scratch;
use crate::harness::{ECHO, assert_has, finish, request, wait_until};

#[test]
fn a_run_is_listed_cancelled_and_replayed() {
    let scratch = scratch();
    let flow = "input item nap\noutput set y\nwoke = system_Sleep(nap)\n\
                y = echo(system_Random(8)) after woke\nsystem_HTTPGet(\"nonsense\") or else echo(nap)";
    scratch
        .write("app/dandelion.toml", "[functions.echo]")
        .write("app/echo.c", ECHO)
        .write("app/nap.flow", flow);
    let worker = scratch.serve("app");
    let ask = |line: &str| scratch.ask(&worker, line);
    let (short, long) = (
        ask("invoke nap --async --key k nap=1ms").text(),
        ask("invoke nap --async nap=30d").text(),
    );
    assert_eq!(ask("invoke nap --async --key k nap=1ms").text(), short);
    ask("invoke nap --async --key k nap=2ms").failure(1, &["use a new key"]);
    ask("invoke nap nap=30d").failure(2, &["--async"]);
    let random = ask(&format!("runs wait {short}")).success().stdout;
    assert_eq!(ask("runs --unfinished --json").json()[0]["id"], long.trim());
    assert_has(&ask(&format!("runs cancel {long}")).text(), &["cancelled"]);
    ask(&format!("runs cancel {short}")).failure(1, &["had succeeded"]);
    ask(&format!("runs wait {long}")).failure(1, &["was cancelled"]);
    assert_has(&ask("runs").text(), &["succeeded", "cancelled", short.trim()]);

    let replay = ask(&format!("replay {short} --join bytes")).success();
    assert_eq!(replay.stdout, random);
    assert_has(
        &replay.stderr,
        &[
            "system_Random, in `nap` on line 4 (recorded)",
            "in  count = `8`",
            "or else",
            "is not a URL",
        ],
    );
    ask(&format!("replay {long}")).failure(1, &["had got no further"]);
    ask(&format!("runs export {short} -o saved")).success();
    let saved = fs::read(scratch.path("saved")).unwrap();
    scratch
        .write("saved", &saved[..saved.len() - 1])
        .run("replay saved")
        .failure(2, &["cut short"]);
}

#[test]
fn a_schedule_fires_once_for_each_time_and_its_mistakes_are_shown() {
    let scratch = scratch();
    let manifest = |setting: &str| {
        scratch.write("dandelion.toml", format!("[compositions.tick]\n{setting}\n"))
    };
    scratch.write("tick.flow", "input item time\nsystem_LogAppend(\"ticks\", time, \"\")");
    manifest("schedule = \"61 * * * *\"")
        .run("check")
        .failure(2, &["not a schedule", "dandelion.toml:2"]);
    manifest("retries = 101").run("check").failure(2, &["from 0 to 100"]);
    manifest("cron = \"@daily\"").run("check").failure(2, &["unknown key `cron`", "`schedule`"]);
    manifest("schedule = \"* * * * * *\"");
    let mut ticks = String::new();
    for (flags, count) in [(".", 2), ("", 4)] {
        let worker = scratch.serve(flags);
        wait_until("it has fired", || {
            ticks = scratch.ask(&worker, "books read ticks").text();
            ticks.lines().count() >= count
        });
        assert_has(&scratch.ask(&worker, "runs").text(), &["schedule"]);
    }
    let times: Vec<_> = ticks.lines().map(|line| line.rsplit('\t').next().unwrap()).collect();
    assert!(
        times.iter().collect::<std::collections::HashSet<_>>().len() == times.len()
            && times[0].ends_with('Z')
    );
}

#[test]
fn a_signal_outlasts_a_kill_a_collection_and_a_backup() {
    let scratch = scratch();
    let flow = r#"output set bytes
        go = system_Await("go", "30d")
        id = system_Await("a/b c", "") after go
        bytes = system_Load(id)"#;
    scratch.write("wait.flow", flow);
    let worker = scratch.write("contract", "signed").serve("");
    let ask = |line: &str| scratch.ask(&worker, line);
    ask("deploy wait.flow").success();
    ask("invoke wait").failure(2, &["only a durable run", "--async"]);
    let run = ask("invoke wait --async").text().trim().to_owned();
    wait_until("it waits", || ask(&format!("runs show {run}")).json()["awaiting"][0] == "go");
    scratch.write("id", dandelion_data::ObjectId::of(b"signed").to_string());
    assert_eq!(request(&worker.url, "POST /v1/objects", "", "signed").unwrap().0, 201);
    let mut send = scratch.command(&format!("runs --server {} signal {run}", worker.url));
    finish(send.args(["a/b c", "@id"]).spawn().unwrap()).success();
    ask("objects gc --older-than 0s").success();
    ask("backup saved").success();
    drop(worker);

    for is_restored in [false, true] {
        if is_restored {
            fs::remove_dir_all(scratch.path("data")).unwrap();
            scratch.run("restore saved --data-dir data").success();
        }
        let worker = scratch.serve("");
        let ask = |line: &str| scratch.ask(&worker, line);
        ask(&format!("runs signal {run} go yes --key k")).success();
        assert_eq!(ask(&format!("runs wait {run}")).text(), "signed");
        ask(&format!("runs signal {run} go yes --key k")).success();
        ask(&format!("runs signal {run} go yes")).failure(1, &["has succeeded"]);
    }
}
