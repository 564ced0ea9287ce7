//! Every call has a memory limit and a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_compute_drivers::{Cause, FailureKind, Function, Paused, Progress, Running};
use dandelion_data::Item;

use crate::rig::{MIB, Rig, interface, order, single};

crate::on_every_backend!(
    the_heap_ends_at_the_memory_limit,
    inputs_that_do_not_fit_are_refused,
    the_stack_is_deep_and_overflows_cleanly,
    an_endless_call_ends_at_its_deadline,
    a_running_call_can_be_cancelled,
    a_paused_call_stands_still_and_then_goes_on,
    the_largest_limit_reserves_nothing,
    a_call_does_not_pay_for_cleaning_up_after_another,
);
crate::on_every_backend!(
    wasm: an_endless_call_ends_at_its_deadline,
    a_running_call_can_be_cancelled,
    a_paused_call_stands_still_and_then_goes_on,
    the_largest_limit_reserves_nothing,
);

fn the_heap_ends_at_the_memory_limit(rig: &mut Rig) {
    // Of 32 MiB, the stack has 8 and the function's own data 3.
    rig.call(&rig.unruly.clone(), [order("allocate", 20 * MIB, 0)]).unwrap();
    for (what, size) in [("allocate", 22 * MIB), ("allocate", usize::MAX), ("overrun", 0)] {
        let failure = rig.failure(what, size, 0);
        assert_eq!(failure.kind, FailureKind::OutOfMemory, "{failure:?}");
        assert!(failure.detail.contains("32MiB"), "{failure:?}");
    }
}

fn inputs_that_do_not_fit_are_refused(rig: &mut Rig) {
    let echo = rig.function("echo.c", 1, 2 * MIB);
    for (size, fits) in [(1100 << 10, true), (1600 << 10, false), (4 * MIB, false), (1, true)] {
        let result = rig.call(&echo, [Item::new(vec![1; size]).into()]);
        assert_eq!(
            result.err().map(|failure| failure.kind),
            (!fits).then_some(FailureKind::OutOfMemory),
            "{size}"
        );
    }
}

fn the_stack_is_deep_and_overflows_cleanly(rig: &mut Rig) {
    assert_eq!(rig.ask("recurse", 12_000, 0), "12000");
    assert!(
        rig.expect_fault("recurse", usize::MAX, 0, Cause::StackOverflow).detail.contains("8MiB")
    );
}

fn an_endless_call_ends_at_its_deadline(rig: &mut Rig) {
    let timeout = Duration::from_millis(200);
    let with_deadline = rig.with_deadline(timeout);
    for what in ["loop", "loop on traps", "loop"] {
        let started = Instant::now();
        let failure = rig.call(&with_deadline, [order(what, 0, 0)]).unwrap_err();
        assert!(started.elapsed() >= timeout);
        assert_eq!(failure.kind, FailureKind::Timeout);
        assert!(what != "loop" || failure.stderr == "looping", "{failure:?}");
        assert_eq!(rig.ask("mark", 100, 0), "pristine");
    }
}

fn a_running_call_can_be_cancelled(rig: &mut Rig) {
    // A wait that timed out while the function loads would release the endless call.
    rig.ask("behave", 0, 0);
    let chains = ["behave", "loop", "behave"].map(|what| single(&rig.unruly, [order(what, 0, 0)]));
    let mut reports = Vec::new();
    let progress = rig.start(chains).wait(Duration::from_secs(1), &mut reports);
    assert_eq!(progress.chains().len(), 2);
    let Progress::Running { batch, released } = progress else { panic!("{reports:?}") };
    assert_eq!(released.len(), 1);

    reports.extend(rig.finish(batch.abort(), Duration::from_millis(20), Running::abort));
    let kinds: Vec<_> =
        reports.iter().map(|report| report.failure.as_ref().map(|failure| failure.kind)).collect();
    assert_eq!(kinds, [None, Some(FailureKind::Cancelled)]);
    assert_eq!(rig.ask("behave", 0, 0), "fine");
}

fn a_paused_call_stands_still_and_then_goes_on(rig: &mut Rig) {
    let (deadline, timeout) = (Duration::from_millis(300), Duration::from_millis(5));
    let batch = rig.start([single(&rig.with_deadline(deadline), [order("loop", 0, 0)])]);
    let (mut was_paused, mut after_pause) = (false, None);
    let reports = rig.finish(batch, timeout, |running| {
        if was_paused {
            after_pause.get_or_insert(running.elapsed());
        }
        if was_paused || running.elapsed() < timeout {
            return running.proceed();
        }
        let Ok(paused) = running.pause() else { panic!("the call was not paused") };
        std::thread::sleep(2 * deadline);
        was_paused = true;
        paused.resume()
    });
    assert!(after_pause.is_some_and(|elapsed| elapsed < 2 * deadline), "{after_pause:?}");
    assert_eq!(reports[0].failure.as_ref().unwrap().kind, FailureKind::Timeout);

    // A call that is paused at every time-out, between its page faults, still gives the right result.
    let batch = rig.start([single(&rig.unruly, [order("mark", 15 * MIB, 0)])]);
    let reports = rig.finish(batch, Duration::from_micros(20), |running| {
        running.pause().map_or_else(|batch| batch, Paused::resume)
    });
    assert_eq!(reports[0].outputs[0][0].data(), "pristine", "{reports:?}");
}

fn the_largest_limit_reserves_nothing(rig: &mut Rig) {
    let vast: Vec<_> = (0..16).map(|_| rig.function("unruly.c", 1, 4096 * MIB)).collect();
    for function in vast.iter().chain(&vast) {
        assert_eq!(rig.call(function, [order("mark", 100, 0)]).unwrap()[0][0].data(), "pristine");
    }
}

fn a_call_does_not_pay_for_cleaning_up_after_another(rig: &mut Rig) {
    let (code, interface) = (Arc::new(rig.build.binary("unruly.c")), interface(1, 4096 * MIB));
    let function = Arc::new(Function::new(code, interface, Duration::from_millis(100)));
    // Cheap to open and dear to reset. On a slow machine it may run out of time itself.
    let _ = rig.call(&function, [order("skim", 2 * MIB, 0)]);
    assert_eq!(rig.call(&function, [order("behave", 0, 0)]).unwrap()[0][0].data(), "fine");
}
