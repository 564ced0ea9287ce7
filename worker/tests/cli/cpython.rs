//! A quick share of CPython's own tests, through the script that counts them all.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use dandelion_test_support::{Requirement, has};
use serde_json::Value;

use crate::harness::{Run, Scratch};

/// Each module, and how many of its cases pass with Debian 12's suite. The rest are skipped, or need a socket or a
/// process. The suite skips what it finds missing, so only the count shows such a loss.
const MODULES: [(&str, usize); 9] = [
    ("fileio", 91),
    ("glob", 14),
    ("poll", 6),
    ("queue", 54),
    ("sched", 11),
    ("select", 5),
    ("stat", 12),
    ("thread", 23),
    ("time", 55),
];

#[test]
fn cpythons_own_tests_pass_in_a_function() {
    let has_suite = Path::new("/usr/lib/python3.11/test/test_fileio.py").exists();
    if !has(Requirement::PythonModule("test.test_fileio"), has_suite) {
        return;
    }
    let scratch = Scratch::new();
    let mut count = scratch.other("/usr/bin/python3.11");
    count.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/cpython/count.py"));
    count.args(["function", "."]).args(MODULES.map(|(module, _)| module));
    count.args(["--jobs=1", "--dandelion", env!("CARGO_BIN_EXE_dandelion")]).run().success();
    for (module, expected) in MODULES {
        let results = fs::read(scratch.path(&format!("function/{module}.json"))).unwrap();
        let cases: BTreeMap<String, Value> = serde_json::from_slice(&results).unwrap();
        let (passed, others): (Vec<_>, Vec<_>) =
            cases.iter().partition(|(_, case)| case["problem"].is_null());
        assert!(passed.len() >= expected, "{module}: {} pass, and not {others:#?}", passed.len());
    }
}
