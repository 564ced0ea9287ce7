//! What must overlap, what must wait, and what must stop. An endless call has no deadline to speak
//! of here, so whatever is stuck behind one hangs.

use std::time::Duration;

use dandelion_dispatcher::Code;
use dandelion_service::TargetExt;
use futures_util::future::join_all;

use crate::support::{Rig, begin, builder, set, until};

#[tokio::test]
async fn branches_and_iterations_use_all_engines_also_when_short_calls_turn_long() {
    for rig in Rig::each(|builder| builder.engines(3)) {
        rig.flow("iterations", "y = for each i in x : obey(i)");
        rig.flow("bodies", "y = for each i in x : obey(obey(i))");
        rig.flow("branches", "obey(\"loop\") \n y = obey(\"exit\") \n obey(\"loop\")");
        for name in ["iterations", "bodies", "branches"].repeat(2) {
            // The last call is reached only if the first two each have an engine of their own.
            let error = rig.run(name, set(["loop", "loop", "exit"])).await.unwrap_err();
            assert_eq!(error.code(), Code::FunctionExit);
            rig.function("obey", &rig.binaries.obey);
            rig.warm_up("obey").await;
        }
    }
}

#[tokio::test]
async fn short_runs_finish_while_endless_ones_hold_the_other_engines() {
    for rig in Rig::each(|builder| builder.engines(3)) {
        rig.warm_up("obey").await;
        // Queued together, so that they may well share a batch.
        let endless = || rig.run("obey", set(["loop"]));
        tokio::select! {
            biased;
            _ = join_all([endless(), endless()]) => panic!("an endless run has ended"),
            _ = join_all((0..20).map(|_| rig.assert_works())) => {}
        }
    }
}

#[tokio::test]
async fn waiting_on_io_holds_no_engine() {
    for rig in Rig::each(|builder| builder.engines(1)) {
        rig.flow("main", "y = obey(gate(obey(x)))");
        let runs: Vec<_> = (0..1024).map(|n| tokio::spawn(rig.run("main", set([n])))).collect();
        until(|| rig.gate.calls() == 1024).await;
        rig.assert_works().await;
        rig.gate.open();
        for (n, run) in runs.into_iter().enumerate() {
            assert_eq!(run.await.unwrap(), Ok(set([n])));
        }
    }
}

#[tokio::test]
async fn after_holds_back_a_whole_statement_and_a_run_waits_for_unused_io() {
    let rig = Rig::new(builder());
    rig.flow("main", "y = x \n opened = gate(x) \n obey(note(x)) after opened");
    let run = begin(rig.run("main", set([1])));
    assert_eq!((rig.gate.calls(), rig.note.calls()), (1, 0));
    rig.gate.open();
    assert_eq!(run.await, Ok(set([1])));
    assert_eq!(rig.note.calls(), 1);
}

#[tokio::test]
async fn a_failure_stops_the_rest_of_its_run() {
    for (failing, word, code) in
        [("obey", "exit", Code::FunctionExit), ("note", "refuse", Code::IoFailed)]
    {
        for rig in Rig::each(|builder| builder) {
            let statements =
                format!("obey(\"loop\") \n gate(gate(1)) \n y = gate({failing}(obey(x)))");
            rig.flow("main", &statements);
            assert_eq!(rig.run("main", set([word])).await.unwrap_err().code(), code);
            rig.assert_all_is_freed().await;
            rig.gate.open();
            let _other_engine = begin(rig.run("obey", set(["loop"])));
            rig.assert_works().await;
            assert!(rig.gate.calls() <= 1);
        }
    }
}

#[tokio::test]
async fn dropping_the_future_stops_its_run() {
    for rig in Rig::each(|builder| builder.engines(1).max_runs(1)) {
        rig.flow("main", "note(gate(x)) \n y = for each i in x : obey(i)");
        let run = begin(rig.run("main", set(["loop"; 100])));
        tokio::time::sleep(Duration::from_millis(30)).await;
        assert!(rig.dispatcher.data_budget().used() > 0);
        drop(run);
        rig.assert_all_is_freed().await;
        rig.gate.open();
        rig.assert_works().await;
        assert_eq!(rig.note.calls(), 0);
    }
}

#[tokio::test]
async fn runs_beyond_max_runs_are_refused() {
    let rig = Rig::new(builder().max_runs(3));
    let accepted = [0, 1, 2].map(|n| begin(rig.run("gate", set([n]))));
    assert_eq!(rig.run("obey", set([3])).await.unwrap_err().code(), Code::Overloaded);
    rig.gate.open();
    assert_eq!(join_all(accepted).await, [0, 1, 2].map(|n| Ok(set([n]))));
    rig.assert_works().await;
}

#[tokio::test]
async fn only_runs_that_have_done_nothing_are_refused_after_max_wait() {
    for rig in Rig::each(|builder| builder.engines(1).max_wait(Duration::from_millis(30))) {
        rig.flow("main", "y = obey(note(x))");
        let endless = begin(rig.run("obey", set(["loop"])));
        until(|| !rig.dispatcher.usage().engine_time.is_zero()).await;
        let accepted = begin(rig.run("main", set([1])));
        for refused in join_all((0..10).map(|n| rig.run("obey", set([n])))).await {
            assert_eq!(refused.unwrap_err().code(), Code::Overloaded);
        }
        drop(endless);
        assert_eq!(accepted.await, Ok(set([1])));
    }
}

#[tokio::test]
async fn a_cold_timed_run_counts_the_calls_of_each_step() {
    for rig in Rig::each(|builder| builder) {
        rig.flow("main", "a = for each i in x : obey(i) \n y = note(obey(obey(a)))");
        rig.warm_up("main").await;
        for is_cold in [false, true] {
            let target = rig.dispatcher.target("main").unwrap().timed(true).cold(is_cold);
            let outcome = target.invoke([("x", set(0..2)), ("x", set(2..3))]).await.unwrap();
            assert_eq!(outcome.output("y"), Some(&set(0..3)));
            assert_eq!(outcome.backends(), rig.dispatcher.backends());
            let steps: Vec<_> =
                outcome.steps().iter().map(|step| (&*step.function, step.calls)).collect();
            assert_eq!(steps, [("obey", 3), ("obey", 1), ("obey", 1), ("note", 1)]);
        }
    }
}

/// Callers whose runs end, fail and are dropped at any moment. A lost wake-up leaves one hanging.
async fn crowd() {
    for rig in [1, 3].into_iter().flat_map(|count| Rig::each(move |builder| builder.engines(count)))
    {
        rig.flow("main", "y = obey(for each i in x : obey(note(obey(i))))");
        let caller = |seed| {
            let (rig, mut rng) = (rig.clone(), fastrand::Rng::with_seed(seed));
            tokio::spawn(async move {
                for _ in 0..40 {
                    let (name, x) = (rng.choice(["obey", "main"]).unwrap(), set(0..rng.u8(..5)));
                    match rng.u8(..10) {
                        0 => assert!(rig.run(name, set(["fine", "exit"])).await.is_err()),
                        1 => tokio::select! {
                            biased;
                            _ = rig.run(name, x) => {}
                            () = tokio::task::yield_now() => {}
                        },
                        _ => assert_eq!(rig.run(name, x.clone()).await, Ok(x)),
                    }
                }
            })
        };
        join_all((0..32).map(caller)).await.into_iter().for_each(Result::unwrap);
        rig.assert_all_is_freed().await;
    }
}

#[tokio::test]
async fn many_callers_share_one_thread() {
    crowd().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_callers_share_many_threads() {
    crowd().await;
}
