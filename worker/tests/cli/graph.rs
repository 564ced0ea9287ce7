//! `dandelion graph`.

use std::process::{Command, Stdio};

use dandelion_test_support::{Requirement, has};
use serde_json::Value;

use crate::harness::{Run, Scratch, assert_has};

const FLOW: &str = r#"input set urls
input item end
output set pages
bodies = for each url in urls : system_HTTPGet(url)
time = system_Time() after bodies
pages = if end : f(bodies, "\"] --> <b>&lt; \\N `é` #1;\n") else : time
"#;

fn app() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("dandelion.toml", "[functions.f]\ninputs = ['a', 'b']");
    scratch.write("f.c", "never built").write("pages.flow", FLOW);
    scratch
}

#[test]
fn mermaid_has_every_step_and_text_stays_text() {
    let scratch = app();
    let text = scratch.run("graph").text();
    assert!(text.starts_with("flowchart TD\n"));
    assert_has(&text, &["[[\"system_HTTPGet<br>for each", "-.->|\"bodies\"|", "{\"if\"}"]);
    assert_has(
        &text,
        &["#34;#93; #45;#45;#62; #60;b#62;#38;lt#59; #92;N #96;é#96; #35;1#59;#92;n"],
    );
    let json = scratch.run("graph --json").json();
    assert_eq!(json, scratch.run("graph --format json").json());
    let count = |key: &str| json[key].as_array().unwrap().len();
    assert_eq!(text.lines().count(), 1 + count("nodes") + count("edges"));

    assert_has(&scratch.run("graph --entry f").text(), &["n2[\"f\"]", "n1 --> n2", "n2 --> n3"]);
    scratch.run("graph --entry page").failure(2, &["did you mean `pages`"]);
}

#[test]
fn graphviz_draws_the_text_as_it_was_written() {
    if !has(Requirement::Program("dot"), Command::new("dot").arg("-V").output().is_ok()) {
        return;
    }
    let text = app().run("graph --format dot").text();
    let mut dot = Command::new("dot");
    let drawn = dot.arg("-Tjson").stdout(Stdio::piped()).feed(text.as_bytes()).json();
    let strokes = |node: &Value| node["_ldraw_"].as_array().unwrap().clone();
    let strokes: Vec<_> = drawn["objects"].as_array().unwrap().iter().flat_map(strokes).collect();
    for wanted in ["system_HTTPGet", "pages", r#"""] --> <b>&lt; \N `é` #1;\n""#] {
        assert!(strokes.iter().any(|stroke| stroke["text"] == wanted), "{wanted}: {strokes:?}");
    }
}
