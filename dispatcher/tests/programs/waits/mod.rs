//! Functions with `calls`, in plain runs.

mod durable;
mod support;

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use dandelion_dispatcher::{Code, Item, Set};

use crate::support::{BACKENDS, finish, first_output, wasm_tool};
use support::{Stage, native_stages, stages};

#[test]
fn a_function_calls_io_functions_functions_and_compositions() {
    for stage in stages() {
        assert_eq!(stage.text("call echo one two"), "one two");
        assert_eq!(stage.text("repeat echo 300"), "300");
        assert!(stage.text("call twice x").starts_with("answer "));
        assert_eq!(stage.text("call pure call echo x"), "it has no `calls`\n");
        assert_eq!(stage.text("recurse f 20"), "20");
        assert_eq!(stage.text("call large 5000000"), "5000000 bytes");
        let id = stage.text("call system_Store kept");
        assert_eq!(stage.text(&format!("call system_Load {id}")), "kept");
    }
}

#[test]
fn a_failure_is_a_reply() {
    for stage in stages() {
        for (line, expected) in [
            ("call fail x", "io_failed: `fail` failed: refusal 0"),
            ("call pure nonsense", "function_exit: `pure` exited with code 2"),
            (
                "call system_LogTail x",
                "invalid_request: `f` may not call `system_LogTail`; add that to its `calls`",
            ),
            (
                "call large 70000000",
                "too_large: the reply takes 70000028B, and the function has 64MiB; ask for less, or raise its `memory`",
            ),
            ("forge nonsense", "invalid_request: the request is not a message"),
        ] {
            assert_eq!(stage.text(line), expected);
        }
    }
}

#[test]
fn calls_are_made_concurrently() {
    for stage in stages() {
        assert_eq!(stage.text("gather meet 2000"), "2000");
    }
}

#[test]
fn a_sleep_really_waits_and_is_not_running_time() {
    for stage in stages() {
        stage.put("f", &["echo"], |config| config.timeout = Duration::from_millis(900)).unwrap();
        let begun = Instant::now();
        let seen = stage.text("sleep echo 1000");
        let real = begun.elapsed().as_millis();
        assert!(
            seen.split(' ').all(|it| (1000..=real + 1).contains(&it.parse().unwrap())),
            "{seen} of {real}"
        );
        let error = stage.rig.error("f", "sleep echo 7200000", Code::InvalidRequest);
        assert!(error.detail().contains("--async"), "{error}");
        stage.put("f", &["echo"], |config| config.timeout = Duration::from_millis(100)).unwrap();
        stage.rig.error("f", "spin echo 100000", Code::Timeout);
    }
}

#[test]
fn a_call_that_is_left_is_finished_only_if_it_is_an_effect() {
    for stage in stages() {
        assert_eq!(stage.text("forget serve x"), "gone");
        assert_eq!(stage.world.finished.load(SeqCst), 1);
        assert_eq!(stage.text("cancel hang x"), "x");
        assert_eq!((stage.world.peak.load(SeqCst), stage.world.hanging.load(SeqCst)), (1, 0));
    }
}

#[test]
fn a_program_that_polls_gets_its_reply() {
    native_stages().for_each(|stage| assert_eq!(stage.text("poll serve x"), "answer 0"));
}

#[test]
fn a_call_that_has_to_start_over_repeats_no_request() {
    for stage in native_stages().filter(|stage| stage.rig.backend != "cheri") {
        assert_eq!(stage.text("reserve serve x"), "answer 2");
    }
}

#[test]
fn an_or_else_drops_a_waiting_function_with_its_requests() {
    for stage in stages() {
        stage.compose(
            "both",
            "a = f(x)\nb = f(\"sleep fail 30\")\nc = fail(b)\ny = echo(a) after c",
        );
        stage.compose("main", "y = both(x) or else \"caught\"");
        assert_eq!(stage.rig.text("main", "call hang x"), "caught");
        assert_eq!(stage.world.hanging.load(SeqCst), 0);
    }
}

/// There are more than Wasm has instances for, and one engine.
#[test]
fn waiting_calls_hold_no_engine() {
    for stage in stages() {
        let count = if stage.rig.backend == "cheri" { 50 } else { 1100 };
        stage.compose("all", "y = for each line in x : f(line)");
        let lines: Set = (0..count).map(|_| Item::new(format!("call meet {count}"))).collect();
        let outcome = stage.rig.call("all", lines).unwrap();
        assert!(first_output(&outcome).iter().map(Item::data).eq(vec![&count.to_string(); count]));
    }
}

#[test]
fn a_loop_starts_no_more_waiting_calls_than_its_budget_holds() {
    for backend in [BACKENDS[0]].into_iter().chain(wasm_tool().map(|_| "wasm")) {
        let stage = Stage::new(backend, true, |builder| builder.data_budget(32 << 20));
        stage.compose("all", "y = for each line in x : f(line)");
        let lines: Set = (0..3000).map(|_| Item::new("sleep echo 200")).collect();
        assert_eq!(first_output(&stage.rig.call("all", lines).unwrap()).len(), 3000);
    }
}

#[test]
fn calls_is_checked_at_registration() {
    let stage = Stage::new(BACKENDS[0], true, |builder| builder);
    let error = stage.put("g", &["ecko"], |_| {}).unwrap_err();
    assert!(error.detail().contains("did you mean `echo`"), "{error}");
    let error = stage.put("g", &["twice"], |config| config.memoize = true).unwrap_err();
    assert!(error.detail().contains("`twice`, which it needs, calls `serve`"), "{error}");
    stage.put("g", &["pure"], |config| config.memoize = true).unwrap();
    let error = stage.put("pure", &["echo"], |_| {}).unwrap_err();
    assert!(error.detail().contains("the results of `g` cannot be cached"), "{error}");
    let error = stage.rig.dispatcher.delete_function("pure").unwrap_err();
    assert!(error.detail().contains("while it is called by `f`"), "{error}");

    stage.compose("change", "y = system_Transact(\"f\", \"key\", x)");
    let error = finish(stage.rig.start("change", Item::new("x").into())).unwrap_err();
    assert!(error.detail().contains("`echo`"), "{error}");
}

#[test]
fn a_transaction_runs_only_a_step_that_calls_names() {
    let stage = Stage::new(BACKENDS[0], true, |builder| builder);
    stage.put("f", &["system_Transact"], |_| {}).unwrap();
    assert!(stage.text("call system_Transact pure").contains("`f` may not call `pure`"));
}

#[test]
fn a_result_that_goes_on_from_a_failure_is_not_cached() {
    let stage = Stage::new(BACKENDS[0], true, |builder| builder);
    stage.put("slow", &[], |config| config.timeout = Duration::from_millis(20)).unwrap();
    stage.put("f", &["pure", "slow"], |config| config.memoize = true).unwrap();
    let run = |line| {
        let outcome = stage.rig.call("f", Item::new(line)).unwrap();
        (first_output(&outcome).clone(), outcome.is_cache_hit())
    };
    for (line, is_cached) in [("call pure call echo x", true), ("call slow loop", false)] {
        let (first, _) = run(line);
        assert_eq!(run(line), (first, Some(is_cached)), "{line}");
    }
}
