//! Fuzzes the files that users write for an app, by mutating those of the examples.

use std::fs;
use std::path::Path;

use dandelion_test_support::{Tally, rounds};

use crate::app::{App, Options};
use crate::failure::Result;

const EXAMPLES: [&str; 5] = ["access-log", "booking-function", "count-events", "links", "webhook"];

fn read(folder: &Path) -> Result {
    let app = App::load(folder, &Options::default())?;
    super::read_cases(&folder.join(super::FILE_NAME), &app).map(drop)
}

#[test]
fn mutated_manifests_and_cases_are_read_or_refused_in_printable_words() {
    let (top, mut tally) = (tempfile::tempdir().unwrap(), Tally::default());
    for name in EXAMPLES {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../compositions").join(name);
        let mut copy = std::process::Command::new("cp");
        assert!(copy.arg("-R").args([&example, top.path()]).status().unwrap().success());
        assert_eq!(read(&top.path().join(name)), Ok(()), "{name}");
    }
    for mut round in rounds(1000) {
        let folder = top.path().join(round.pick(&EXAMPLES));
        let file = folder.join(round.pick(&[crate::app::FILE_NAME, super::FILE_NAME]));
        let good = fs::read(&file).unwrap();
        fs::write(&file, round.mutant(&good)).unwrap();
        let result = read(&folder);
        tally.count(result.is_ok());
        let text = result.err().map(|failure| failure.to_string()).unwrap_or_default();
        assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
        fs::write(&file, good).unwrap();
    }
    tally.assert_both_sides();
}
