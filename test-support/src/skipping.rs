//! How a test says that it leaves out some or all of its checks.
//!
//! Rust's test harness cannot ignore a test at run time, so it shows a skipped test as passed. [`skip`]
//! therefore prints the test's name past the harness's capture, and obeys two variables that `.ci/run` sets:
//!
//! - With `DANDELION_TEST_STRICT`, a test fails if it lacks something that CI requires.
//! - `DANDELION_TEST_SKIP_LOG` names a file that gets a line for each skip: the test binary, the test and the
//!   requirement, separated by tabs. The test is `*` for a skip in [`shared_setup`].

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::{env, thread};

use crate::Requirement;

thread_local! {
    static IS_IN_SHARED_SETUP: Cell<bool> = const { Cell::new(false) };
}

/// Reports that the current test leaves out what needs `missing`. Call it on the test's own thread.
///
/// # Panics
/// Under `.ci/run`, if CI requires it.
#[track_caller]
pub fn skip(missing: Requirement<'_>, reason: impl Display) {
    let is_strict = env::var_os("DANDELION_TEST_STRICT").is_some();
    assert!(!(is_strict && missing.is_required_by_ci()), "CI requires {missing}: {reason}");
    let reported = report(missing, &reason);
    assert!(reported.is_ok(), "cannot report a skipped test: {reported:?}");
}

fn report(missing: Requirement<'_>, reason: &dyn Display) -> io::Result<()> {
    let thread = thread::current();
    let test = thread.name().filter(|_| !IS_IN_SHARED_SETUP.get());
    // Each line is one write, so that the lines of parallel tests do not mix.
    let subject = test.unwrap_or("a part of several tests");
    io::stderr()
        .write_all(format!("SKIPPED {subject}: it needs {missing}: {reason}\n").as_bytes())?;
    if let Some(log) = env::var_os("DANDELION_TEST_SKIP_LOG") {
        let binary = env::current_exe()?;
        let binary = binary.file_name().unwrap_or_default().display();
        let line = format!("{binary}\t{}\t{missing}\n", test.unwrap_or("*"));
        File::options().create(true).append(true).open(log)?.write_all(line.as_bytes())?;
    }
    Ok(())
}

/// Returns `is_met`, and calls [`skip`] if it is false.
#[track_caller]
pub fn has(requirement: Requirement<'_>, is_met: bool) -> bool {
    if !is_met {
        skip(requirement, "not available here");
    }
    is_met
}

/// [`has`] for a program on `PATH` that understands `--version`.
#[track_caller]
pub fn has_program(name: &str) -> bool {
    let output = Command::new(name).arg("--version").output();
    has(Requirement::Program(name), output.is_ok_and(|output| output.status.success()))
}

/// Computes something that many tests share, such as the list of backends that they repeat on. A [`skip`]
/// within `setup` is reported for the whole test binary, not for the test that happens to come first.
pub fn shared_setup<T>(setup: impl FnOnce() -> T) -> T {
    let outer = IS_IN_SHARED_SETUP.replace(true);
    let value = setup();
    IS_IN_SHARED_SETUP.set(outer);
    value
}
