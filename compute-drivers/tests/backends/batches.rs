//! Many calls in one batch, and the contexts that stay between batches.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dandelion_compute_drivers::{
    Call, Chain, Code, FailureKind, Function, Input, Interface, Report,
};
use dandelion_data::{Bytes, Item, Set};

use crate::rig::{MIB, Rig, interface, order, single};

crate::on_every_backend!(
    a_chain_passes_outputs_along,
    a_batch_stops_after_a_failure,
    a_chain_stops_short_of_a_set_that_is_not_one_item,
    fuzz_chains_over_many_functions_end_as_they_would_over_one,
    a_deadline_holds_wherever_a_batch_has_got_to,
    contexts_are_evicted_under_the_budget_and_load_again,
    a_context_that_has_gone_stale_gives_its_memory_back,
    scattered_writes_of_many_functions_do_not_use_up_the_mappings,
    a_program_that_cannot_be_loaded_again_says_so,
);
crate::on_every_backend!(
    wasm: a_chain_passes_outputs_along,
    a_batch_stops_after_a_failure,
    a_chain_stops_short_of_a_set_that_is_not_one_item,
    a_program_that_cannot_be_loaded_again_says_so,
);

fn number(value: usize) -> Set {
    Item::new(value.to_string()).into()
}

/// `length` increments, cycling through `functions`.
fn increments(functions: &[Arc<Function>], start: usize, length: usize, is_item: bool) -> Chain {
    let input = |step| {
        if step == 0 { Input::Set(number(start)) } else { Input::Previous { output: 0, is_item } }
    };
    let call = |step: usize| Call::new(functions[step % functions.len()].clone(), [input(step)]);
    (0..length).map(call).collect()
}

fn summary(reports: &[Report]) -> Vec<(usize, Vec<Set>, Option<FailureKind>)> {
    let kind = |report: &Report| report.failure.as_ref().map(|failure| failure.kind);
    reports
        .iter()
        .map(|report| (report.records.len(), report.outputs.to_vec(), kind(report)))
        .collect()
}

fn a_chain_passes_outputs_along(rig: &mut Rig) {
    let functions: Vec<_> = (0..32).map(|_| rig.function("increment.c", 1, MIB)).collect();
    // Only the first call of a batch is loaded on `cheri`, or gets a new process on `mpk`.
    functions.iter().for_each(|function| _ = rig.call(function, [number(0)]).unwrap());
    let chains = [1, 8, 32].map(|distinct| increments(&functions[..distinct], distinct, 500, true));
    assert_eq!(
        summary(&rig.engine.run(&chains)),
        [501, 508, 532].map(|end| (500, vec![number(end)], None))
    );
}

fn a_batch_stops_after_a_failure(rig: &mut Rig) {
    let functions = [rig.function("increment.c", 1, MIB)];
    let chains = [0, 997, 0].map(|start| increments(&functions, start, 5, false));
    let reports = rig.engine.run(&chains);
    assert_eq!(
        summary(&reports),
        [(5, vec![number(5)], None), (3, vec![number(1000)], Some(FailureKind::Exit(1)))]
    );
    assert_eq!(reports[1].failure.as_ref().unwrap().stderr, "a thousand\n");
}

fn a_chain_stops_short_of_a_set_that_is_not_one_item(rig: &mut Rig) {
    let functions = [rig.function("increment.c", 1, MIB)];
    for (is_item, calls) in [(true, 3), (false, 5)] {
        let reports = rig.engine.run(&[increments(&functions, 1998, 5, is_item)]);
        assert_eq!(summary(&reports), [(calls, vec![Set::default()], None)]);
    }
}

/// On `mpk` these functions are in three processes.
fn fuzz_chains_over_many_functions_end_as_they_would_over_one(rig: &mut Rig) {
    let mut functions: Vec<_> = (0..32).map(|_| rig.function("increment.c", 1, MIB)).collect();
    functions.iter().for_each(|function| _ = rig.call(function, [number(0)]).unwrap());
    for mut round in dandelion_test_support::rounds(40) {
        round.shuffle(&mut functions);
        let shapes = [(); 3].map(|()| {
            (round.pick(&[0, 990, 1990]) + round.usize(..10), round.usize(1..12), round.bool())
        });
        let [many, one] = [32, 1].map(|count| {
            let chain = |(start, length, is_item)| {
                increments(&functions[start % count..count], start, length, is_item)
            };
            summary(&rig.engine.run(&shapes.map(chain)))
        });
        assert_eq!(many, one, "{shapes:?}");
    }
}

