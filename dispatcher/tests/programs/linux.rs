//! Threads, signals and the address space behave as on Linux.

use std::sync::LazyLock;

use dandelion_dispatcher::Code;
use dandelion_test_support::{Requirement, has, shared_setup};

use crate::native::compare;
use crate::support::{BACKENDS, Program, Rig, build_for_all, preferred, rigs};

static WAITS: LazyLock<Vec<Program>> = LazyLock::new(|| shared_setup(|| build("waits.c")));
static SPACES: LazyLock<Vec<Program>> = LazyLock::new(|| shared_setup(|| build("spaces.c")));

fn build(source: &str) -> Vec<Program> {
    let flags = "-O1 -Wall -Wextra -Werror -lm";
    ["cc -static-pie", "musl-gcc -static"]
        .iter()
        .flat_map(|how| build_for_all(how, source, flags))
        .collect()
}

/// Runs `early` scenarios before the first input, and then each of `inputs` in a call of its own.
#[track_caller]
fn same(programs: &[Program], early: &[&str], inputs: &[&str]) {
    let inputs: Vec<_> = inputs.iter().map(|input| input.as_bytes()).collect();
    assert!(compare(programs, early, &inputs, &[]).iter().all(|&code| code == 0));
}

/// Each rig, with the first of `programs` that it holds as `f`.
fn loaded(programs: &'static [Program], early: &'static [&str]) -> impl Iterator<Item = Rig> {
    rigs().inspect(move |rig| _ = rig.load(rig.holding(programs).next().unwrap(), early))
}

#[test]
fn threads_share_memory_and_keep_their_own_registers() {
    same(&WAITS, &[], &["threads", "many", "spin", "orphan", "threads"]);
}

#[test]
fn threads_and_timers_from_before_the_snapshot_go_on_in_each_call() {
    same(&WAITS, &["pool", "ask", "watchdog"], &["ask ask nap", "ask nap"]);
}

#[test]
fn pipes_sockets_and_events() {
    same(&WAITS, &[], &["pipes", "sockets", "events", "locks", "fifos"]);
}

#[test]
fn timers_and_signals_interrupt_waits() {
    same(&WAITS, &[], &["alarms"]);
}

#[test]
fn threads_take_turns_in_the_same_order_every_time() {
    for rig in loaded(&WAITS, &[]) {
        let first = rig.text("f", "order");
        assert!(first.contains("ab") && first.contains("ba"), "{first}");
        assert!((0..3).all(|_| rig.text("f", "order") == first));
    }
}

#[test]
fn a_deadlock_is_reported_at_once() {
    for rig in loaded(&WAITS, &[]) {
        assert!(
            rig.error("f", "deadlock", Code::FunctionExit).stderr().unwrap().contains("deadlock")
        );
    }
}

#[test]
fn the_rights_of_pages_hold_whatever_earlier_calls_did() {
    let calls = ["look", "lift look", "look", "shut look", "look", "replace look", "look look"];
    same(&SPACES, &["fence"], &calls);
    same(&SPACES, &["widen"], &["shut_wide look", "look"]);
    same(&SPACES, &[], &["fence lift look", "fence look", "resume", "remap", "share"]);
}

#[test]
fn a_fault_without_a_handler_is_reported() {
    for rig in loaded(&SPACES, &["fence"]) {
        assert_eq!(rig.text("f", "lift trespass"), "");
        for (scenario, words) in
            [("trespass", "wrote to"), ("overflow", "stack of a thread"), ("jump", "jumped")]
        {
            let error = rig.error("f", scenario, Code::FunctionFault);
            assert!(error.detail().contains(words), "{error}");
        }
    }
}

#[test]
fn only_the_pages_that_are_touched_count_as_memory() {
    same(&SPACES[..1], &[], &["reserve", "reserve_much", "reserve"]);
    for rig in loaded(&SPACES, &[]).filter(|rig| rig.snapshot) {
        assert_eq!(rig.text("f", "churn"), "");
        rig.error("f", "gorge", Code::OutOfMemory);
        assert_eq!(rig.text("f", "fill"), "");
    }
}

#[test]
fn a_program_may_use_up_its_memory_before_its_first_input() {
    for early in [&["hoard"], &["fill"]] {
        loaded(&SPACES, early).for_each(|rig| assert_eq!(rig.text("f", ""), ""));
    }
}

#[test]
fn each_call_begins_with_its_wiped_pages_empty() {
    loaded(&SPACES, &["secret", "reveal"])
        .for_each(|rig| assert_eq!(rig.text("f", "reveal"), " 1w\n 0w\n"));
}

#[test]
fn settings_take_effect() {
    same(&SPACES, &[], &["settings"]);
}

#[test]
fn the_machine_has_one_processor_the_calls_memory_and_time_zones() {
    if has(
        Requirement::Program("zic"),
        std::path::Path::new("/usr/share/zoneinfo/Asia/Tokyo").exists(),
    ) {
        loaded(&SPACES, &[])
            .for_each(|rig| assert_eq!(rig.text("f", "machine"), "1 3 root: 09 JST\n"));
    }
}

#[test]
fn a_program_that_writes_code_ends_up_on_mmu() {
    if !has(Requirement::Backend("mmu"), BACKENDS.contains(&"mmu")) {
        return;
    }
    for (early, input, expected) in [
        (&[][..], "compile call patch call", "41\n42\n"),
        (&["compile"], "call patch call", "41\n42\n"),
    ] {
        let rig = Rig::new("auto", true, |builder| builder);
        rig.load(&SPACES[0], early);
        assert_eq!(rig.dispatcher.function("f").unwrap().backend, Some(preferred()));
        assert!((0..3).all(|_| rig.text("f", input) == expected));
        assert_eq!(rig.dispatcher.function("f").unwrap().backend, Some("mmu"));
    }
}
