//! The manual's examples are true.

use dandelion_dsl::parse;

use crate::{PAPER, compile};

const MANUAL: &str = include_str!("../../../docs/reference/language.md");

#[test]
fn every_example_parses() {
    assert!(MANUAL.contains(&format!("```flow\n{PAPER}```")));
    for block in MANUAL.split("```flow\n").skip(1) {
        let (example, _) = block.split_once("```").unwrap();
        parse(example.as_bytes()).unwrap_or_else(|diagnostics| panic!("{diagnostics}"));
    }
}

#[test]
fn the_mistake_is_shown_as_printed() {
    let misspelt = PAPER.replace("eventPattern)", "evenPattern)");
    assert!(MANUAL.contains(&compile(misspelt).unwrap_err().render("count.flow")));
}
