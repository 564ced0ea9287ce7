//! Each limit from both sides, and large texts that would take hours if anything were quadratic.

use std::ops::Range;
use std::thread;

use dandelion_data::MAX_NAME;
use dandelion_dsl::limits::{MAX_CAPTURES, MAX_LOOP_VARIABLES, MAX_NESTING, MAX_TEXT};

use crate::compile;

fn numbered(range: Range<usize>, each: impl Fn(usize) -> String) -> String {
    range.map(each).collect()
}

fn first_error(text: &str) -> String {
    compile(text).unwrap_err().to_string().lines().next().unwrap().replace("error: ", "")
}

#[track_caller]
fn assert_limit(limit: usize, text: impl Fn(usize) -> String, message: &str) {
    compile(text(limit)).unwrap();
    assert_eq!(first_error(&text(limit + 1)), message);
}

#[test]
fn size_of_the_text() {
    let text = |size: usize| format!("f(\"{}\")", "x".repeat(size - 5));
    assert_limit(MAX_TEXT, text, "the composition is larger than 4 MiB");
}

#[test]
fn length_of_a_name() {
    let message = format!("`{}…` is not a valid name", "n".repeat(MAX_NAME));
    assert_limit(MAX_NAME, |length| format!("{} = 1", "n".repeat(length)), &message);
}

#[test]
fn variables_of_a_loop() {
    let text =
        |count| format!("for each {}x in 1 : x", numbered(1..count, |n| format!("x{n} in 1,")));
    assert_limit(MAX_LOOP_VARIABLES, text, "this loop has more than 64 variables");
}

#[test]
fn nesting_of_every_kind_fits_a_small_stack() {
    let nestings = [
        ("f(", ")"),
        ("(", ")"),
        ("for each _ in x : ", ""),
        ("for each _ in ", " : x"),
        ("if x : x else : ", ""),
        ("for each group _ in x, _ in ", " by key full : x"),
    ];
    let check = move || {
        for (open, close) in nestings {
            let text = |n| format!("input set x\ny = {}x{}", open.repeat(n), close.repeat(n));
            assert_limit(MAX_NESTING, text, "this is nested more than 64 deep");
            assert_eq!(first_error(&text(10_000)), "this is nested more than 64 deep");
        }
    };
    thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn variables_captured_by_loops() {
    // 50 loops capture 10 variables each.
    let sum = format!("{}v9{}", numbered(0..9, |n| format!("pair(v{n},")), ")".repeat(9));
    let line = format!("{}{sum}\n", "for each _ in 1:".repeat(50));
    let text = |count: usize| {
        let inputs = numbered(0..10, |n| format!("input set v{n}\n"));
        inputs + &line.repeat(count / 500) + &"for each _ in 1 : v0\n".repeat(count % 500)
    };
    assert_limit(MAX_CAPTURES, text, "the loops use more than 500000 outer variables in all");
}

#[test]
fn a_long_chain_written_backwards_and_the_same_as_a_cycle() {
    let chain = numbered(0..100_000, |n| format!("v{n} = f(v{})\n", n + 1));
    let graph = compile(format!("{chain}input item v100000")).unwrap();
    let lines = graph.blocks[0].steps.iter().map(|step| step.position.line);
    assert!(lines.eq((1..=100_000).rev()));
    assert_eq!(
        first_error(&format!("{chain}v100000 = v0")),
        "`v0` depends on itself: v0 -> v1 -> v2 -> v3 -> v4 -> v5 -> ... -> \
         v99996 -> v99997 -> v99998 -> v99999 -> v100000 -> v0"
    );
}

#[test]
fn one_line_of_many_calls_after_many_variables_stays_linear() {
    let calls = (0..15).fold("now()".to_owned(), |inner, _| format!("pair({inner},{inner})"));
    let graph = compile(format!("input set x\n{calls} after x{}", ",x".repeat(50_000))).unwrap();
    let steps = &graph.blocks[0].steps;
    assert_eq!(steps.len(), 1 << 16);
    assert_eq!(steps.iter().map(|step| step.after.len()).sum::<usize>(), 50_000 + (1 << 16));
}

#[test]
fn many_mistakes_among_many_similar_names_are_reported_briefly() {
    let stem = "n".repeat(MAX_NAME - 6);
    let text = numbered(0..10_000, |n| format!("{stem}a{n} = f({stem}b{n})\n"));
    let shown = compile(text).unwrap_err().to_string();
    assert!(shown.contains(&format!("did you mean `{stem}a0`?")) && shown.len() < 20_000);
}

#[test]
fn a_long_run_of_any_token_is_refused() {
    for token in ["(", ")", "(\n", "a,", "a,\n", "a=\n", ":\n", "\"", "\\", "#\n", "else\n", "for "]
    {
        assert!(compile(token.repeat(50_000)).is_err(), "{token}");
    }
}
