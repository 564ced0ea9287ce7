//! Compositions in the reference implementation's language: which calls they make, and what they give.

use std::num::NonZero;
use std::sync::Arc;

use dandelion_dispatcher::io::{IoCall, IoFunction, IoFuture};
use dandelion_dispatcher::{Builder, Code, Dispatcher, Item, Set};
use dandelion_registry::SetOptions;
use dandelion_service::reference::Identifier;
use dandelion_service::{AnySharding, BuilderExt, reference};

use crate::support::{Rig, bounded, builder, config, set};

const DECLARED: &str = "function show(a, b, c) => (shown); function obey(x) => (y);";

/// Gives one item, with no name or key, that lists the bytes of each input: `1 2||x`.
struct Show;

impl IoFunction for Show {
    fn name(&self) -> &str {
        "show"
    }

    fn inputs(&self) -> &[&str] {
        &["a", "b", "c"]
    }

    fn outputs(&self) -> &[&str] {
        &["shown"]
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        let shown =
            call.inputs.iter().map(|set| texts(set).join(" ")).collect::<Vec<_>>().join("|");
        Box::pin(async { Ok(vec![Item::new(shown).into()]) })
    }
}

fn texts(set: &Set) -> Vec<String> {
    set.iter().map(|item| String::from_utf8_lossy(item.data()).into()).collect()
}

fn dispatcher(builder: Builder) -> Dispatcher {
    Rig::new(builder.io_functions([Arc::new(Show) as _])).dispatcher
}

/// An item for each word, whose key is its first digit.
fn keyed(words: &str) -> Set {
    let item = |word: &str| {
        Item::new(word.to_owned()).with_name(word).with_key(word[..1].parse().unwrap_or(0))
    };
    words.split_whitespace().map(item).collect()
}

async fn run(dispatcher: &Dispatcher, calls: &str, inputs: [&str; 3]) -> Set {
    let text = format!("{DECLARED} composition c(A, B, C) => (Out) {{ {calls} }}");
    let target = reference::inline(dispatcher, &text).unwrap();
    let outcome = bounded(target.invoke(["A", "B", "C"].into_iter().zip(inputs.map(keyed)))).await;
    outcome.unwrap().output("Out").unwrap().clone()
}

/// The calls of `show` with these bindings and this ending, in order.
async fn calls(dispatcher: &Dispatcher, bindings: &str, by: &str, inputs: [&str; 3]) -> String {
    texts(&run(dispatcher, &format!("show({bindings}) => (Out = shown) {by};"), inputs).await)
        .join(", ")
}

#[tokio::test]
async fn each_keyword_splits_as_it_should() {
    let dispatcher = dispatcher(builder());
    for (bindings, inputs, expected) in [
        ("a = all A", ["2 1", "", ""], "2 1||"),
        ("a = each A", ["2 1", "", ""], "2||, 1||"),
        ("a = keyed A", ["2a 1 2b", "", ""], "1||, 2a 2b||"),
        (
            "a = each A, b = all B, c = each C",
            ["1 2", "x y", "3 4"],
            "1|x y|3, 1|x y|4, 2|x y|3, 2|x y|4",
        ),
        ("a = each A, b = keyed B", ["x y", "1 2", ""], "x|1|, y|1|, x|2|, y|2|"),
        ("a = keyed A, b = keyed B", ["1 2", "1", ""], "1|1|, 2|1|"),
        ("a = each A, a = all B", ["1 2", "x y", ""], "x y||"),
        ("", ["1", "", ""], "||"),
        ("a = each A, c = all C", ["1 2", "", ""], ""),
        ("a = each A, b = optional each B, c = optional keyed C", ["1 2", "", ""], "1||, 2||"),
        ("a = optional all A, b = optional anyEach B", ["", "", ""], "||"),
        ("a = anyEach A", ["1 2 3 4 5", "", ""], "1 2 3||, 4 5||"),
        ("a = anyKeyed A", ["3 1a 2 1b", "", ""], "1a 1b 2||, 3||"),
        ("a = anyEach A, b = anyEach B", ["1 2", "3 4", ""], "1|3 4|, 2|3 4|"),
    ] {
        assert_eq!(
            calls(&dispatcher, bindings, "", inputs).await,
            expected,
            "{bindings} on {inputs:?}"
        );
    }
}

