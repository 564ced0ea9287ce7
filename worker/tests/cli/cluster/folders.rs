//! A worker's data folder is only a cache: it may be copied, rolled back or damaged.

use std::process::Command;
use std::thread;

use rustix::process::Signal;

use super::{Site, members};
use crate::harness::{Upstream, Worker, request, wait_until};

fn copy(site: &Site, from: &str, to: &str) {
    let paths = [from, to].map(|name| site.scratch.path(name));
    assert!(Command::new("cp").arg("-aT").args(paths).status().unwrap().success());
}

fn id(worker: &Worker) -> String {
    let is_own = |it: &serde_json::Value| it["name"].as_str().unwrap().ends_with(&worker.url[7..]);
    members(worker).into_iter().find(is_own).unwrap()["id"].as_str().unwrap().into()
}

#[test]
fn a_copied_folder_joins_under_a_new_id() {
    let Some(site) = Site::start_small() else { return };
    let first = site.worker("a", "");
    let first_id = id(&first);
    site.scratch.ask(&first, "json set n 1").success();
    first.freeze();
    copy(&site, "a", "while-running");
    first.signal(Signal::CONT);
    site.scratch.ask(&first, "json set n 2").success();
    let second = format!("serve --listen 0 --data-dir a {}", site.nats.flags());
    site.scratch.run(&second).failure(1, &["another worker is using"]);
    drop(first);
    copy(&site, "a", "while-stopped");

    // One copy starts while the original is down, and the other while it runs.
    let workers = ["while-stopped", "a", "while-running"].map(|name| site.worker(name, ""));
    let [stopped, original, running] = workers.each_ref().map(id);
    assert!(
        original == first_id && stopped != original && running != original && running != stopped
    );
    let append = |client: usize| {
        let (url, line) = (&workers[client % 3].url, "POST /v1/books/book/records");
        let append = |record: String| {
            let (status, reply) = request(url, line, "", &record).unwrap();
            assert_eq!(status, 201, "{reply}");
            (reply["position"].as_u64().unwrap(), record)
        };
        (0..25).map(|count| append(format!("{client}.{count}"))).collect::<Vec<_>>()
    };
    let mut answered = thread::scope(|scope| {
        let clients = [0, 1, 2, 3, 4, 5].map(|client| scope.spawn(move || append(client)));
        clients.map(|it| it.join().unwrap()).concat()
    });
    answered.sort();
    let book: String = answered.iter().map(|(at, record)| format!("{at}\t\t{record}\n")).collect();
    for worker in &workers {
        assert_eq!(site.scratch.ask(worker, "books read book").text(), book);
        assert_eq!(site.scratch.ask(worker, "json get n").json(), 2);
    }
}

#[test]
fn a_copy_takes_over_the_runs_of_its_original_only_once_that_is_gone() {
    let (Some(site), upstream) = (Site::start_small(), Upstream::start()) else { return };
    let scratch = site
        .scratch
        .write("get.flow", "input item url\noutput item body\nbody = system_HTTPGet(url)");
    let flags = format!("get.flow --allow-host {}", upstream.address);
    let original = site.worker("a", &flags);
    let run = scratch
        .ask(&original, &format!("invoke get --async url=http://{}/", upstream.address))
        .text();
    let _first = upstream.next();
    original.freeze();
    copy(&site, "a", "b");
    original.signal(Signal::CONT);
    let copy = site.worker("b", &flags);
    wait_until("both are heard", || members(&copy).len() == 2);
    drop(original);
    upstream.next().answer("done");
    assert_eq!(scratch.ask(&copy, &format!("runs wait {run}")).text(), "done");
    copy.wait_for_log("took over 1 runs");
}
