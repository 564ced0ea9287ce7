//! The cgroup freezer, and a cgroup's limit on memory.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use dandelion_test_support::{Requirement, has, skip};

use crate::harness::{Scratch, Worker, assert_has, finish, request, wait_until};
use crate::{NATIVE, SERVE, assert_works, manifest, scratch, shell};

/// A new cgroup within this process's own, removed when dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    /// A new cgroup that has `file`, in version 1's hierarchy of `controller` or, if that is empty,
    /// in version 2's.
    fn with(controller: &str, file: &str) -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = groups.lines().find_map(|line| line.split_once(&format!(":{controller}:")))?.1;
        let tops = if controller.is_empty() { ["unified", ""] } else { [controller; 2] };
        let parents = tops.map(|top| PathBuf::from(format!("/sys/fs/cgroup/{top}{own}")));
        let parent = parents.iter().find(|it| it.join("cgroup.procs").exists())?;
        Self::within(parent).filter(|it| it.0.join(file).exists())
    }

    fn within(parent: &std::path::Path) -> Option<Self> {
        let folder = parent.join(format!("dandelion-test-{}", fastrand::u64(..)));
        fs::create_dir(&folder).ok().map(|()| Self(folder))
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.join(file), text).unwrap();
    }

    fn serve(&self, scratch: &Scratch) -> Worker {
        let script = format!("echo $$ >{}/cgroup.procs && exec {SERVE}", self.0.display());
        Worker::start(&mut shell(scratch, &script))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // Frozen processes cannot die.
        let _ = fs::write(self.0.join("freezer.state"), "THAWED");
        wait_until("its processes have gone", || fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
fn a_frozen_worker_goes_on_with_its_calls() {
    let scratch = scratch();
    let freezers = [
        ("freezer", "freezer.state", ["FROZEN", "THAWED"], ("freezer.state", "FROZEN")),
        ("", "cgroup.freeze", ["1", "0"], ("cgroup.events", "frozen 1")),
    ];
    for (controller, file, [freeze, thaw], (status, frozen)) in freezers {
        let Some(cgroup) = Cgroup::with(controller, file) else {
            skip(Requirement::Cgroup(file), "none can be made here");
            continue;
        };
        let worker = cgroup.serve(&scratch);
        assert_works(&scratch, &worker);
        for backend in &*NATIVE {
            let line = format!("invoke fill_{backend} stdin=200 --server {}", worker.url);
            let mut call = scratch.command(&line).spawn().unwrap();
            while call.try_wait().unwrap().is_none() {
                cgroup.write(file, freeze);
                wait_until("it is frozen", || cgroup.read(status).contains(frozen));
                cgroup.write(file, thaw);
                thread::sleep(Duration::from_millis(5));
            }
            assert_eq!(finish(call).text(), "200");
        }
    }
}

#[test]
fn a_cgroup_s_limit_sets_the_budgets_and_costs_only_the_call_that_outgrows_it() {
    let limited = [("memory", "memory.limit_in_bytes"), ("", "memory.max")].into_iter().find_map(
        |(controller, file)| {
            Cgroup::with(controller, file).inspect(|it| it.write(file, "402653184"))
        },
    );
    let Some(outer) = limited else {
        return skip(Requirement::Cgroup("memory.max"), "none can be made here, in either version");
    };
    let (inner, scratch) = (Cgroup::within(&outer.0).unwrap(), scratch());
    let mut backends = NATIVE.clone();
    if has(
        Requirement::WasmCompiler,
        cfg!(feature = "wasm") && scratch.run("cc --target wasm app/fill.c").code == Some(0),
    ) {
        backends.push("wasm");
    }
    scratch.write("app/dandelion.toml", manifest(&backends)).run("build app").success();
    let worker = inner.serve(&scratch);
    let (_, usage) = request(&worker.url, "GET /v1/usage", "", "").unwrap();
    assert_eq!(usage["quotas"]["memory"], 128 << 20);
    for backend in backends {
        let fill = |size| scratch.ask(&worker, &format!("invoke fill_{backend} stdin={size}"));
        for size in [1500, -1500] {
            fill(size).failure(1, &["ran out of memory", "of the worker's 384MiB"]);
        }
        // This call's context stays cached, and must make way for the next backend's.
        assert_eq!(fill(200).text(), "200");
    }
    assert_works(&scratch, &worker);
    let events =
        ["memory.oom_control", "memory.events"].map(|it| fs::read_to_string(outer.0.join(it)));
    assert_has(&events.into_iter().flatten().collect::<String>(), &["oom_kill 0"]);
}
