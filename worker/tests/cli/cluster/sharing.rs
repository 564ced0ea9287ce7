//! Names, objects and state are replicated to every worker, and calls are offloaded to them.

use std::collections::HashSet;

use rustix::process::Signal;

use super::{TestCluster, heartbeat_field, members, numbers};
use crate::harness::{ECHO, Run, Upstream, assert_has, finish, function, request, wait_until};

#[test]
fn names_objects_results_and_state_are_the_same_on_every_worker() {
    let Some(cluster) = TestCluster::start() else { return };
    let ([a, b, mut c], scratch) = (cluster.three("--object-cache 4MiB"), &cluster.scratch);
    scratch
        .write("app/dandelion.toml", "[functions.echo]\nmemoize = true")
        .write("app/echo.c", ECHO);
    scratch.ask(&a, "deploy app").success();
    let is_hit = |worker| {
        scratch.ask(worker, "invoke echo stdin=hi --timing").success().stderr.contains("cache")
    };
    assert!(!is_hit(&b) && is_hit(&c));
    scratch
        .write("app/echo.c", function(r#"dandelion_output_text(0, "new")"#))
        .ask(&c, "deploy app")
        .success();
    assert_eq!(scratch.ask(&a, "invoke echo stdin=hi").text(), "new");
    scratch.ask(&b, "delete app").success();
    scratch.ask(&a, "invoke echo stdin=hi").failure(1, &["no function"]);

    for count in 1..=30 {
        let [writer, reader] = [count, count + 1].map(|it| &[&a, &b, &c][it % 3].url);
        request(writer, "PUT /v1/json/n", "", &count.to_string()).unwrap();
        assert_eq!(request(reader, "GET /v1/json/n", "", "").unwrap().1, count);
    }
    let text = |size| std::iter::repeat_with(fastrand::alphanumeric).take(size).collect::<String>();
    let record = text(1_000_000);
    scratch.write("record", &record).ask(&a, "books append book @record").success();
    assert!(scratch.ask(&b, "books read book --json").json()["text"] == record);

    // Each is larger than a message, and together they are larger than a worker's cache.
    let objects = [(); 3].map(|()| text(3_000_000));
    let ids =
        objects.each_ref().map(|it| scratch.write("file", it).ask(&a, "objects put file").text());
    for (id, object) in ids.iter().zip(&objects) {
        assert!(
            [&b, &a]
                .iter()
                .all(|it| scratch.ask(it, &format!("objects get {id}")).text() == *object)
        );
    }
    let cache = format!("a/cluster/{}/objects", scratch.list("a/cluster")[0]);
    assert_eq!(scratch.list(&cache), [ids[2].trim()]);
    scratch.write(&format!("{cache}/{}", ids[2].trim()), "damaged");
    assert!(scratch.ask(&a, &format!("objects get {}", ids[2])).text() == objects[2]);
    scratch.ask(&b, &format!("objects pin {}", ids[0])).success();
    scratch.ask(&c, "objects gc --older-than 0s").success();
    wait_until("the copies are gone", || scratch.list(&cache).is_empty());
    wait_until("so are the blobs", || {
        cluster.nats.stream("dandelion_blobs")["state"]["bytes"].as_u64() < Some(5_000_000)
    });
    assert!(scratch.ask(&c, &format!("objects get {}", ids[0])).text() == objects[0]);

    assert_has(&scratch.ask(&a, "cluster").text(), &["WORKER", "serving", "mmu", &c.url[7..]]);
    c.signal(Signal::TERM);
    assert_eq!(c.exit_code(), Some(0));
    wait_until("it has left", || members(&a).len() == 2);
    scratch.ask(&scratch.serve(""), "cluster").failure(1, &["--nats"]);
}

#[test]
fn an_object_that_another_worker_uses_is_kept() {
    let (Some(cluster), upstream) = (TestCluster::start_small(), Upstream::start()) else { return };
    let flow = "input item url, data\noutput item stdout\nreply = system_HTTPGet(url)\nstdout = data after reply";
    let scratch = cluster.scratch.write("late.flow", flow).write("object", "kept");
    let flags = format!("late.flow --allow-host {}", upstream.address);
    let (user, other) = (cluster.worker("a", &flags), cluster.worker("b", ""));
    let object = scratch.ask(&other, "objects put object").text();
    let inputs = format!("url=http://{}/ data=@object:{}", upstream.address, object.trim());
    let run =
        scratch.command(&format!("invoke late {inputs} --server {}", user.url)).spawn().unwrap();
    let request = upstream.next();
    scratch.ask(&other, "objects gc --older-than 0s").success();
    scratch.ask(&other, &format!("objects delete {object}")).failure(1, &["in use"]);
    request.answer("");
    assert_eq!(finish(run).text(), "kept");
    scratch.ask(&other, &format!("objects delete {object}")).success();
    scratch.ask(&user, &format!("objects get {object}")).failure(1, &["no object"]);
}

#[test]
fn a_fan_out_is_offloaded_and_its_large_items_stay_where_they_are_made() {
    let Some(cluster) = TestCluster::start() else { return };
    cluster.write_fan();
    let ([a, b, c], scratch) = (cluster.three("fan"), &cluster.scratch);
    scratch.ask(&a, "invoke grow stdin=1").success();
    let alone = scratch.run(&format!("run fan {}", numbers(30))).text();
    assert_eq!(scratch.ask(&a, &format!("invoke fan {}", numbers(30))).text(), alone);
    wait_until("both have helped", || {
        [&b, &c].iter().all(|it| heartbeat_field(it, "calls_served") >= 4)
    });
    let moved: u64 = [&a, &b, &c].iter().map(|it| heartbeat_field(it, "bytes_in")).sum();
    assert!(moved < 12 << 20, "{moved} bytes of 60MiB have moved");
    assert_eq!(heartbeat_field(&a, "calls_served"), 0);

    scratch.write("bad.c", function("for (volatile int i = 0; i < 9000000; i++) {} return 3"));
    scratch.write(
        "safe.flow",
        "input set ns\noutput set stdout\nstdout = for each n in ns : bad(n) or else \"x\"",
    );
    ["deploy bad.c", "deploy safe.flow"]
        .iter()
        .for_each(|line| drop(scratch.ask(&b, line).success()));
    assert_eq!(scratch.ask(&a, &format!("invoke safe {}", numbers(12))).text(), "x\n".repeat(12));
}

#[cfg(feature = "wasm")]
#[test]
fn a_call_goes_to_a_worker_that_can_run_it() {
    let Some(cluster) = TestCluster::start().filter(|_| crate::wasm::has_compiler()) else {
        return;
    };
    let (native, scratch) = (cluster.worker("a", "--backend mmu"), &cluster.scratch);
    scratch.write("native.c", ECHO).run("cc --target wasm native.c -o portable.wasm").success();
    scratch.write("both.flow", "input item x\noutput item y\ny = native(portable(native(x)))");
    for file in ["native.c", "portable.wasm", "both.flow"] {
        scratch.ask(&native, &format!("deploy {file}")).success();
    }
    scratch.ask(&native, "invoke both x=hi").failure(2, &["no other worker has a backend"]);
    let wasm = cluster.worker("b", "--backend wasm");
    let large = "x".repeat(3 << 20);
    scratch.write("large", &large);
    for worker in [&native, &wasm] {
        assert_eq!(scratch.ask(worker, "invoke both x=hi").text(), "hi");
        assert!(scratch.ask(worker, "invoke both x=@large").text() == large);
    }
}

#[test]
fn a_schedule_fires_once_for_the_whole_cluster() {
    let Some(cluster) = TestCluster::start() else { return };
    cluster.scratch.write("app/dandelion.toml", "[compositions.tick]\nschedule = \"* * * * * *\"");
    cluster
        .scratch
        .write("app/tick.flow", "input item time\nsystem_LogAppend(\"ticks\", time, \"\")");
    let ([a, b, _c], mut ticks) = (cluster.three("app"), String::new());
    let mut wait_for = |count| {
        wait_until("it has fired", || {
            ticks = cluster.scratch.ask(&b, "books read ticks").text();
            ticks.lines().count() >= count
        });
    };
    wait_for(3);
    drop(a);
    wait_for(6);
    let times: HashSet<_> = ticks.lines().map(|line| line.rsplit('\t').next()).collect();
    assert_eq!(times.len(), ticks.lines().count());
}

#[test]
fn a_single_worker_s_data_and_tenants_are_imported() {
    let Some(cluster) = TestCluster::start() else { return };
    let scratch = cluster.scratch.write("echo.c", ECHO).write("object", "stored");
    scratch.write(
        "tenants.toml",
        "[tenants.acme]\ntokens = [{ role = \"deploy\", value = \"acme\" }]",
    );
    scratch
        .write("late.flow", "output item y\nt = system_Sleep(\"3s\")\ny = echo(\"woke\") after t");
    let flags = "--token first --tenants tenants.toml";
    let single = scratch.serve(flags);
    let ask = |worker, line: &str| {
        scratch.command(line).arg("--server").arg(worker).env("DANDELION_TOKEN", "first").run()
    };
    let lines = [
        "deploy echo.c",
        "deploy late.flow",
        "json set n 1",
        "json set n 2 --token acme",
        "objects put object",
        "invoke late --async",
    ];
    let [.., object, run] = lines.map(|line| ask(single.url.clone(), line).text());
    let import = format!("cluster import data {}", cluster.nats.flags());
    scratch.run(&import).failure(1, &["another worker is using"]);
    drop(single);
    assert_has(&scratch.run(&import).text(), &["default tenant: 2 names, 1 objects", "`acme`"]);
    scratch.run(&import).failure(1, &["import into one that is new"]);
    scratch
        .run("serve --listen 0 --data-dir data")
        .failure(1, &["imported into a cluster", "--nats"]);

    let (_a, b) = (cluster.worker("a", flags), cluster.worker("b", "--token first"));
    let ask = |line: &str| ask(b.url.clone(), line);
    assert_eq!(ask("invoke echo stdin=hi").text(), "hi");
    assert_eq!([ask("json get n").json(), ask("json get n --token acme").json()], [1, 2]);
    assert_eq!(
        [ask(&format!("objects get {object}")).text(), ask(&format!("runs wait {run}")).text()],
        ["stored", "woke"]
    );
    ask("invoke echo stdin=hi --token acme").failure(1, &["no function"]);
    ask("cluster --token acme").failure(1, &["--token"]);
}

#[test]
fn the_tenants_file_may_have_256_kib_with_its_path() {
    let Some(cluster) = TestCluster::start() else { return };
    let path = cluster.scratch.path("tenants.toml");
    let tenant = "[tenants.acme]\ntokens = [{ role = \"deploy\", value = \"acme\" }]\n";
    let most = tenant.to_owned() + &" ".repeat((256 << 10) - path.as_os_str().len() - tenant.len());
    let flags = "--token first --tenants tenants.toml";
    cluster.scratch.write("tenants.toml", &most);
    drop(cluster.worker("a", flags));
    cluster.scratch.write("tenants.toml", most + " ");
    let line = format!("serve --listen 0 {} {flags}", cluster.nats.flags());
    cluster.scratch.run(&line).failure(1, &["256KiB", "shorten"]);
}
