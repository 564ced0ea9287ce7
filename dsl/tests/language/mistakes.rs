//! How each kind of mistake is shown.
//!
//! A case in `mistakes/*.txt` is a `=== ` title, a text, a `---` line and the exact diagnostics.
//! After a deliberate change, run the tests with `BLESS=1` and read the difference.

use std::fs;

use dandelion_dsl::graph::Position;
use dandelion_dsl::limits::MAX_DIAGNOSTICS;

use crate::compile;

fn rendered(text: impl AsRef<[u8]>) -> String {
    compile(text).unwrap_err().render("app.flow")
}

fn check_cases(file: &str) {
    let path = format!("{}/tests/language/mistakes/{file}", env!("CARGO_MANIFEST_DIR"));
    let cases = fs::read_to_string(&path).unwrap();
    let bless = std::env::var_os("BLESS").is_some();
    let mut blessed = String::new();
    for case in cases.split("=== ").skip(1) {
        let (title, rest) = case.split_once('\n').unwrap();
        let (text, _) = rest.split_once("\n---\n").unwrap();
        let actual = format!("{title}\n{text}\n---\n{}\n\n", rendered(text));
        if !bless {
            assert!(actual.trim_end() == case.trim_end(), "expected {case}but got {actual}");
        }
        blessed += &format!("=== {actual}");
    }
    if bless {
        fs::write(path, format!("{}\n", blessed.trim_end())).unwrap();
    }
}

#[test]
fn mistakes_of_syntax() {
    check_cases("syntax.txt");
}

#[test]
fn mistakes_in_loops() {
    check_cases("loops.txt");
}

#[test]
fn mistakes_in_choices_and_reductions() {
    check_cases("choices.txt");
}

#[test]
fn mistakes_of_meaning() {
    check_cases("meaning.txt");
}

#[test]
fn carets_allow_for_tabs_wide_characters_and_controls() {
    let diagnostics = compile("\tpair(\"漢🌼\x1b\u{202e}\",\tnow)").unwrap_err();
    let expected = r#"error: unknown variable `now`
 --> 1:15
  |
1 |     pair("漢🌼\u{1b}\u{202e}",    now)
  |                                   ^^^
  = help: `now` is a function; call it, as in `now(...)`"#;
    assert_eq!(diagnostics.to_string(), expected);
    assert_eq!(diagnostics.position(), Position { line: 1, column: 15 });
    assert!(rendered("y = \x07").starts_with(r"error: unexpected character `\u{7}`"));
    assert!(diagnostics.render("a\nb").contains(r"--> a\u{a}b:1:15"));
}

#[test]
fn a_long_line_is_shown_around_the_mistake() {
    let text = format!("pair(\"{}\", x) # {}", "é".repeat(9000), "ü".repeat(9000));
    let shown = rendered(text);
    let lines: Vec<_> = shown.lines().collect();
    assert_eq!(lines[1], " --> app.flow:1:9010");
    assert_eq!(lines[3], format!("1 | ...{}\", x) # {}...", "é".repeat(77), "ü".repeat(75)));
    assert_eq!(lines[4], format!("  | {}^", " ".repeat(83)));
}

#[test]
fn text_that_cannot_be_decoded_is_located() {
    let expected = "error: the text cannot be decoded\n--> app.flow:2:1\n \
                    = help: line 2 is not valid UTF-8; save the file as UTF-8";
    assert_eq!(rendered(b"input item x\n# caf\xe9"), expected);
}

#[test]
fn the_first_mistakes_in_the_text_are_kept_whichever_is_found_first() {
    // A cycle is found last of all.
    let text = |mistakes| format!("a = f(a)\n{}", "a = 1\n".repeat(mistakes - 1));
    let all = rendered(text(MAX_DIAGNOSTICS));
    assert!(all.starts_with("error: `a` depends on itself"));
    assert_eq!(all.matches("error: ").count(), MAX_DIAGNOSTICS);
    let note = "\n\nnote: only the first 20 mistakes are shown";
    assert_eq!(rendered(text(MAX_DIAGNOSTICS + 1)), all + note);
}
