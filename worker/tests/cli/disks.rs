//! A worker whose data folder is damaged, loses power, or has a sync fail.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use dandelion_simulated_disk::{Disk, Image};
use dandelion_test_support::rounds;

use crate::harness::{Scratch, Worker, assert_has, function, request};

const FLAGS: &str = "--backend mmu --engines 1";

#[test]
fn a_damaged_state_is_refused_until_it_is_salvaged() {
    let scratch = Scratch::new();
    let worker = scratch.serve(FLAGS);
    for position in 1..=200 {
        request(&worker.url, "POST /v1/books/b/records", "", &format!("record {position}."))
            .unwrap();
    }
    scratch.run("salvage --data-dir data").failure(1, &["another worker is using"]);
    drop(worker);
    assert_has(&scratch.run("salvage --data-dir data").text(), &["is intact"]);
    let journal = scratch.path("data/state/journal-1");
    let mut bytes = fs::read(&journal).unwrap();
    // Only the worker's own record of what it synced tells this from a torn write.
    let last = bytes.windows(11).position(|it| it == b"record 200.").unwrap();
    bytes[last] ^= 1;
    fs::write(&journal, &bytes).unwrap();
    scratch
        .run("serve --listen 0 --data-dir data")
        .failure(1, &["journal-1 is damaged", "dandelion salvage"]);

    let report = scratch.run("salvage --data-dir data").text();
    assert_has(&report, &["data/state.damaged-1", "lost: the changes of 1 commit, made after"]);
    assert!(fs::read(scratch.path("data/state.damaged-1/journal-1")).unwrap() == bytes);
    let worker = scratch.serve(FLAGS);
    scratch.ask(&worker, "books append b new").success();
    let records = scratch.ask(&worker, "books read b --after 198").text();
    assert_eq!(records, "199\t\trecord 199.\n1000000000001\t\tnew\n");
    scratch.run("salvage --data-dir nowhere").failure(2, &["not a data folder"]);
}

/// Changes to each part of a data folder, in order.
#[derive(Clone, Copy, Debug)]
enum Change {
    Deploy(&'static str),
    Upload(&'static str),
    Append(u64),
}

const CHANGES: [Change; 6] = [
    Change::Deploy("first"),
    Change::Upload("one"),
    Change::Append(1),
    Change::Deploy("second"),
    Change::Upload("two"),
    Change::Append(2),
];

struct Fixture {
    scratch: Scratch,
}

impl Fixture {
    fn new() -> Self {
        let scratch = Scratch::new();
        for version in ["first", "second"] {
            let manifest = "name = \"app\"\n[functions.version]\nsource = \"version.c\"";
            scratch.write(&format!("{version}/dandelion.toml"), manifest);
            let body = format!(r#"dandelion_output_text(0, "{version}")"#);
            scratch.write(&format!("{version}/version.c"), function(&body));
            scratch.run(&format!("build {version}")).success();
        }
        ["one", "two"].iter().for_each(|name| _ = scratch.write(name, name.repeat(3000)));
        Self { scratch }
    }

    /// A worker whose data folder is `data` on this disk.
    fn serve(&self, disk: &Path) -> Worker {
        let _ = fs::remove_file(self.scratch.path("disk"));
        symlink(disk, self.scratch.path("disk")).unwrap();
        Worker::start(
            &mut self.scratch.command(&format!("serve --listen 0 --data-dir disk/data {FLAGS}")),
        )
    }

    /// Makes a change, and returns whether it was acknowledged. It is safe to repeat.
    fn make(&self, worker: &Worker, change: Change) -> bool {
        let line = match change {
            Change::Deploy(version) => format!("deploy {version}"),
            Change::Upload(name) => format!("objects put {name}"),
            Change::Append(position) => {
                let line = format!("POST /v1/books/b/records?if_last={}", position - 1);
                return matches!(request(&worker.url, &line, "", "record").unwrap().0, 201 | 409);
            }
        };
        self.scratch.ask(worker, &line).code == Some(0)
    }

    /// Checks that the first `count` changes are there, and that any other is whole or not there.
    fn check(&self, image: &Image, count: usize) {
        let folder = image.folder().unwrap();
        let worker = self.serve(folder.path());
        let ask = |line: &str| self.scratch.ask(&worker, line);
        let ran = ask("invoke version stdin=");
        let version =
            (ran.code == Some(0)).then(|| String::from_utf8_lossy(&ran.stdout).into_owned());
        assert!(
            version.is_some() || ran.stderr.contains("version") && count == 0,
            "{}",
            ran.stderr
        );
        for (index, change) in CHANGES.into_iter().enumerate() {
            let is_there = match change {
                Change::Deploy(it) => {
                    version.as_deref().is_some_and(|found| found == it || found == "second")
                }
                Change::Upload(name) => {
                    let id = blake3::hash(name.repeat(3000).as_bytes());
                    let got = ask(&format!("objects get {id}"));
                    assert!(
                        got.stdout == name.repeat(3000).as_bytes()
                            || got.stderr.contains("no object"),
                        "{}",
                        got.stderr
                    );
                    got.code == Some(0)
                }
                Change::Append(position) => {
                    request(&worker.url, "GET /v1/books/b", "", "").unwrap().1["tail"].as_u64()
                        >= Some(position)
                }
            };
            assert!(is_there || index >= count, "{change:?} is lost, after {count} changes");
        }
    }
}

#[test]
fn fuzz_a_power_cut_at_any_sync_loses_no_deployment_object_or_record() {
    let fixture = Fixture::new();
    for mut round in rounds(1) {
        let Some(disk) = Disk::mount(round.u64(..)) else { return };
        disk.record_crashes();
        let (worker, mut images) = (fixture.serve(disk.path()), Vec::new());
        for (count, change) in CHANGES.into_iter().enumerate() {
            assert!(fixture.make(&worker, change));
            images.extend(disk.take_crashes().into_iter().map(|image| (image, count)));
            images.push((disk.crash(), count + 1));
        }
        drop(worker);
        images.iter().for_each(|(image, count)| fixture.check(image, *count));
    }
}

/// Each round has one of the first 40 syncs fail, or the disk fill up at one of the first 80 writes.
#[test]
fn fuzz_a_worker_goes_on_after_a_failed_sync_or_a_lack_of_room() {
    let (fixture, mut failures) = (Fixture::new(), 0);
    for (index, mut round) in (0..).zip(rounds(10)) {
        let Some(disk) = Disk::mount(round.u64(..)) else { return };
        let worker = fixture.serve(disk.path());
        match index % 2 {
            0 => disk.fail_sync_after(index / 2 * 7 % 40),
            _ => disk.fill_after(index / 2 * 13 % 80),
        }
        for change in CHANGES {
            if !fixture.make(&worker, change) {
                failures += 1;
                assert!(
                    disk.heal() && fixture.make(&worker, change),
                    "{change:?}: {}",
                    worker.log()
                );
            }
        }
        drop(worker);
        fixture.check(&disk.crash(), CHANGES.len());
    }
    assert!(failures > 5);
}
