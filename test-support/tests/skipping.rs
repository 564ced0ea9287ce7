//! What a skip prints, logs and fails. Each case runs `needy` in a child process with its own variables.
#![cfg(test)]

use std::process::Command;
use std::{env, fs};

use dandelion_test_support::{Requirement, has, has_program, shared_setup};

#[test]
#[ignore = "run by the other tests, in a child process"]
fn needy() {
    assert!(has(Requirement::Busybox, true));
    assert!(!shared_setup(|| has(Requirement::Backend("mpk"), false)));
    assert!(!has(Requirement::Fuse, false));
    assert!(!has_program("/no/such/program"));
}

/// Whether `needy` passed, all that it printed, and its log without the first column.
fn run_needy(is_strict: bool) -> (bool, String, Vec<String>) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "needy"]).env("DANDELION_TEST_SKIP_LOG", log.path());
    command.env_remove("DANDELION_TEST_STRICT");
    let output =
        command.envs(is_strict.then_some(("DANDELION_TEST_STRICT", "1"))).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let log = fs::read_to_string(log).unwrap();
    let lines = log.lines().map(|line| line.split_once('\t').unwrap().1.to_owned());
    (output.status.success(), printed, lines.collect())
}

#[test]
fn a_skipped_test_is_named_with_what_it_lacks() {
    let (has_passed, printed, log) = run_needy(false);
    assert!(has_passed && printed.contains("SKIPPED needy: it needs a FUSE mount"), "{printed}");
    assert_eq!(
        log,
        ["*\tthe backend `mpk`", "needy\ta FUSE mount", "needy\tthe program `/no/such/program`"]
    );
}

#[test]
fn in_ci_only_a_required_thing_fails_the_test() {
    let (has_passed, printed, log) = run_needy(true);
    assert!(!has_passed && printed.contains("CI requires the program `/no/such"), "{printed}");
    assert_eq!(log, ["*\tthe backend `mpk`", "needy\ta FUSE mount"]);
}
