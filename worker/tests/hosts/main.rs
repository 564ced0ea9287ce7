//! The worker under what hosts impose: seccomp profiles, containers, cgroups, resource limits and stops.
#![cfg(test)]
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

#[expect(dead_code, reason = "it serves the other test binaries too")]
#[path = "../cli/harness.rs"]
mod harness;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use dandelion_test_support::{Requirement, has, shared_setup, skip};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::Value;

use crate::harness::{
    ECHO, Run, Scratch, Worker, assert_has, finish, function, request, wait_until,
};

const DANDELION: &str = env!("CARGO_BIN_EXE_dandelion");

/// Fills as many MiB as its input says, and counts them. Given a negative number, it reads them all first.
const FILL: &str = "int64_t size = 0, sum = 0;
    dandelion_parse_number(dandelion_input_item(0), &size);
    int64_t end = (size < 0 ? -size : size) << 20;
    volatile char *bytes = dandelion_alloc(end + 1);
    for (int64_t at = 0; size < 0 && at < end; at += 1 << 20) sum += bytes[at];
    for (int64_t at = 0; at < end; at += 4096) sum += ++bytes[at];
    dandelion_output_number(0, sum / 256)";

/// The native backends that work on this machine when nothing is in their way.
static NATIVE: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let works = |name: &&str| {
        let probed = dandelion_compute_drivers::probe(name);
        probed.inspect_err(|problem| skip(Requirement::Backend(name), &problem.reason)).is_ok()
    };
    shared_setup(|| ["mpk", "mmu"].into_iter().filter(works).collect())
});

/// Has `echo_B` and `fill_B` for each backend `B`.
fn manifest(backends: &[&str]) -> String {
    let functions = backends.iter().flat_map(|backend| {
        ["echo", "fill"].map(|name| {
            format!(
                "[functions.{name}_{backend}]\nsource = '{name}.c'\nbackend = '{backend}'\n\
                 memory = '2GiB'\ntimeout = '2m'\n"
            )
        })
    });
    functions.collect()
}

/// A folder with `app`, which has been built for the native backends.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("app/dandelion.toml", manifest(&NATIVE));
    scratch.write("app/echo.c", ECHO).write("app/fill.c", function(FILL));
    scratch.run("build app").success();
    scratch
}

/// Builds `./filter`.
fn build_filter(scratch: &Scratch) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/filter-x86.c");
    scratch
        .other("cc")
        .args(["-Wall", "-Wextra", "-Werror", source, "-o", "filter"])
        .run()
        .success();
}

/// Runs `script`, in which `"$0"` is `dandelion`.
fn shell(scratch: &Scratch, script: &str) -> Command {
    let mut command = scratch.other("bash");
    command.args(["-c", script, DANDELION]);
    command
}

/// Like [`shell`], but as process 1 of new namespaces, if that is allowed here.
fn in_namespaces(scratch: &Scratch, setup: &str, script: &str) -> Option<Command> {
    let command = |script: &str| {
        let mut command = scratch.other("unshare");
        command.args(["-Urpfm", "--kill-child", "--mount-proc", "bash", "-c"]);
        command.args([&format!("{setup} && {script}"), DANDELION]);
        command
    };
    let is_allowed = command("true").output().is_ok_and(|output| output.status.success());
    has(Requirement::Namespaces, is_allowed).then(|| command(script))
}

const SERVE: &str = "\"$0\" serve --listen 0 --data-dir data app";

/// Small and large items, first touches of memory, and a durable run.
fn assert_works(scratch: &Scratch, worker: &Worker) {
    assert_works_on(&NATIVE, scratch, worker);
}

fn assert_works_on(backends: &[&str], scratch: &Scratch, worker: &Worker) {
    let large: Vec<u8> = (0..3_000_001_u32).map(|n| n.to_le_bytes()[1]).collect();
    for backend in backends {
        let ask = |line: &str| scratch.ask(worker, &line.replace('B', backend));
        assert_eq!(ask("invoke echo_B stdin=hi").text(), "hi");
        assert_eq!(ask("invoke fill_B stdin=20").text(), "20");
        scratch.write("large", &large);
        assert!(ask("invoke echo_B stdin=@large").success().stdout == large);
        let id = ask("invoke echo_B --async stdin=later").text();
        assert_eq!(scratch.ask(worker, &format!("runs wait {id}")).text(), "later");
    }
}

/// The problem that `doctor` reports for each native backend.
fn problems(report: &[u8]) -> Vec<String> {
    let report: Value = serde_json::from_slice(report).unwrap();
    let backends = report["backends"].as_array().unwrap().iter();
    let native = backends.filter(|it| NATIVE.iter().any(|name| it["name"] == *name));
    native.map(|it| it["problem"].as_str().unwrap_or_default().into()).collect()
}

