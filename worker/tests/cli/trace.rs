//! `dandelion run --trace`.

use std::fs;

use serde_json::Value;

use crate::harness::{Scratch, Upstream, finish, function};

fn slices(scratch: &Scratch) -> Vec<Value> {
    let json: Value = serde_json::from_slice(&fs::read(scratch.path("t.json")).unwrap()).unwrap();
    json["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X").cloned().collect()
}

#[test]
fn calls_that_overlap_have_tracks_of_their_own_and_a_failure_is_traced() {
    let (scratch, upstream) = (Scratch::new(), Upstream::start());
    let flow = "input set urls\noutput set out\n\
                bodies = for each url in urls : system_HTTPGet(url)\nout = refuse(bodies)";
    scratch.write("dandelion.toml", "[functions.refuse]").write("main.flow", flow);
    scratch.write("refuse.c", function("dandelion_fail(\"no \\\"good\\\"\")"));
    let (address, urls) = (&upstream.address, format!("urls=http://{}/ ", upstream.address));
    let line = format!("run . {} --allow-host {address} --trace t.json", urls.repeat(3));
    let child = scratch.command(&line).spawn().unwrap();
    [(); 3].map(|()| upstream.next()).iter().for_each(|request| request.answer("hello"));
    finish(child).failure(1, &["no \"good\""]);

    let all = slices(&scratch);
    let named = |name: &str| all.iter().filter(|it| it["name"] == name).collect::<Vec<_>>();
    let (run, fetches, refusal) = (named("main")[0], named("system_HTTPGet"), named("refuse")[0]);
    let mut tracks: Vec<_> = all.iter().map(|it| it["tid"].as_u64().unwrap()).collect();
    tracks.sort_unstable();
    assert_eq!((fetches.len(), tracks), (3, vec![1, 2, 3, 4, 5]));
    let end = |it: &Value| it["ts"].as_f64().unwrap() + it["dur"].as_f64().unwrap();
    assert!(fetches.iter().all(|fetch| end(fetch) <= end(refusal) && fetch["args"]["line"] == 3));
    assert!(end(refusal) <= end(run));
    assert_eq!(run["args"]["code"], "function_exit");
    assert!(refusal["args"]["stderr"].as_str().unwrap().contains("no \"good\""));
}

#[test]
fn calls_in_a_row_share_a_track_and_a_bad_path_stops_the_run() {
    let scratch = Scratch::new();
    scratch.write("a.flow", "output item b\na = system_Sleep(\"1ms\")\nb = system_Time() after a");
    scratch.run("run a.flow --trace t.json").success();
    let all = slices(&scratch);
    assert_eq!((all.len(), &all[1]["tid"]), (3, &all[2]["tid"]));
    scratch.run("run a.flow --trace no/t.json").failure(2, &["cannot write no/t.json"]);
}
