//! The graph that each form of the language gives.

use dandelion_data::{Item, Set};
use dandelion_dsl::graph::{Port, Position, Shape};
use dandelion_dsl::{Callees, Signature, parse};

use crate::listing::listing;
use crate::{PAPER, compile};

/// The steps of `statements`, which may use three inputs.
fn steps(statements: &str) -> Vec<String> {
    let graph = compile(format!("input set xs, ys, z\n{statements}"));
    listing(&graph.unwrap_or_else(|diagnostics| panic!("{diagnostics}")))
}

#[test]
fn the_example_of_the_paper() {
    let graph = compile(PAPER).unwrap();
    assert_eq!(
        graph.inputs,
        [Port::new("eventPattern", Shape::Item), Port::new("serverList", Shape::Item)]
    );
    assert_eq!(graph.outputs, [Port::new("totalSum", Shape::Item)]);
    let expected = [
        "requestSet = makeGetRequests(serverList)",
        "logSet = system_HTTPGet($0) over requestSet",
        "partialSums = sumOccurance($0, eventPattern) over logSet",
        "totalSum = sumSet(partialSums)",
    ];
    assert_eq!(listing(&graph), expected);
    let positions: Vec<_> = graph.blocks[0].steps.iter().map(|step| step.position).collect();
    let expected = [(5, 14), (7, 5), (9, 5), (10, 12)];
    assert_eq!(positions, expected.map(|(line, column)| Position { line, column }));
}

#[test]
fn every_way_of_saving_gives_the_same_graph_and_lines() {
    let savings: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace(' ', "\t").into(),
        |text| text.trim_end().into(),
        |text| text.replace('\n', " # “é” (\"\n").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect()
        },
    ];
    for save in savings {
        assert_eq!(compile(save(PAPER)).unwrap(), compile(PAPER).unwrap());
        let mistake = compile(save(&PAPER.replace("(log,", "(lgo,"))).unwrap_err();
        assert_eq!(mistake.position(), Position { line: 9, column: 18 });
    }
    assert_eq!(parse(&savings[6](PAPER)).unwrap().text(), PAPER);
}

/// Data folders of the first release may hold texts with a NUL in a comment or a literal.
#[test]
fn a_stored_text_may_hold_a_nul() {
    let text = "output item y # \0\ny = \"a\0b\"";
    assert!(parse(text.as_bytes()).unwrap_err().to_string().contains("line 1 holds a NUL"));
    assert_eq!(dandelion_dsl::parse_decoded(text).unwrap().text(), text);
}

#[test]
fn results_go_by_position_and_may_be_dropped() {
    for statement in ["a, b, c = split(z)", "_, b, _ = split(z)", "a = split(z)", "store(z)"] {
        assert_eq!(steps(statement), [statement]);
    }
}

#[test]
fn a_nested_call_stands_for_its_first_result() {
    assert_eq!(
        steps("y = pair(split(z), (f(now())))"),
        ["%4 = split(z)", "%6 = now()", "%5 = f(%6)", "y = pair(%4, %5)"]
    );
}

#[test]
fn variables_and_literals_can_be_assigned() {
    assert_eq!(
        steps("a = z\nb = \"# text\"\nc = pair(007, -1)"),
        ["a = identity(z)", "b = identity([# text])", "c = pair([007], [-1])"]
    );
}

