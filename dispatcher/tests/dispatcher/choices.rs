//! `if`, `or else` and `system_Call`.

use std::future::pending;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Exhausted, Object, ObjectId, Unloadable};
use dandelion_dispatcher::io::IoError;
use dandelion_dispatcher::{Code, Item, Set};

use crate::support::{Rig, Simple, assert_fails, builder, config, set, until};

/// An object that is never cached in memory. One with no text is missing.
#[derive(Debug)]
struct OnDisk(&'static str);

impl Object for OnDisk {
    fn id(&self) -> ObjectId {
        ObjectId::of(self.0.as_bytes())
    }

    fn size(&self) -> usize {
        self.0.len()
    }

    fn cached(&self, _: Range<usize>) -> Option<Item> {
        None
    }

    fn load(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let text = Some(&self.0[range]).filter(|text| !text.is_empty());
        text.map(Item::new).ok_or(Unloadable::Missing("it is gone".into()))
    }
}

fn reference(text: &'static str) -> Set {
    Item::of_object(Arc::new(OnDisk(text))).into()
}

#[tokio::test]
async fn only_the_branch_that_the_condition_picks_runs() {
    let rig = Rig::new(builder());
    rig.flow("main", r#"y = if x : obey(note("yes")) else : obey(note("no"))"#);
    let holding = [set(["1"]), set([" true\r\n"]), reference("true\n")];
    let failing =
        [set(["0"]), set(["false\n"]), set([""]), set([" \n"]), set([0; 0]), reference("0")];
    for (conditions, word) in [(&holding[..], "yes"), (&failing[..], "no")] {
        for condition in conditions {
            assert_eq!(rig.run("main", condition.clone()).await, Ok(set([word])));
            assert_eq!(rig.note.take(), [set([word])]);
        }
    }
    for (condition, shown) in
        [(set([2]), "`2`"), (set(["True"]), "`True`"), (set([1, 1]), "2 items")]
    {
        let words = format!("`main`, line 3: the condition of an `if` is {shown};");
        assert_fails(rig.run("main", condition).await, Code::InvalidComposition, &words);
    }
    assert_fails(rig.run("main", reference("")).await, Code::NotFound, "line 3: it is gone");
    assert_eq!(rig.note.calls(), 0);
}

#[tokio::test]
async fn a_fallback_takes_the_place_of_each_kind_of_failure() {
    for rig in Rig::each(|builder| builder) {
        let mut hasty = config();
        hasty.timeout = Duration::from_millis(50);
        rig.dispatcher.put_function("hasty", rig.binaries.obey.clone(), hasty).unwrap();
        rig.flow("deep", "y = for each i in x : obey(obey(i))");
        rig.flow("single", "ephemeral item one \n one = x \n y = one");
        for first in [
            r#"obey("exit")"#,
            r#"obey("crash")"#,
            r#"hasty("loop")"#,
            r#"note("refuse")"#,
            r#"deep(for each _ in x : "exit")"#,
            r#"obey("exit") or else obey("crash")"#,
            r#"(obey("exit") or else obey("crash"))"#,
            r#"system_Call("nothing", x)"#,
            "(if x : 1 else : 2)",
            "single(x)",
        ] {
            rig.flow("main", &format!("y = {first} or else obey(x)"));
            assert_eq!(rig.run("main", set(0..3)).await, Ok(set(0..3)), "{first}");
        }
        rig.flow("main", r#"y = for each i in x : obey(i) or else "instead""#);
        let y = rig.run("main", set(["a", "exit", "b", "crash"])).await;
        assert_eq!(y, Ok(set(["a", "instead", "b", "instead"])));
        rig.assert_all_is_freed().await;
    }
}

#[tokio::test]
async fn a_fallback_hides_no_limit_no_overload_and_nothing_outside_it() {
    // Named as a read, since a run that may have had an effect is never refused as overload.
    let crowded = Simple::named("system_HTTPGet", |_| async {
        Err(IoError::Exhausted(Exhausted { wanted: 1, limit: 2 }))
    });
    let rig = Rig::with(builder().data_budget(1 << 20), [crowded]);
    for (statements, code, words) in [
        ("y = system_HTTPGet(x) or else note(x)", Code::Overloaded, "data budget"),
        (r#"y = (for each _ in x : obey("grow")) or else note(x)"#, Code::LimitExceeded, "budget"),
        (
            r#"y = obey(z) or else note(x)
            z = obey("exit")"#,
            Code::FunctionExit,
            "line 4",
        ),
        (
            "ephemeral item z \n z = obey(x) or else note(1) \n y = z",
            Code::InvalidComposition,
            "`z`",
        ),
        (r#"y = obey("crash") or else obey("exit")"#, Code::FunctionExit, "code 3"),
    ] {
        rig.flow("main", statements);
        assert_fails(rig.run("main", set(0..10)).await, code, words);
    }
    assert_eq!(rig.note.calls(), 0);
}

#[tokio::test]
async fn the_calls_of_a_failed_branch_are_stopped_while_the_run_goes_on() {
    let token = Arc::new(());
    let weak = Arc::downgrade(&token);
    let hang = Simple::named("hang", move |_| {
        let held = weak.upgrade();
        async move {
            let _held = held;
            pending().await
        }
    });
    let rig = Rig::with(builder(), [hang]);
    // Endless calls fill both engines and all the room that the run has in their queue.
    let tried = r#"for each _ in x : obey("loop")
        for each _ in x : hang(1) or else note(1)
        y = gate("refuse")"#;
    rig.flow("tried", tried);
    rig.flow("main", "y = tried(x) or else hang(note(obey(x)))");
    let run = tokio::spawn(rig.run("main", set(0..20)));
    until(|| {
        Arc::strong_count(&token) == 21 && rig.dispatcher.usage().engine_time > Duration::ZERO
    })
    .await;
    rig.gate.open();
    until(|| rig.note.calls() == 1 && Arc::strong_count(&token) == 2).await;
    assert_eq!(rig.note.take(), [set(0..20)]);
    assert!(!run.is_finished());
    run.abort();
}

#[tokio::test]
async fn late_results_do_not_reach_the_frames_that_came_after() {
    let rig = Rig::new(builder());
    rig.flow(
        "tried",
        r#"y = for each _ in x : obey("late")
        note("refuse") after z
        z = obey(1)"#,
    );
    rig.flow("other", r#"y = for each i in x : obey(i)"#);
    rig.flow("main", "y = for each _ in x : tried(x) or else other(x)");
    rig.warm_up("obey").await;
    assert!(rig.run("main", set(0..60)).await == Ok(set((0..60).flat_map(|_| 0..60))));
}

#[tokio::test]
async fn a_set_of_names_says_what_runs() {
    let rig = Rig::new(builder());
    rig.function("a", &rig.binaries.mark_a);
    rig.function("b", &rig.binaries.mark_b);
    rig.flow("both", "y = b(a(x))");
    rig.flow("main", r#"y = for each name in obey(x) : system_Call(name, "-")"#);
    let target = rig.dispatcher.target("main").unwrap().timed(true);
    // The run keeps the names as they were.
    rig.flow("both", "y = x");
    let outcome = target.invoke([("x", set(["b\n", " both", "a"]))]).await.unwrap();
    assert_eq!(outcome.output("y"), Some(&set(["-b", "-ab", "-a"])));
    let mut timed: Vec<_> = outcome.steps().iter().map(|step| &step.function).collect();
    timed.sort_unstable();
    assert_eq!(timed, ["a", "a", "b", "b", "obey"]);

    rig.flow("main", r#"y = system_Call(x, "-")"#);
    assert_eq!(rig.run("main", reference("a\n")).await, Ok(set(["-a"])));
}

#[tokio::test]
async fn a_call_by_name_that_does_not_fit_is_explained() {
    let rig = Rig::new(builder());
    for (statement, code, words) in [
        // `obey` is not suggested, since the caller may not be allowed to list names.
        (
            r#"y = system_Call("obeys", x)"#,
            Code::NotFound,
            "called `obeys`; register it, or correct",
        ),
        (r#"y = system_Call("\xff\n\0", x)"#, Code::NotFound, r"\n\0`"),
        (r#"y = system_Call("note", x)"#, Code::InvalidRequest, "the built-in `note`"),
        ("y = system_Call(x, x)", Code::InvalidComposition, "one item as the name, but got 2"),
        (
            r#"y = system_Call("obey")"#,
            Code::InvalidComposition,
            "0 arguments to `obey`, whose inputs are: `x`",
        ),
        (r#"y, z = system_Call("obey", x)"#, Code::InvalidComposition, "2 results of `obey`"),
    ] {
        rig.flow("main", statement);
        assert_fails(rig.run("main", set(0..2)).await, code, words);
    }
    assert_eq!(rig.note.calls(), 0);
}
