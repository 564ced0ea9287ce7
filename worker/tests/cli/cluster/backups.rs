//! A cluster's backup, and damage to a worker's copies.

use std::fs;

use super::TestCluster;
use crate::harness::{ECHO, Upstream, Worker, assert_has, wait_until};

#[test]
fn a_cluster_is_backed_up_by_any_worker_and_restored_as_a_single_one() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let flow = "input item url\noutput set y\nn = system_JSONIncrement(\"n\", \"\", 1)\n\
        page = system_HTTPGet(url) after n\ny = echo(page)";
    let upstream = Upstream::start();
    let allow = format!("--allow-host {}", upstream.address);
    let (scratch, [first, second]) =
        (&cluster.scratch, ["a", "b"].map(|name| cluster.worker(name, &allow)));
    scratch
        .write("app/dandelion.toml", "[functions.echo]")
        .write("app/echo.c", ECHO)
        .write("app/get.flow", flow);
    let ask = |line: &str| scratch.ask(&first, line).text();
    ask("deploy app");
    let id = ask("objects put app/get.flow --pin");
    let run = ask(&format!("invoke get --async url=http://{}", upstream.address));
    let _in_flight = upstream.next();

    // The second worker's copy of the code is damaged, and it has no copy of the object.
    let cluster_id = scratch
        .list("b/cluster")
        .into_iter()
        .find(|it| scratch.path(&format!("b/cluster/{it}/code")).is_dir());
    let code = format!("b/cluster/{}/code", cluster_id.unwrap());
    wait_until("it has the code", || !scratch.list(&code).is_empty());
    fs::write(scratch.path(&format!("{code}/{}", scratch.list(&code)[0])), "damaged").unwrap();
    assert_eq!(scratch.ask(&second, "invoke echo stdin=mended").text(), "mended");
    assert_has(&scratch.ask(&second, "backup file").text(), &["2 names, 1 file"]);
    assert_has(&scratch.ask(&second, "verify").text(), &["2 names, 1 file", "0 damaged"]);
    scratch.run("verify --data-dir b").failure(2, &["only a cache"]);
    drop((first, second));

    scratch.run("restore file --data-dir single").success();
    let worker =
        Worker::start(&mut scratch.command(&format!("serve --listen 0 --data-dir single {allow}")));
    upstream.next().answer("page");
    let ask = |line: &str| scratch.ask(&worker, line).text();
    assert_eq!(
        (ask(&format!("runs wait {run} --join bytes")), ask("json get n")),
        ("page".into(), "1\n".into())
    );
    assert_eq!(ask(&format!("objects get {id}")), flow);
    scratch.ask(&worker, &format!("objects delete {id}")).failure(1, &["is pinned"]);
    assert_has(&ask("verify"), &["0 damaged"]);
}
