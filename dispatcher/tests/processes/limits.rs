//! How many processes `mmu` keeps when the host limits descriptors or mappings.

use std::fs;
use std::process::Command;

use dandelion_test_support::{Requirement, has};

use crate::support::{BINARIES, Rig, bounded, builder, has_backends, set, until};
use crate::{ALONE, children};

/// An engine needs no permit for so many processes.
const GRANTED: usize = 256;

/// Set in the copy of a test that runs under its limit.
const IS_LIMITED: &str = "DANDELION_TEST_IS_LIMITED";

/// Runs the calling test again in a shell, after `setup`. Limits are read once for each process.
fn run_again(mut shell: Command, setup: &str) {
    let name = std::thread::current().name().unwrap().to_owned();
    shell.args(["-c", &format!("{setup} && exec \"$0\" --exact {name}")]);
    let output = shell.arg(std::env::current_exe().unwrap()).env(IS_LIMITED, "").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(stdout.contains("test result: ok. 1 passed"), "{stdout}{stderr}");
}

fn one_engine() -> Rig {
    Rig::new(builder().backend("mmu").engines(1))
}

/// Calls the function with this number, which it registers if need be.
async fn call(rig: &Rig, number: usize) {
    let name = format!("f{number}");
    if rig.dispatcher.target(&name).is_err() {
        rig.function(&name, &BINARIES.mark_a);
    }
    assert_eq!(rig.run(&name, set([""])).await, Ok(set(["a"])));
}

/// Calls new functions until there are `most` processes, and then 20 more, which must add none. After a stall an
/// engine counts as idle, so it may have to fill up again.
async fn fill(rig: &Rig, first: usize, most: usize) {
    let mut calls_at_limit = 0;
    for number in first..first + 10 * most {
        call(rig, number).await;
        let count = children().len();
        assert!(count <= most, "{count} processes");
        calls_at_limit = if count == most { calls_at_limit + 1 } else { 0 };
        if calls_at_limit > 20 {
            return;
        }
    }
    panic!("there are only {} processes", children().len());
}

#[tokio::test]
async fn an_engine_takes_a_quarter_of_the_descriptors_for_more_processes_until_it_is_idle() {
    const DESCRIPTORS: usize = 1024;
    let _alone = ALONE.lock().await;
    if !has_backends(&["mmu"]) {
        return;
    } else if std::env::var_os(IS_LIMITED).is_none() {
        return run_again(Command::new("sh"), &format!("ulimit -n {DESCRIPTORS}"));
    }
    let (rig, most) = (one_engine(), GRANTED + DESCRIPTORS / 4 / 2);
    fill(&rig, 0, most).await;
    until(|| children().len() == GRANTED).await;
    // It has returned the permits, so it can take them again.
    fill(&rig, 10_000, most).await;
}

/// Runs the calling test again where `vm.max_map_count` reads as `limit`. The real one is the whole machine's.
fn run_again_with_mappings(limit: usize) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{limit}\n")).unwrap();
    let setup = format!("mount --bind '{}' /proc/sys/vm/max_map_count", file.path().display());
    let shell = || {
        let mut command = Command::new("unshare");
        command.args(["-Urm", "sh"]);
        command
    };
    let is_allowed = shell().args(["-c", &setup]).output().is_ok_and(|it| it.status.success());
    if has(Requirement::Namespaces, is_allowed) {
        run_again(shell(), &setup);
    }
}

#[tokio::test]
async fn contexts_take_a_quarter_of_the_mappings_and_a_full_engine_makes_way_for_a_new_one() {
    const MAPPINGS: usize = 720;
    const MOST: usize = MAPPINGS / 4 / 3;
    const NEW: usize = 20;
    let _alone = ALONE.lock().await;
    if !has_backends(&["mmu"]) {
        return;
    } else if std::env::var_os(IS_LIMITED).is_none() {
        return run_again_with_mappings(MAPPINGS);
    }
    let mappings = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    for is_busy in [true, false] {
        let (full, new) = (one_engine(), one_engine());
        call(&full, 0).await;
        let before = mappings();
        fill(&full, 1, MOST).await;
        assert!(mappings() < before + MAPPINGS / 4 + 20, "from {before} to {}", mappings());
        // A busy engine gives up no more than it must, and an idle one half.
        bounded(async {
            for count in 0.. {
                call(&new, count % NEW).await;
                assert!(children().len() <= MOST + 1);
                if is_busy {
                    call(&full, 0).await;
                }
                let has_settled =
                    if is_busy { count == 5 * NEW } else { children().len() == MOST / 2 + NEW };
                if has_settled {
                    break;
                }
            }
        })
        .await;
        drop(full);
        assert_eq!(children().len(), NEW);
    }
}
