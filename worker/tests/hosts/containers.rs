//! Seccomp profiles, and the namespaces of containers.

use std::process::Command;

use dandelion_test_support::{Requirement, has};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Run, Scratch, Worker, assert_has, function};
use crate::processes::{children_of, signal};
use crate::{DANDELION, NATIVE, SERVE, assert_works, assert_works_on, manifest, scratch, shell};

/// Builds `./filter`.
fn build_filter(scratch: &Scratch) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/filter-x86.c");
    scratch
        .other("cc")
        .args(["-Wall", "-Wextra", "-Werror", source, "-o", "filter"])
        .run()
        .success();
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
