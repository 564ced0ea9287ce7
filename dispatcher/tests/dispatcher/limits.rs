//! Runs that ask for too much end with an error, and meanwhile share their thread.

use std::future::poll_fn;
use std::pin::pin;

use dandelion_dispatcher::limits::{MAX_CALLS, MAX_DEPTH, MAX_IO_CALLS, MAX_NAMES};
use dandelion_dispatcher::{App, Code, Error, Item, Set};

use crate::support::{Rig, assert_fails, begin, builder, flow, set, until};

#[track_caller]
fn assert_exceeds(result: Result<Set, Error>, what: &str) {
    assert_fails(result, Code::LimitExceeded, what);
}

/// How many times a run that succeeds lets go of its thread.
async fn yields(run: impl Future<Output = Result<Set, Error>>) -> usize {
    let (mut run, mut polls) = (pin!(run), 0);
    poll_fn(|context| {
        polls += 1;
        run.as_mut().poll(context)
    })
    .await
    .unwrap();
    polls - 1
}

#[tokio::test]
async fn compositions_nest_exactly_to_the_limit() {
    let (rig, mut app) = (Rig::new(builder()), App::default());
    app.add_composition("depth1", flow("y = obey(x)"));
    for depth in 1..=MAX_DEPTH {
        let text = flow(&format!("y = for each i in x : obey(depth{depth}(i))"));
        app.add_composition(&format!("depth{}", depth + 1), text);
    }
    rig.dispatcher.put_app("tower", app).unwrap();
    assert_eq!(rig.run(&format!("depth{MAX_DEPTH}"), set([1])).await, Ok(set([1])));
    assert_exceeds(rig.run(&format!("depth{}", MAX_DEPTH + 1), set([1])).await, "deep");
}

#[tokio::test]
async fn runaway_recursion_ends() {
    let rig = Rig::new(builder());
    for statements in [
        "y = obey(main(x))",
        "y = obey(if 1 : main(x) else : x)",
        "y = main(x) or else x",
        "main(x) \n y = main(x)",
        "y = for each i in x : main(x)",
        "y = for each i in x : main(obey(x))",
        "y = for each i in x : main(note(x))",
    ] {
        rig.flow("main", statements);
        assert_exceeds(rig.run("main", set(0..2)).await, "deep");
    }
}

#[tokio::test]
async fn runaway_tail_calls_run_out_of_calls_and_of_nothing_else() {
    let rig = Rig::new(builder());
    // The loop is counted at once, which leaves a test's worth of calls to the rest.
    let x = set(0..(MAX_CALLS - 10 * MAX_DEPTH).isqrt());
    for statements in [
        "y = spin(x)",
        "y = if 1 : spin(x) else : x",
        "y = system_Call(\"spin\", x)",
        "y = (if 2 : x else : x) or else spin(x)",
        "obey(x) \n y = spin(x)",
    ] {
        rig.flow("spin", statements);
        rig.flow("main", "for each a in x, b in x : gate(a) \n y = spin(1)");
        assert_exceeds(rig.run("main", x.clone()).await, "would make more than");
    }
}

#[tokio::test]
async fn the_frames_of_deep_recursion_are_held_to_the_budget() {
    let rig = Rig::new(builder().data_budget(8 << 20));
    let copies: String = (0..100).map(|n| format!("v{n} = y \n")).collect();
    rig.flow("main", &format!("{copies} y = main(x)"));
    assert_exceeds(rig.run("main", set([1])).await, "data budget");
}

#[tokio::test]
async fn too_many_calls_are_refused_before_they_are_made() {
    let rig = Rig::new(builder());
    // The second count overflows a `usize`.
    for axes in ["a in x, b in x", "a in x, b in x, c in x, d in x, e in x, f in x"] {
        rig.flow("main", &format!("y = for each {axes} : note(a)"));
        assert_exceeds(rig.run("main", set(0..=MAX_CALLS.isqrt())).await, "calls");
    }
    assert_eq!(rig.note.calls(), 0);
}

#[tokio::test]
async fn a_run_may_make_exactly_as_many_calls_as_the_limit() {
    let rig = Rig::new(builder());
    let axes = ["a", "b", "c", "d", "e", "f", "g"].map(|name| format!("{name} in x")).join(", ");
    assert_eq!(10_usize.pow(7), MAX_CALLS);
    rig.flow("main", &format!("y = for each {axes} : gate(a)"));
    tokio::select! {
        result = rig.run("main", set(0..10)) => panic!("{result:?}"),
        () = until(|| rig.gate.calls() > 0) => {}
    }
    rig.flow("main", &format!("note(x) \n y = for each {axes} : gate(a)"));
    assert_exceeds(rig.run("main", set(0..10)).await, "would make more than");
}

#[test]
fn names_may_be_registered_exactly_to_the_limit() {
    let (rig, mut app) = (Rig::new(builder()), App::default());
    let taken = rig.dispatcher.functions().len() + rig.dispatcher.compositions().len();
    for number in taken..MAX_NAMES {
        app.add_composition(&format!("n{number}"), flow("y = x"));
    }
    rig.dispatcher.put_app("crowd", app).unwrap();
    let error = rig.dispatcher.put_composition("more", flow("y = x")).unwrap_err();
    assert_eq!(error.code(), Code::LimitExceeded, "{error}");
    rig.dispatcher.delete_app("crowd").unwrap();
    rig.dispatcher.put_composition("more", flow("y = x")).unwrap();
}

