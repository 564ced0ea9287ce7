//! The worker under what hosts impose: seccomp profiles, containers, cgroups, resource limits and stops.
#![cfg(test)]
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

#[allow(dead_code, unused_imports, reason = "it serves the other test binaries too")]
#[path = "../cli/harness/mod.rs"]
mod harness;

mod cgroups;
mod containers;
mod limits;
mod processes;
mod stops;

use std::process::Command;
use std::sync::LazyLock;

use dandelion_test_support::{Requirement, shared_setup, skip};

use crate::harness::{ECHO, Scratch, Worker, function};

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

/// Runs `script`, in which `"$0"` is `dandelion`.
fn shell(scratch: &Scratch, script: &str) -> Command {
    let mut command = scratch.other("bash");
    command.args(["-c", script, DANDELION]);
    command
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
