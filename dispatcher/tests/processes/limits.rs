//! How many processes `mmu` keeps when the host limits descriptors or mappings.

use std::fs;
use std::ops::Range;
use std::process::Command;

use dandelion_test_support::{Requirement, has};

use crate::support::{BINARIES, Rig, builder, has_backends, set, until};
use crate::{ALONE, children};

/// An engine may always keep so many processes.
const GRANTED: usize = 256;

/// Set in the copy of a test that runs under its limit.
const IS_LIMITED: &str = "DANDELION_TEST_IS_LIMITED";

/// Runs the calling test again in a shell, after `setup`. Limits are read once for each process.
async fn run_again(mut shell: Command, setup: &str) {
    let _alone = ALONE.lock().await;
    let name = std::thread::current().name().unwrap().to_owned();
    shell.args(["-c", &format!("{setup} && exec \"$0\" --exact {name}")]);
    let output = shell.arg(std::env::current_exe().unwrap()).env(IS_LIMITED, "").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(stdout.contains("test result: ok. 1 passed"), "{stdout}{stderr}");
}

/// Registers and calls a function for each of `numbers`, and returns the most processes that there were.
async fn call_new_functions(rig: &Rig, numbers: Range<usize>) -> usize {
    let mut most = 0;
    for name in numbers.map(|number| format!("f{number}")) {
        rig.function(&name, &BINARIES.mark_a);
        assert_eq!(rig.run(&name, set([""])).await, Ok(set(["a"])));
        most = most.max(children().len());
    }
    most
}

#[tokio::test]
async fn an_engine_takes_a_quarter_of_the_descriptors_for_more_processes_until_it_is_idle() {
    const DESCRIPTORS: usize = 1024;
    if !has_backends(&["mmu"]) {
        return;
    }
    if std::env::var_os(IS_LIMITED).is_none() {
        return run_again(Command::new("sh"), &format!("ulimit -n {DESCRIPTORS}")).await;
    }
    let rig = Rig::new(builder().backend("mmu").engines(1));
    let most = GRANTED + DESCRIPTORS / 4 / 2;
    assert_eq!(call_new_functions(&rig, 0..most + 20).await, most);
    until(|| children().len() == GRANTED).await;
    // The permits can be taken again.
    assert_eq!(call_new_functions(&rig, 1000..1020).await, GRANTED + 20);
}

#[tokio::test]
async fn contexts_take_half_of_the_mappings_and_an_idle_engine_makes_way() {
    const MAPPINGS: usize = 360;
    if !has_backends(&["mmu"]) {
        return;
    }
    if std::env::var_os(IS_LIMITED).is_none() {
        // The setting is the whole machine's, so the test only changes what the worker reads.
        let limit = tempfile::NamedTempFile::new().unwrap();
        fs::write(&limit, format!("{MAPPINGS}\n")).unwrap();
        let setup = format!("mount --bind '{}' /proc/sys/vm/max_map_count", limit.path().display());
        let shell = || {
            let mut command = Command::new("unshare");
            command.args(["-Urm", "sh"]);
            command
        };
        let is_allowed = shell().args(["-c", &setup]).output().is_ok_and(|it| it.status.success());
        if has(Requirement::Namespaces, is_allowed) {
            run_again(shell(), &setup).await;
        }
        return;
    }
    let mappings = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let rig = Rig::new(builder().backend("mmu").engines(1));
    call_new_functions(&rig, 0..1).await;
    let (before, most) = (mappings(), MAPPINGS / 2 / 3 + 1);
    assert_eq!(call_new_functions(&rig, 1..200).await, most);
    let added = mappings() - before;
    assert!(added < MAPPINGS / 2 + 20, "{added} mappings");
    until(|| children().len() == most / 2).await;
    assert_eq!(call_new_functions(&rig, 200..210).await, most / 2 + 10);
}
