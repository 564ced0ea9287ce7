//! A data folder and a recording as the first release wrote them. `README.md` says how they were made.
#![cfg(all(feature = "wasm", target_os = "linux", target_arch = "x86_64"))]

use dandelion_data::ObjectId;
use serde_json::{Value, json};

use crate::harness::{Run, Scratch, Worker, assert_has, request, wait_until};

/// Without the retention, the runs that had ended would expire at once.
pub const FLAGS: &str = "--token operator --tenants tenants.toml --run-retention 36500d";

const FINISHED: &str = "01941ce0b2a9d503de056257c2784dd0";
const UNFINISHED: &str = "01941ce0b2f4ba60202b20ca2ab85fef";

/// The wall clock at 2000-01-01, twice, and the monotonic clock at one second.
const CLOCKS: &str = "0d234ccf52430000 0d234ccf52430000 000000003b9aca00";

/// A customer, and the random bytes that `stamp` drew before and after the sleep.
type Order = [&'static str; 3];
const ADA: Order =
    ["Ada", "98a1be00a580a208 bc95a4efbe122af5", "784f208115338364 b2bae67af6cb027d"];
const ALAN: Order =
    ["Alan", "c62a8d9683243eb8 1bb53cb2d421aaa6", "5e457e25c14a938b e1b610c9f81a471c"];

/// A scratch folder in which `data` is the folder with this `name` in the archive.
pub fn unpack(name: &str) -> Scratch {
    let scratch = Scratch::new();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/released/data.tar.gz");
    scratch.other("tar").args(["-xzf", archive, name, "recording", "tenants.toml"]).run().success();
    std::fs::rename(scratch.path(name), scratch.path("data")).unwrap();
    scratch
}

fn outputs([customer, first, second]: Order) -> Value {
    let before = format!("{customer} {CLOCKS} {first}");
    let later = format!("{before} {CLOCKS} {second}");
    let [before, later] = [before, later].map(|text| json!([{"name": "", "key": 0, "text": text}]));
    json!({"before": before, "beforeWasm": before, "later": later, "laterWasm": later})
}

/// Checks all that the archive's folders hold, and changes none of it.
pub fn assert_whole(scratch: &Scratch, worker: &Worker) {
    let ask = |line: &str| scratch.ask(worker, &format!("{line} --token operator"));
    let get = |path: &str| {
        let token = "authorization: Bearer operator\r\n";
        request(&worker.url, &format!("GET /v1/{path}"), token, "").unwrap().1
    };
    assert_eq!(ask(&format!("runs wait {UNFINISHED}")).json(), outputs(ALAN));
    assert_eq!(ask(&format!("runs wait {FINISHED}")).json(), outputs(ADA));
    assert_eq!(
        ask("invoke order --async --key order-1 customer=Ada nap=1ms").text().trim(),
        FINISHED
    );
    let stamp = |[customer, random, _]: Order| format!("{customer} {CLOCKS} {random}");
    let (ada, alan) = (stamp(ADA), stamp(ALAN));
    assert_eq!(
        ask("books read stamps").text(),
        format!("1\tnative\t{ada}\n2\twasm\t{ada}\n3\tnative\t{alan}\n4\twasm\t{alan}\n")
    );
    assert_eq!(ask("books read notes").text(), "2\tada\ttwo pears\n3\talan,fruit\tone plum\n");
    assert_eq!(ask("books read notes --tag fruit").text(), "3\talan,fruit\tone plum\n");
    assert_eq!((get("json/stock"), get("json/orders")), (json!({"pears": 10}), json!(2)));
    for queue in ["jobs", "jobs.dead"] {
        assert_eq!(get(&format!("queues/{queue}"))["length"], 1);
    }

    assert_eq!(ask("invoke shout stdin=cached").text(), "CACHED");
    for name in ["price", "priceWasm"] {
        assert_eq!(ask(&format!("invoke {name} stdin=")).text(), "price=1000");
    }
    let price = get("functions/price");
    assert_eq!((&price["app"], &price["env"]), (&json!("shop"), &json!({"CURRENCY": "EUR"})));
    assert_eq!(get("compositions/send")["settings"], json!({"queue": "mail", "retries": "2"}));
    assert_eq!(get("compositions/newYear")["settings"], json!({"schedule": "0 0 1 1 *"}));

    let as_acme = |line: &str| scratch.ask(worker, &format!("{line} --token acme"));
    assert_eq!(as_acme("invoke loud stdin=acme").text(), "ACME");
    assert_eq!(as_acme("json get stock").json(), "acme");
    for (token, objects) in
        [("operator", &[("loose", false), ("pinned", true)][..]), ("acme", &[("acme", true)])]
    {
        let ask = |line: &str| scratch.ask(worker, &format!("objects {line} --token {token}"));
        let listed = ask("list --json").json();
        assert_eq!(listed.as_array().unwrap().len(), objects.len());
        for (listed, &(text, is_pinned)) in listed.as_array().unwrap().iter().zip(objects) {
            let id = ObjectId::of(text.as_bytes()).to_string();
            assert_eq!((&listed["id"], &listed["pinned"]), (&json!(id), &json!(is_pinned)));
            assert_eq!(ask(&format!("get {id}")).text(), text);
        }
    }
}

#[test]
fn a_data_folder_opens_whole_and_its_run_goes_on_with_the_old_clock_and_stream() {
    for name in ["killed", "stopped"] {
        let scratch = unpack(name);
        assert_whole(&scratch, &scratch.serve(FLAGS));

        // Once more, now that this release has written to it.
        let worker = scratch.serve(FLAGS);
        let ask = |line: &str| scratch.ask(&worker, &format!("{line} --token operator"));
        assert_whole(&scratch, &worker);
        assert_eq!(ask(&format!("replay {UNFINISHED}")).json(), outputs(ALAN));
        assert_has(&ask("queues pop jobs").text(), &["\twaiting"]);
        assert_has(&ask("queues pop jobs.dead").text(), &["\thopeless"]);
        assert_eq!(ask("books append notes more").text(), "4\n");
        ask("queues push mail again").success();
        wait_until("the trigger fires", || {
            ask("books read sent").text() == "1\t\tHELLO\n2\t\tAGAIN\n"
        });
    }
}

#[test]
fn a_recording_replays_with_the_old_clock_and_stream() {
    let replay = unpack("killed").run("replay recording");
    assert_has(&replay.stderr, &["the replay ended as the run did"]);
    assert_eq!(replay.json(), outputs(ADA));
}