#[tokio::test]
async fn any_goes_by_the_mode_and_by_the_least_that_a_function_wants() {
    let three = AnySharding::Fixed(NonZero::new(3).unwrap());
    for (mode, expected) in [(AnySharding::Max, "1||, 2||, 3||, 4||"), (three, "1 2||, 3||, 4||")] {
        let dispatcher = dispatcher(builder().any_sharding(mode));
        assert_eq!(calls(&dispatcher, "a = anyEach A", "", ["1 2 3 4", "", ""]).await, expected);
    }

    let rig = Rig::new(builder().any_sharding(AnySharding::Max));
    for (least, expected) in [(0, 6), (2, 3), (100, 1)] {
        let mut config = config();
        SetOptions::of_mut(&mut config).least_bytes.insert("x".into(), least);
        rig.dispatcher.put_function("one", rig.binaries.one.clone(), config).unwrap();
        let text =
            "function one(x) => (y); composition c(x) => (y) { one(x = anyEach x) => (y = y); }";
        rig.dispatcher.put_composition("c", text).unwrap();
        assert_eq!(rig.run("c", set(1..=6)).await.unwrap().len(), expected);
    }
}

#[tokio::test]
async fn joins_agree_with_a_model_on_all_pairs_of_key_sets() {
    let dispatcher = dispatcher(builder());
    // Descending, and with two items for key 1.
    let words = |keys: u32, side: &str| {
        let present = [3, 1, 2, 1, 0].into_iter().filter(|key| keys >> key & 1 == 1);
        present.map(|key| format!("{key}{side}")).collect::<Vec<_>>().join(" ")
    };
    let mut pairs = 0;
    for (left, right) in (1..16).flat_map(|left| (1..16).map(move |right| (left, right))) {
        for (join, kept) in
            [("inner", left & right), ("left", left), ("right", right), ("full", left | right)]
        {
            let keys = (0..4).map(|key| 1 << key).filter(|key| kept & key != 0);
            let expected: Vec<_> = keys
                .map(|key| format!("{}|{}|x", words(left & key, "l"), words(right & key, "r")))
                .collect();
            let (by, inputs) =
                (format!("by a {join} b"), [&*words(left, "l"), &words(right, "r"), "x"]);
            let made = calls(&dispatcher, "a = keyed A, b = keyed B, c = all C", &by, inputs).await;
            assert_eq!(made, expected.join(", "), "{by} on {inputs:?}");
        }
        pairs += 1;
    }
    assert_eq!(pairs, 225);
}

#[tokio::test]
async fn joins_of_optional_merged_and_several_sides() {
    let dispatcher = dispatcher(builder());
    let optional = "a = optional keyed A, b = optional keyed B";
    for (join, without_left) in
        [("inner", ""), ("left", ""), ("right", "|1|, |2|"), ("full", "|1|, |2|")]
    {
        let by = format!("by a {join} b");
        assert_eq!(calls(&dispatcher, optional, &by, ["1 2", "", ""]).await, "1||, 2||", "{by}");
        assert_eq!(calls(&dispatcher, optional, &by, ["", "1 2", ""]).await, without_left, "{by}");
        assert_eq!(
            calls(&dispatcher, "a = keyed A, b = keyed B", &by, ["1 2", "", ""]).await,
            "",
            "{by}"
        );
    }
    let three = "a = keyed A, b = keyed B, c = keyed C";
    for (bindings, by, expected) in [
        (three, "by a inner b full c", "||1, 2|2|, ||3"),
        (three, "by c left a", "1|2|1, 1|3|1, |2|3, |3|3"),
        (three, "by a inner b cross c", "2|2|1, 2|2|3"),
        ("a = keyed A, b = all B", "by b", "1|2 3|, 2|2 3|"),
        ("a = anyKeyed A, b = anyKeyed B", "by a full b", "1 2|2|, |3|"),
    ] {
        assert_eq!(calls(&dispatcher, bindings, by, ["1 2", "2 3", "1 3"]).await, expected, "{by}");
    }
}