#[tokio::test]
async fn exponential_recursion_within_the_depth_runs_out_of_calls() {
    let (rig, mut app) = (Rig::new(builder()), App::default());
    app.add_composition("twice0", flow("y = x"));
    for level in 0..100 {
        let text = flow(&format!("twice{level}(x) \n y = twice{level}(x)"));
        app.add_composition(&format!("twice{}", level + 1), text);
    }
    // The loop is counted at once, which leaves a test's worth of calls to the rest.
    app.add_composition("main", flow("for each a in x, b in x : gate(a) \n y = twice100(1)"));
    rig.dispatcher.put_app("tree", app).unwrap();
    assert_exceeds(rig.run("main", set(0..(MAX_CALLS - 100_000).isqrt())).await, "calls");
}

#[tokio::test]
async fn io_calls_beyond_the_limit_wait() {
    let rig = Rig::new(builder());
    rig.flow("main", "y = for each i in x : gate(i)");
    let x = set(0..MAX_IO_CALLS + 10);
    let run = tokio::spawn(rig.run("main", x.clone()));
    until(|| rig.gate.calls() >= MAX_IO_CALLS).await;
    rig.assert_works().await;
    assert_eq!(rig.gate.calls(), MAX_IO_CALLS);
    rig.gate.open();
    assert!(run.await.unwrap() == Ok(x));
}

#[tokio::test]
async fn the_data_budget_is_shared_and_given_back() {
    let rig = Rig::new(builder().data_budget(1 << 20));
    let zeros = |size| Set::from(Item::new(vec![0; size]));
    assert_exceeds(rig.run("obey", zeros(1 << 20)).await, "data budget");
    rig.flow("main", "y = for each i in x : obey(i)");
    assert_exceeds(rig.run("main", set(["grow"; 100])).await, "data budget");

    let holder = begin(rig.run("gate", zeros(600 << 10)));
    assert_eq!(rig.run("obey", zeros(600 << 10)).await.unwrap_err().code(), Code::Overloaded);
    drop(holder);
    assert!(rig.run("obey", zeros(600 << 10)).await.is_ok());
    rig.assert_all_is_freed().await;
}

#[tokio::test]
async fn a_run_that_has_had_an_effect_is_not_told_to_try_again() {
    let rig = Rig::new(builder().data_budget(1 << 20));
    let zeros = |size| Set::from(Item::new(vec![0; size]));
    let _holder = begin(rig.run("gate", zeros(600 << 10)));
    for (first, code) in [
        (r#"system_JSONGet("n")"#, Code::Overloaded),
        (r#"system_JSONIncrement("n", "", 1)"#, Code::LimitExceeded),
    ] {
        // The read keeps the two calls from forming a chain, within which `b` would take no room.
        let rest = "b = obey(x) after a\nc = system_JSONGet(\"n\") after b\ny = obey(x) after c";
        rig.flow("main", &format!("a = {first}\n{rest}"));
        assert_eq!(rig.run("main", zeros(300 << 10)).await.unwrap_err().code(), code, "{first}");
    }
}

#[tokio::test]
async fn sets_that_double_without_a_call_are_held_to_the_budget() {
    let rig = Rig::new(builder().data_budget(8 << 20));
    // All of it is freed again, so only a check along the way can notice.
    let steps = (0..20).map(|n| format!("v{} = for each _ in x : v{n}\n", n + 1));
    rig.flow("main", &format!("v0 = 1 \n y = 1 \n {}", steps.collect::<String>()));
    assert_exceeds(rig.run("main", set(0..2)).await, "data budget");
}

#[tokio::test]
async fn the_groups_of_loops_under_way_are_held_to_the_budget() {
    let rig = Rig::new(builder().data_budget(8 << 20));
    rig.flow("main", "y = for each i in x : for each group g in x by key : gate(1)");
    let mut run = pin!(rig.run("main", set(0..1000)));
    tokio::select! {
        result = &mut run => assert_exceeds(result, "data budget"),
        () = until(|| rig.gate.calls() == 1000) => panic!("a million items are kept uncounted"),
    }
}

#[tokio::test]
async fn a_loop_finishes_its_iterations_before_their_data_piles_up() {
    for rig in Rig::each(|builder| builder.engines(1).data_budget(64 << 20)) {
        // `a` has two readers, so it has to leave the engine.
        rig.flow("body", "a = obey(x) \n obey(a) \n y = obey(a)");
        rig.flow("main", "y = for each i in x : body(i)");
        assert_eq!(rig.run("main", set(["grow"; 400])).await, Ok(set([""; 400])));
    }
}

#[tokio::test]
async fn a_run_that_never_has_to_wait_still_yields() {
    let rig = Rig::new(builder());
    let copies: String = (0..50).map(|n| format!("v{n} = x \n")).collect();
    let sorts = "for each group a in x, b in none by key inner : note(a) \n".repeat(50);
    for statements in [
        "y = for each i in x : i",
        "y = for each i in x : note(i)",
        &format!("{copies} y = x"),
        &format!("input set none \n {sorts} y = x"),
    ] {
        rig.dispatcher.delete_composition("main").ok();
        rig.flow("main", statements);
        assert!(yields(rig.run("main", set(0..50_000))).await >= 10, "{statements}");
    }
}

#[test]
fn there_may_be_1_to_1024_engines() {
    // The backend is the next mistake, which saves starting a thousand threads.
    for (count, is_refused) in [(0, true), (1, false), (1024, false), (1025, true)] {
        let error = builder().engines(count).backend("nothing").build().err().unwrap();
        assert_eq!(error.detail().contains("between 1 and 1024"), is_refused, "{count}: {error}");
    }
}
