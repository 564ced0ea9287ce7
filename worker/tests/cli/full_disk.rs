//! A disk that is full at each write outside the shared state.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use dandelion_test_support::{Requirement, has};

use crate::harness::{ECHO, Scratch, Worker, assert_has, function, request, wait_until};

/// A tmpfs that outlasts the workers on it.
struct Disk {
    /// The process in whose namespace it is mounted.
    holder: Child,
    path: String,
}

impl Disk {
    fn mount(scratch: &Scratch, size: &str) -> Option<Self> {
        fs::create_dir(scratch.path("disk")).unwrap();
        let script = format!("mount -t tmpfs -o size={size} none disk && echo mounted && exec cat");
        let holder = scratch
            .other("unshare")
            .args(["-Urm", "sh", "-c", &script])
            .stdin(Stdio::piped())
            .spawn();
        let disk = holder
            .ok()
            .map(|holder| Self { path: format!("/proc/{}/cwd/disk", holder.id()), holder });
        let disk = disk.and_then(|mut disk| {
            BufReader::new(disk.holder.stdout.take()?).lines().next().map(|_| disk)
        });
        has(Requirement::Tmpfs, disk.is_some());
        disk
    }

    /// Fills the disk until only `free` KiB are left.
    fn leave(&self, free: u64) {
        let mut filler = File::options()
            .append(true)
            .create(true)
            .open(format!("{}/filler", self.path))
            .unwrap();
        while filler.write_all(&[1; 1 << 20]).is_ok() {}
        filler.set_len(filler.metadata().unwrap().len() - (free << 10)).unwrap();
    }

    fn clear(&self) {
        fs::remove_file(format!("{}/filler", self.path)).unwrap();
    }

    fn serve_line(&self) -> String {
        format!("serve --listen 0 --engines 1 --data-dir {}/data", self.path)
    }

    fn serve(&self, scratch: &Scratch) -> Worker {
        Worker::start(&mut scratch.command(&self.serve_line()))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = (self.holder.kill(), self.holder.wait());
    }
}

#[test]
fn a_first_start_and_a_new_tenant_recover_from_a_full_disk() {
    let scratch = Scratch::new();
    let Some(disk) = Disk::mount(&scratch, "4m") else { return };
    scratch.write("tenants.toml", "[tenants.acme]\ntokens = [{ role = 'deploy', value = 'acme' }]");
    for flags in ["", "--tenants tenants.toml"] {
        for free in [0, 8] {
            disk.leave(free);
            scratch.run(&format!("{} {flags}", disk.serve_line())).failure(1, &["disk is full"]);
        }
        disk.clear();
        let worker = Worker::start(&mut scratch.command(&format!("{} {flags}", disk.serve_line())));
        assert_has(&scratch.ask(&worker, "verify --token acme").text(), &["0 damaged"]);
    }
}

#[test]
fn the_first_object_recovers_from_a_disk_that_is_full_at_any_of_its_writes() {
    let scratch = Scratch::new();
    let Some(disk) = Disk::mount(&scratch, "4m") else { return };
    let mut worker = disk.serve(&scratch);
    for free in (0..).step_by(4) {
        disk.leave(free);
        let (status, reply) =
            request(&worker.url, "POST /v1/objects?pin=true", "", "first").unwrap();
        if status == 201 {
            assert!(free > 0);
            break;
        }
        assert!(
            status == 503 && reply.to_string().contains("disk is full") && free < 1024,
            "{reply}"
        );
        if [0, 16, 64].contains(&free) {
            disk.leave(0);
            drop(worker);
            worker = disk.serve(&scratch);
        }
    }
    drop(worker);
    let worker = disk.serve(&scratch);
    assert_has(&scratch.ask(&worker, "verify").text(), &["1 object", "0 damaged"]);
}

#[test]
fn a_worker_starts_on_a_full_disk_and_can_delete_its_way_out() {
    let scratch = Scratch::new();
    let Some(disk) = Disk::mount(&scratch, "6m") else { return };
    let large = function("static const char pad[900000] = {1}; dandelion_output_bytes(0, pad, 1)");
    scratch
        .write("echo.c", ECHO)
        .write("large.c", large)
        .write("empty", "")
        .write("big", vec![2; 2 << 20]);
    scratch.run("cc large.c -o large").success();
    let mut worker = disk.serve(&scratch);
    scratch.ask(&worker, "deploy echo.c --memoize").success();
    scratch.ask(&worker, "deploy large --name old").success();
    let [empty, big] =
        ["empty", "big"].map(|it| scratch.ask(&worker, &format!("objects put --pin {it}")).text());
    // A clean stop gives back the unused ends of the databases.
    worker.signal(rustix::process::Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    disk.leave(0);

    let worker = disk.serve(&scratch);
    let ask = |line: &str| scratch.ask(&worker, line);
    assert_eq!(ask("invoke echo stdin=uncached").text(), "uncached");
    scratch.write(
        "large.c",
        function("static const char pad[800000] = {2}; dandelion_output_bytes(0, pad, 1)"),
    );
    ask("deploy large.c --name new").failure(1, &["disk is full"]);
    // Neither of these frees a byte before the database has changed.
    ask(&format!("objects unpin {empty}")).success();
    ask(&format!("objects delete {empty}")).success();
    ask("delete old").success();
    ask("deploy large.c --name new").success();
    disk.leave(0);
    ask(&format!("objects unpin {big}")).success();
    ask(&format!("objects delete {big}")).success();
    ask("deploy large --name old").success();

    drop(worker);
    let worker = disk.serve(&scratch);
    assert_eq!(
        ["old", "new"].map(|it| scratch.ask(&worker, &format!("invoke {it} stdin=")).text()),
        ["\x01", "\x02"]
    );
    assert_has(&scratch.ask(&worker, "verify").text(), &["3 names", "0 objects", "0 damaged"]);
}

#[test]
fn a_durable_run_waits_for_room_for_an_object_and_cached_results_make_way() {
    let scratch = Scratch::new();
    let Some(disk) = Disk::mount(&scratch, "230m") else { return };
    let grow = "dandelion_item item = {.size = 70 << 20}; item.data = dandelion_alloc(item.size);
        dandelion_output(0, item)";
    scratch
        .write(
            "app/dandelion.toml",
            "[functions.echo]\nmemoize = true\n[functions.grow]\n[compositions.keep]\nretries = 0",
        )
        .write("app/echo.c", ECHO)
        .write("app/grow.c", function(grow))
        .write("app/keep.flow", "input item x\noutput item id\nid = system_Store(grow(x))");
    let worker = disk.serve(&scratch);
    let ask = |line: &str| scratch.ask(&worker, line);
    let results = || fs::read_dir(format!("{}/data/results", disk.path)).map_or(0, Iterator::count);
    ask("deploy app").success();
    ask("invoke echo stdin=first").success();
    wait_until("the result is cached", || results() == 1);
    ask("json set made 1").success();

    // Enough for the state, and not for the object.
    disk.leave(68 << 10);
    assert_eq!(ask("invoke echo stdin=second").text(), "second");
    wait_until("the results have made way", || results() == 0);
    let run = ask("invoke keep --async x=").text();
    let attempts = || {
        let metrics = crate::failures::metrics(&worker);
        let line = metrics.lines().find(|it| it.starts_with("dandelion_attempts_total")).unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    wait_until("it is tried again, with no retries", || attempts() > 1.0);
    disk.clear();
    assert_has(&ask(&format!("runs wait {run} --json")).text(), &["id"]);
}