#[test]
fn a_literal_is_one_unnamed_item_of_any_bytes() {
    let constant = |written: &str| -> Set {
        let graph = compile(format!("store(\"{written}\")")).unwrap();
        graph.blocks[0].variables[0].constant.clone().unwrap()
    };
    assert_eq!(constant(""), Item::new("").into());
    assert_eq!(constant(r#"\n\t\r\0\\\"é\u{e9}\u{1F33C}"#), Item::new("\n\t\r\0\\\"éé🌼").into());
    let escapes: String = (0..=255).map(|byte| format!("\\x{byte:02x}")).collect();
    assert_eq!(constant(&escapes), Item::new(Vec::from_iter(0..=255)).into());
}

#[test]
fn a_loop_over_one_call_is_one_step() {
    for (value, step) in [
        ("x in xs : pair(x, \"t\")", "pair($0, [t]) over xs"),
        ("x in xs : x", "identity($0) over xs"),
        ("_ in xs : 1", "identity([1]) over xs"),
        ("x in xs, y in ys : pair(y, x)", "pair($1, $0) over xs over ys"),
        ("group a in xs by key : pair(z, a)", "pair(z, $0) over xs by Key"),
        ("group a in xs, b in ys by name inner : f(b)", "f($1) over xs Inner ys by Name"),
        ("group a in xs, b in ys by key left : f(a)", "f($0) over xs Left ys by Key"),
        ("group a in xs, b in ys by key right : f(a)", "f($0) over xs Right ys by Key"),
        (
            "group a in xs, b in ys, c in z by key full : f(c)",
            "f($2) over xs Full ys Full z by Key",
        ),
        ("x in xs, group a in ys by key, c in z : f(c)", "f($2) over xs over ys by Key over z"),
    ] {
        assert_eq!(steps(&format!("r = for each {value}")), [format!("r = {step}")]);
    }
}

#[test]
fn the_set_of_a_loop_is_computed_once_and_its_body_in_each_iteration() {
    let expected = [
        "%4 = g(xs)",
        "r = #1($0, z) over %4",
        "#1(x, z) => (%2)",
        "%3 = now()",
        "%4 = pair(z, z)",
        "%2 = pair(%3, %4)",
    ];
    assert_eq!(steps("r = for each x in g(xs) : pair(now(), pair(z, z))"), expected);
}

#[test]
fn a_block_gives_only_the_results_that_are_kept() {
    assert_eq!(
        steps("a, _, c = for each x in xs : split(f(x))"),
        ["a, c = #1($0) over xs", "#1(x) => (%1, %2)", "%3 = f(x)", "%1, _, %2 = split(%3)"]
    );
    assert_eq!(
        steps("for each x in xs : store(f(x))"),
        ["#1($0) over xs", "#1(x) => ()", "%1 = f(x)", "store(%1)"]
    );
}

#[test]
fn outer_variables_are_captured_through_nested_loops() {
    let expected = [
        "r = #2($0, ys, z) over xs",
        "#1(b, a, z) => (%3)",
        "%3 = pair(a, z) over b",
        "#2(a, ys, z) => (%3)",
        "%3 = #1($0, a, z) over ys by Key",
    ];
    let nested = "r = for each a in xs : for each group b in ys by key : for each c in b :";
    assert_eq!(steps(&format!("{nested} pair(a, z)")), expected);
}

#[test]
fn a_loop_may_be_an_argument() {
    assert_eq!(
        steps("r = pair(for each x in xs : f(x), (for each x in ys : g(x)))"),
        ["%4 = f($0) over xs", "%5 = g($0) over ys", "r = pair(%4, %5)"]
    );
}

#[test]
fn after_holds_back_every_step_of_its_statement() {
    assert_eq!(steps("store(z) after xs, ys"), ["store(z) after xs, ys"]);
    assert_eq!(
        steps("for each x in now() : f(x) after t\nt = f(z)"),
        ["t = f(z)", "%4 = now() after t", "f($0) over %4 after t"]
    );
    assert_eq!(
        steps("store(now()) after xs, ys"),
        ["%5 = identity([]) after xs, ys", "%3 = now() after %5", "store(%3) after %5"]
    );
}

#[test]
fn steps_keep_their_order_unless_they_must_wait() {
    assert_eq!(
        steps("a = f(c)\nb = f(z)\nc = f(z)\nd = f(z)"),
        ["b = f(z)", "c = f(z)", "a = f(c)", "d = f(z)"]
    );
}

#[test]
fn an_unfinished_statement_goes_on() {
    let broken = "input set p,\n q\na,\n b =\n # why\n\n for each x in xs,\n y in ys :\n \
                  split(\n pair(p\n, q,\n)\n) after z,\n q";
    let whole = "input set p, q\na, b = for each x in xs, y in ys : split(pair(p, q)) after z, q";
    assert_eq!(steps(broken), steps(whole));
}

#[test]
fn keywords_are_names_wherever_a_name_can_stand() {
    let words = "input output ephemeral item set for each in group by key name inner left right \
                 full after reduce over or two-words _x";
    for word in words.split(' ') {
        let text = format!(
            "output set {word}\n{word} = z\na = {word} after {word}\n\
             b = for each group g in {word} by key : {word}"
        );
        let expected = [
            format!("{word} = identity(z)"),
            format!("a = identity({word}) after {word}"),
            format!("b = identity({word}) over {word} by Key"),
        ];
        assert_eq!(steps(&text), expected);
        assert_eq!(steps(&format!("for each\t{word} in xs : f({word})")), ["f($0) over xs"]);
    }
    for statement in ["input(z)", "y = reduce(z)", "for(z)", "word-count(z)", "f = f(z)"] {
        assert_eq!(steps(statement), [statement]);
    }
}

#[test]
fn an_input_may_pass_through_and_the_stricter_shape_holds() {
    let graph = compile("output item b\nephemeral item unused\ninput set a, b").unwrap();
    assert_eq!(graph.inputs, [Port::new("a", Shape::Set), Port::new("b", Shape::Set)]);
    let main = &graph.blocks[0];
    let shapes: Vec<_> = main.variables.iter().map(|variable| variable.shape).collect();
    assert_eq!((shapes, &main.results), (vec![Shape::Set, Shape::Item], &vec![1]));
}

#[test]
fn ports_are_known_before_checking_so_a_composition_can_call_itself() {
    struct Only(Signature);
    impl Callees for Only {
        fn signature(&self, _: &str) -> Option<Signature> {
            Some(self.0.clone())
        }
        fn names(&self) -> Vec<String> {
            Vec::new()
        }
    }
    let source = parse(b"input set xs\noutput set ys\nys = for each x in xs : me(me(x))").unwrap();
    let names = |ports: Vec<Port>| ports.into_iter().map(|port| port.name).collect();
    let me = Only(Signature { inputs: names(source.inputs()), outputs: names(source.outputs()) });
    assert_eq!(source.check(&me).unwrap().callees, ["me"]);
}

#[test]
fn each_branch_is_a_block_with_its_own_arguments() {
    let expected = [
        "%4 = f(z)",
        "a = if #1 else #2(%4, xs, ys)",
        "#1(xs, ys) => (%2)",
        "%3 = g(xs)",
        "%2 = f(%3)",
        "#2(xs, ys) => (%2)",
        "%2 = identity(ys)",
    ];
    assert_eq!(steps("a = if f(z) : f(g(xs)) else : ys"), expected);
    assert_eq!(steps("a = if f(z) :\n f(g(xs))\n\n # no\nelse :\n ys"), expected);
}

#[test]
fn a_fallback_belongs_to_the_nearest_value() {
    let expected = [
        "a = #3($0) over xs",
        "#1(x) => (%1)",
        "_, %1 = split(x)",
        "#2(x) => (%1)",
        "_, %1 = call([g], x)",
        "#3(x) => (%1)",
        "%1 = #1 or else #2(x)",
    ];
    for gap in [" or else ", "\n or else ", " or else\n"] {
        let text = format!("_, a = for each x in xs : split(x){gap}system_Call(\"g\", x)");
        assert_eq!(steps(&text), expected);
    }
    assert_eq!(steps("a = reduce pair over f(xs) or else z")[0], "a = #1 or else #2(xs, z)");
}

#[test]
fn a_reduction_takes_any_value_and_its_words_stay_names() {
    let expected = ["%4 = f($0) over xs", "a = reduce pair(%4)"];
    assert_eq!(steps("a = reduce pair over for each x in xs : f(x)"), expected);
    let expected = ["over = reduce(xs)", "or = reduce pair(over)", "reduce = identity(or)"];
    assert_eq!(steps("over = reduce(xs)\nor = reduce pair over over\nreduce = or"), expected);
}