fn a_deadline_holds_wherever_a_batch_has_got_to(rig: &mut Rig) {
    let functions: Vec<_> = (0..14).map(|_| rig.function("increment.c", 1, MIB)).collect();
    functions.iter().for_each(|function| _ = rig.call(function, [number(0)]).unwrap());
    let slow = rig.with_deadline(Duration::from_millis(200));
    rig.call(&slow, [order("behave", 0, 0)]).unwrap();
    let [first, last] = [0, 5].map(|start| increments(&functions, start, 3, true));
    let reports = rig.engine.run(&[first, single(&slow, [order("loop", 0, 0)]), last]);
    assert_eq!(
        summary(&reports),
        [(3, vec![number(3)], None), (0, vec![], Some(FailureKind::Timeout))]
    );
}

fn contexts_are_evicted_under_the_budget_and_load_again(rig: &mut Rig) {
    rig.engine = rig.backend.engine((6 * MIB).into());
    let functions: Vec<_> = (0..6).map(|_| rig.function("unruly.c", 1, 32 * MIB)).collect();
    for function in functions.iter().chain(&functions) {
        rig.call(function, [order("allocate", 3 * MIB / 2, 0)]).unwrap();
    }
    rig.engine.trim();
    let resident: Vec<_> = functions.iter().map(|function| rig.engine.is_warm(function)).collect();
    // How much a context has opened beyond what it uses depends on where it lies.
    assert!(matches!(resident[..], [false, false, false, _, _, true]), "{resident:?}");
}

fn a_context_that_has_gone_stale_gives_its_memory_back(rig: &mut Rig) {
    // Under this budget, trimming evicts the context unless it has shrunk.
    rig.engine = rig.backend.engine((4 * MIB).into());
    for (small_calls, stays) in [(0, false), (5, true)] {
        rig.call(&rig.unruly.clone(), [order("allocate", 20 * MIB, 0)]).unwrap();
        for _ in 0..small_calls {
            rig.engine.run(&[single(&rig.unruly, [order("behave", 0, 0)])]);
        }
        rig.engine.trim();
        assert_eq!(rig.engine.is_warm(&rig.unruly), stays);
    }
}

fn scattered_writes_of_many_functions_do_not_use_up_the_mappings(rig: &mut Rig) {
    rig.engine = rig.backend.engine(usize::MAX.into());
    // On `mmu`, functions do not share one process's mappings.
    let count = if rig.backend.name() == "mmu" { 1 } else { 40 };
    for function in
        (0..count).map(|_| rig.function("unruly.c", 1, 4096 * MIB)).collect::<Vec<_>>().iter()
    {
        rig.call(function, [order("skim", 4 * MIB, 0)]).unwrap();
    }
}

fn a_program_that_cannot_be_loaded_again_says_so(rig: &mut Rig) {
    #[derive(Debug)]
    struct ReadOnce(Mutex<Option<Bytes>>);

    impl Code for ReadOnce {
        fn read(&self) -> std::io::Result<Bytes> {
            self.0.lock().unwrap().take().ok_or_else(|| std::io::Error::other("the disk is gone"))
        }

        fn fingerprint(&self) -> usize {
            0
        }
    }

    let binary = rig.build.compiler().build("int main(void) { return 0; }", &[]).unwrap();
    let interface =
        Interface { arguments: vec!["program".into()], snapshot: true, ..interface(0, 16 * MIB) };
    let code = Arc::new(ReadOnce(Mutex::new(Some(binary.into()))));
    let program = Arc::new(Function::new(code, interface, Duration::from_secs(60)));
    rig.call(&program, []).unwrap();
    // The thread that loaded a Wasm module may hold it for a moment longer.
    let failure = (0..100).find_map(|_| {
        rig.engine = rig.backend.engine(MIB.into());
        std::thread::sleep(Duration::from_millis(10));
        rig.call(&program, []).err()
    });
    assert!(failure.unwrap().detail.contains("the disk is gone"));
}
