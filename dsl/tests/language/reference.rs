//! The language of the reference implementation. What its graphs do is tested with the dispatcher.

use dandelion_dsl::graph::Callee;
use dandelion_dsl::parse;
use dandelion_test_support::{Tally, rounds};

use crate::fuzz::is_accepted;
use crate::{Library, compile};

const DECLARED: &str = "function f(stdin) => (stdout); function pair(left, right) => (both);
function HTTP(requests) => (headers, bodies);\n";

/// A composition from `A` and `B` to `Out`, whose calls are on line 3.
fn text(calls: &str) -> String {
    format!("{DECLARED}composition c(A, B) => (Out) {{ {calls} }}")
}

#[test]
fn it_is_told_from_a_flow_text() {
    let is_reference =
        |text: &str| parse(text.as_bytes()).is_ok_and(|source| source.names().is_some());
    for text in
        ["functionf()=>();", "\n composition c ( ) => ( ) { }", "# a note\nfunction f(a) => (b);"]
    {
        assert!(is_reference(text), "{text}");
    }
    for text in
        ["function = f(x)", "composition, b = f(x)", "functional(x)", "function(x)", "function (x)"]
    {
        assert_eq!(parse(text.as_bytes()).unwrap().names(), None, "{text}");
    }
}

#[test]
fn keywords_need_no_space_after_them() {
    let spaced =
        "pair(left = optional keyed A, right = keyed B) => (Out = both) by left inner right;";
    let tight = "pair(left=optionalkeyedA,right=keyedB)=>(Out=both)byleft innerright;";
    assert_eq!(compile(text(tight)).unwrap(), compile(text(spaced)).unwrap());
}

#[test]
fn one_text_may_define_several_compositions() {
    let source = parse(format!("{} composition d(X) => (X) {{}}", text("")).as_bytes()).unwrap();
    assert_eq!(source.names().unwrap(), ["c", "d"]);
    assert_eq!(source.select("d").unwrap().check(&Library).unwrap().inputs[0].name, "X");
    assert!(source.select("e").unwrap_err().to_string().contains("c, d"));
    assert!(parse(text("").as_bytes()).unwrap().select("any name").is_ok());
}

#[test]
fn one_text_may_define_64_compositions() {
    let many = |count: usize| -> String {
        (0..count).map(|n| format!("composition c{n}() => () {{}}\n")).collect()
    };
    assert_eq!(parse(many(64).as_bytes()).unwrap().names().unwrap().len(), 64);
    assert!(compile(many(65)).unwrap_err().to_string().contains("more than 64 compositions"));
}

#[test]
fn calls_that_can_never_start_and_requests_that_nobody_reads_are_left_out() {
    let called = |calls: &str| {
        let graph = compile(text(calls)).unwrap();
        let name = |callee| {
            if let Callee::Named(index) = callee { &graph.callees[index] } else { "latest" }
        };
        graph.blocks[0].steps.iter().map(|step| name(step.callee)).collect::<Vec<_>>().join(" ")
    };
    let cycle = "f(stdin = all Y) => (X = stdout); f(stdin = all X) => (Y = stdout);";
    assert_eq!(
        called(&format!("{cycle} f(stdin = all X) => (Out = stdout); pair() => ();")),
        "pair"
    );
    assert_eq!(called("f(stdin = all Out) => ();"), "");
    let fetch = "HTTP(requests = each X) => (Y = bodies); HTTP(requests = each A) => (X = bodies);";
    assert_eq!(called(fetch), "");
    assert_eq!(
        called(&format!("f(stdin = all Y) => (); {fetch}")),
        "system_HTTPEach system_HTTPEach f"
    );
}

#[test]
fn each_mistake_has_its_place_and_its_fix() {
    let join = |rest| text(&format!("pair(left = keyed A, right = {rest};"));
    for (text, line, parts) in [
        (text("f(stdin = A) => ();"), 3, ["expected how to split the set", "`anyKeyed`"]),
        (
            text("f(stdin = all A,) => ();"),
            3,
            ["expected a name, found `)`", "parameter = all set"],
        ),
        (text("") + ";", 3, ["found `;`", "with no `;` after it"]),
        (text("g() => ();"), 3, ["`g` is not declared", "function g("]),
        (text("f(stdn = all A) => ();"), 3, ["has no input `stdn`", "stdin"]),
        (text("f() => (X = stdout, Y = stdout);"), 3, ["binds more", "at most once"]),
        (text("f() => (X = out);"), 3, ["has no output `out`", "stdout"]),
        (text("f(stdin = all Ouy) => ();"), 3, ["nothing gives the set `Ouy`", "make it an input"]),
        (text("f() => (A = stdout);"), 3, ["is an input", "another name"]),
        (
            text("f() => (X = stdout); f() => (X = stdout);"),
            3,
            ["written twice", "it comes from here"],
        ),
        (join("each B) => () by left inner right"), 3, ["not split by key", "`keyed`"]),
        (join("anyKeyed B) => () by left full right"), 3, ["in another way", "for all"]),
        (join("keyed B) => () by left outer right"), 3, ["found `outer`", "`full`"]),
        (join("keyed B) => () by left inner left"), 3, ["joined twice", "once"]),
        (text("").replace("(A, B)", "(A, A)"), 3, ["listed twice", "remove one"]),
        (text("") + "composition c() => () {}", 3, ["defined twice", "rename"]),
        (
            text("").replace("left, right", "right, left"),
            1,
            ["other inputs", "function pair(left, right) => (both);"],
        ),
        (text("").replace("pair", "pari"), 1, ["unknown function", "did you mean `pair`"]),
        (
            "composition c() => () { f() => (); }\nfunction f(stdin) => (stdout);".into(),
            1,
            ["not declared", "before"],
        ),
        (
            (0..65).map(|n| format!("composition c{n}() => () {{}}\n")).collect(),
            65,
            ["more than 64", "split"],
        ),
    ] {
        let mistakes = compile(&text).unwrap_err();
        assert_eq!(mistakes.position().line, line, "{mistakes}");
        assert!(
            parts.iter().all(|part| mistakes.to_string().contains(part)),
            "{parts:?} in {mistakes}"
        );
    }
}

#[test]
fn fuzz_mutants_give_a_sound_graph_or_printable_diagnostics() {
    let seed = text(
        "pair ( left = keyed A , right = optional keyed X ) => ( Out = both ) by left full right ; \
         f ( stdin = anyEach B ) => ( X = stdout ) ; HTTP ( requests = all X ) => ( Out = bodies , Y = headers ) ;",
    );
    let kinds = [
        "A B X Y Out",
        "all each keyed anyEach anyKeyed",
        "inner left right full cross",
        "( ) , ; = 漢 \0 # }",
    ];
    let kinds = kinds.map(|kind| kind.split(' ').collect::<Vec<_>>());
    let mut tally = Tally::default();
    for mut round in rounds(10_000) {
        let mut words: Vec<_> = seed.split(' ').collect();
        for _ in 0..round.usize(1..6) {
            let at = round.usize(..words.len());
            if let Some(kind) = kinds.iter().find(|kind| kind.contains(&words[at])) {
                words[at] = *round.pick(kind);
            }
        }
        let text = words.join(" ");
        tally.count(is_accepted(&if round.bool() { round.mutant(text) } else { text.into() }));
    }
    tally.assert_both_sides();
}