/// Runs `doctor` with an empty PATH, so that it tries no compilers and is quick.
fn doctor(scratch: &Scratch, before: &str) -> Command {
    shell(scratch, &format!("{before} env PATH=/nowhere \"$0\" doctor --json"))
}

#[test]
fn every_backend_works_under_the_seccomp_profiles_of_containers() {
    let scratch = scratch();
    build_filter(&scratch);
    let [free, filtered] = ["", "./filter container"].map(|it| doctor(&scratch, it).run().json());
    assert_eq!(filtered["backends"], free["backends"]);
    let worker = Worker::start(&mut shell(&scratch, &format!("exec ./filter container {SERVE}")));
    assert_works(&scratch, &worker);

    // A function's own system calls are still caught, whether the profile allows them or not.
    for number in [39, 186, 169, 3488] {
        let call = format!(
            "long n = {number}; __asm__ volatile(\"syscall\" : \"+a\"(n) : : \"rcx\", \"r11\")"
        );
        scratch.write("call.c", function(&call));
        for backend in &*NATIVE {
            let run = format!("exec ./filter container \"$0\" run call.c --backend {backend}");
            shell(&scratch, &run).run().failure(1, &[&format!("made system call {number}")]);
        }
    }
}

#[test]
fn it_works_as_process_1_with_no_capabilities_and_a_read_only_root() {
    let scratch = scratch();
    build_filter(&scratch);
    let setup = "mount -t tmpfs -o size=4k none /dev/shm && mount --bind $PWD $PWD && cd $PWD && \
        mount -o remount,bind,ro / && setpriv --version >/dev/null";
    let serve =
        format!("exec setpriv --bounding-set=-all --inh-caps=-all ./filter container {SERVE}");
    let Some(mut command) = in_namespaces(&scratch, setup, &serve) else { return };
    let mut worker = Worker::start(&mut command);
    assert_works(&scratch, &worker);
    // Process 1 gets only the signals that it handles.
    signal(&children_of(worker.child.id()), Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
}

#[test]
fn a_filter_that_is_in_the_way_is_named() {
    let scratch = Scratch::new();
    build_filter(&scratch);
    for (policy, words) in [
        ("104", &["`getgid` was refused", "seccomp profile"]),
        ("436", &["`close_range` was refused", "seccomp profile"]),
    ] {
        let report = doctor(&scratch, &format!("./filter {policy}")).run().stdout;
        problems(&report).iter().for_each(|problem| assert_has(problem, words));
    }
}

#[test]
fn under_a_seccomp_listener_mpk_works_and_mmu_names_the_cause() {
    let scratch = scratch();
    build_filter(&scratch);
    let problems = problems(&doctor(&scratch, "./filter listener").run().stdout);
    assert_has(problems.last().unwrap(), &["has a seccomp listener", "networkingMode=nat"]);
    if has(Requirement::Backend("mpk"), NATIVE.contains(&"mpk")) {
        scratch.write("app/dandelion.toml", manifest(&["mpk"]));
        let worker =
            Worker::start(&mut shell(&scratch, &format!("exec ./filter listener {SERVE}")));
        assert_works_on(&["mpk"], &scratch, &worker);
        assert_has(&worker.log(), &["has a seccomp listener"]);
    }
}

#[test]
fn engines_start_where_programs_in_memory_are_forbidden() {
    let (scratch, setup) = (scratch(), "echo 2 >/proc/sys/vm/memfd_noexec");
    let Some(mut serve) = in_namespaces(&scratch, setup, &format!("exec {SERVE}")) else { return };
    assert_works(&scratch, &Worker::start(&mut serve));

    let script = "mkdir noexec && mount -t tmpfs -o noexec none noexec && \
        PATH=/nowhere TMPDIR=noexec \"$0\" doctor --json";
    let report = in_namespaces(&scratch, setup, script).unwrap().run().stdout;
    problems(&report)
        .iter()
        .for_each(|problem| assert_has(problem, &["vm.memfd_noexec", "TMPDIR"]));
}

#[test]
fn under_a_resource_limit_a_function_runs_or_the_limit_is_named() {
    let mut scratch = Scratch::unprivileged();
    scratch.write("echo.c", ECHO).run("cc echo.c -o echo").success();
    let program = scratch.command("").get_program().to_owned();
    scratch.use_program("bash".into());
    let limits = [
        ("-f", &[0, 1, 1 << 20][..]),
        ("-v", &[400_000, 4_000_000]),
        ("-d", &[200_000]),
        ("-n", &[8, 10, 12, 14, 16, 20, 24]),
        ("-u", &[1, 2, 3, 4, 5, 6]),
    ];
    for (flag, values) in limits {
        for (value, backend) in values.iter().flat_map(|it| NATIVE.iter().map(move |b| (it, b))) {
            let script = format!(
                "ulimit {flag} {value} && exec \"$0\" run echo stdin=hi --backend {backend}"
            );
            let ended = scratch.command("-c").arg(&script).arg(&program).run();
            let is_named = ended.code.is_some_and(|code| code < 3)
                && ended.stderr.contains(&format!("ulimit {flag}"));
            assert!(ended.stdout == b"hi" || is_named, "{script}: {ended:?}");
        }
    }
    // With too few threads it cannot start, whichever is the first to fail.
    for threads in 1..=6 {
        let script = format!("ulimit -u {threads} && exec \"$0\" serve --listen 0 --engines 3");
        assert_has(
            &scratch.command("-c").arg(script).arg(&program).run().stderr,
            &["error: ", "ulimit -u"],
        );
    }
    let script = "ulimit -t 1000 && PATH=/nowhere exec \"$0\" doctor";
    assert_has(
        &scratch.command("-c").arg(script).arg(&program).run().text(),
        &["`ulimit -t` is set"],
    );
}

fn children_of(id: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<Vec<_>>().join(" ").split_whitespace().map(|id| id.parse().unwrap()).collect()
}

fn state_of(id: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{id}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// Signals those of the processes that are still there.
fn signal(ids: &[u32], signal: Signal) {
    for id in ids.iter().filter_map(|&id| Pid::from_raw(id.cast_signed())) {
        let _ = pidfd_open(id, PidfdFlags::empty()).and_then(|it| pidfd_send_signal(it, signal));
    }
}

#[test]
fn idle_engines_stop_and_go_on() {
    let scratch = scratch();
    let worker = scratch.serve("app --engines 1");
    let echo = |text: &str| {
        for backend in &*NATIVE {
            assert_eq!(
                scratch.ask(&worker, &format!("invoke echo_{backend} stdin={text}")).text(),
                text
            );
        }
    };
    echo("before");
    let engines = children_of(worker.child.id());
    assert_eq!(engines.len(), NATIVE.len());
    for _ in 0..2 {
        signal(&engines, Signal::STOP);
        wait_until("they stop", || engines.iter().all(|&id| state_of(id) == Some('T')));
        signal(&engines, Signal::CONT);
        echo("after");
        assert_eq!(children_of(worker.child.id()), engines);
    }
    for id in engines {
        assert_eq!(fs::read_to_string(format!("/proc/{id}/oom_score_adj")).unwrap(), "1000\n");
    }
}

#[test]
fn stops_at_any_moment_of_a_call_change_no_result() {
    let scratch = scratch();
    for backend in &*NATIVE {
        let flow = format!(
            "input set x\noutput set y\ny = for each i in x : echo_{backend}(fill_{backend}(i))"
        );
        scratch.write(&format!("app/many_{backend}.flow"), flow);
    }
    let worker = scratch.serve("app --engines 1");
    let numbers: Vec<_> = (0..200).map(|n| (n % 3).to_string()).collect();
    let inputs: Vec<_> = numbers.iter().map(|n| format!("x={n}")).collect();
    let until = Instant::now() + Duration::from_millis(500) * dandelion_test_support::effort();
    thread::scope(|scope| {
        let calls = scope.spawn(|| {
            while {
                for backend in &*NATIVE {
                    let line = format!("invoke many_{backend} --join bytes {}", inputs.join(" "));
                    assert_eq!(scratch.ask(&worker, &line).text(), numbers.concat());
                }
                assert_works(&scratch, &worker);
                Instant::now() < until
            } {}
        });
        while !calls.is_finished() {
            let engines = children_of(worker.child.id());
            for each in [Signal::STOP, Signal::CONT] {
                signal(&engines, each);
                thread::sleep(Duration::from_micros(fastrand::u64(..200)));
            }
        }
    });
}

#[test]
fn a_call_does_not_time_out_because_the_worker_was_stopped() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    let scratch = scratch();
    scratch.write("app/dandelion.toml", manifest(&NATIVE).replace("'2m'", "'4s'"));
    thread::scope(|scope| {
        for backend in &*NATIVE {
            let serve = format!("serve --listen 0 --data-dir {backend} app");
            let worker = Worker::start(&mut scratch.command(&serve));
            let mut call = scratch
                .command(&format!("invoke fill_{backend} stdin=400 --server {}", worker.url));
            scope.spawn(move || {
                let mut call = call.spawn().unwrap();
                let time = || {
                    request(&worker.url, "GET /v1/usage", "", "").unwrap().1["cpu_seconds"].as_f64()
                };
                wait_until("it runs", || time() > Some(0.02) || call.try_wait().unwrap().is_some());
                let engines = children_of(worker.child.id());
                signal(&engines, Signal::STOP);
                worker.freeze();
                thread::sleep(TIMEOUT);
                worker.signal(Signal::CONT);
                signal(&engines, Signal::CONT);
                assert_eq!(finish(call).text(), "400");
            });
        }
    });
}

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