#[tokio::test]
async fn results_are_sorted_by_key_and_take_nothing_from_their_shard() {
    let dispatcher = dispatcher(builder());
    let inputs = ["2a 1 2b", "", ""];
    assert_eq!(run(&dispatcher, "obey(x = each A) => (Out = y);", inputs).await, keyed("1 2a 2b"));
    let shown = run(&dispatcher, "show(a = keyed A) => (Out = shown);", inputs).await;
    assert_eq!(shown, set(["1||", "2a 2b||"]));
}

#[tokio::test]
async fn skipping_cascades_and_the_call_that_ran_gives_a_shared_output() {
    let dispatcher = dispatcher(builder());
    let branches = "show(b = all X) => (Out = shown); show(c = all C) => (Out = shown); show(a = all A) => (X = shown);";
    for (inputs, expected) in [
        (["1", "", ""], &["|1|||"][..]),
        (["", "", "3"], &["||3"]),
        (["1", "", "3"], &["|1|||"]),
        ([""; 3], &[]),
    ] {
        assert_eq!(texts(&run(&dispatcher, branches, inputs).await), expected, "{inputs:?}");
    }
}

#[tokio::test]
async fn a_failure_ends_the_run_even_if_its_result_is_unused() {
    let rig = Rig::new(builder());
    let text =
        "function note(x) => (y, new);\ncomposition c(x) => (x) {\n note(x = each x) => (); }";
    let target = reference::inline(&rig.dispatcher, text).unwrap();
    let error = target.invoke([("x", set(["fine", "refuse"]))]).await.unwrap_err();
    assert_eq!((error.code(), error.line()), (Code::IoFailed, Some(3)));
}

#[tokio::test]
async fn both_languages_call_each_other_and_all_of_it_outlasts_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(builder().data_dir(folder.path()));
    let mut config = config();
    SetOptions::of_mut(&mut config).fixed.insert("x".into(), keyed("always"));
    SetOptions::of_mut(&mut config).labels.insert("y".into(), "the result".into());
    rig.dispatcher.put_function("constant", rig.binaries.obey.clone(), config.clone()).unwrap();
    rig.flow("inner", "y = for each one in x : constant(one)");
    let text = "function inner(x) => (y);
        composition outer(x) => (y, x) { inner(x = each x) => (y = y); }
        composition nothing() => (y) {}";
    reference::register(&rig.dispatcher, text).unwrap();
    rig.flow("outermost", "y = outer(x)");
    assert_eq!(rig.dispatcher.delete_composition("inner").unwrap_err().code(), Code::Conflict);

    drop(rig);
    let rig = Rig::new(builder().data_dir(folder.path()));
    assert_eq!(rig.dispatcher.function("constant").unwrap().config, config);
    assert_eq!(rig.run("outermost", set(["a", "b"])).await.unwrap(), keyed("always always"));
    let [outer, nothing] = ["outer", "nothing"].map(|name| rig.dispatcher.target(name).unwrap());
    assert_eq!(
        [0, 1].map(|output| reference::identifier(&outer, output)),
        [Identifier::Label("the result"), Identifier::OfInput(0)]
    );
    assert!(nothing.invoke::<&str>([]).await.unwrap().output("y").unwrap().is_empty());
}

#[test]
fn a_text_is_registered_whole_or_not_at_all() {
    let dispatcher = dispatcher(builder());
    for (text, is_fine) in
        [("", true), (DECLARED, true), ("function none() => ();", false), ("input set x", false)]
    {
        assert_eq!(reference::register(&dispatcher, text).is_ok(), is_fine, "{text}");
    }
    let text = "composition good() => () {} composition bad() => () { show() => (); }";
    assert_eq!(
        reference::register(&dispatcher, text).unwrap_err().code(),
        Code::InvalidComposition
    );
    assert!(dispatcher.compositions().is_empty());
    assert!(
        reference::inline(&dispatcher, text).err().unwrap().to_string().contains("exactly one")
    );
}
