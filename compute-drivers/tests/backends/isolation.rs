//! A function reaches nothing outside its context, and finds nothing of an earlier call.

use dandelion_abi::PAGE;
use dandelion_abi::engine::{ENGINE, SHARED};
use dandelion_compute_drivers::{Cause, FailureKind};
use dandelion_data::Item;

use crate::rig::{Build, MIB, Rig, function, interface, order};

crate::on_every_backend!(
    stray_reads_writes_and_jumps_fault,
    code_is_not_writable_and_data_is_not_executable,
    neighbours_are_out_of_reach,
    system_calls_do_not_reach_the_kernel,
    bad_instructions_fault,
    forged_outputs_are_refused,
    memory_is_pristine_for_every_call,
);
crate::on_every_backend!(
    wasm: memory_is_pristine_for_every_call,
);

fn stray_reads_writes_and_jumps_fault(rig: &mut Rig) {
    let page = rig.build.page();
    for address in [0, 8, ENGINE + page, SHARED + MIB, 0x7FFF_FFFF_E000, usize::MAX - 8] {
        rig.expect_refusal("read", address);
        assert_eq!(rig.expect_refusal("write", address).stderr, "about to write");
    }
    rig.expect_refusal("write", ENGINE);
    rig.expect_refusal("jump", 0);
    // Nor is the image that the context is restored from, just below it.
    let [constant, ..] = rig.addresses(&rig.unruly.clone());
    rig.expect_refusal("read", constant - 8 * rig.build.alignment());
}

fn code_is_not_writable_and_data_is_not_executable(rig: &mut Rig) {
    let [constant, data, heap, stack, code] = rig.addresses(&rig.unruly.clone());
    for address in [constant, code] {
        assert!(rig.expect_refusal("write", address).detail.contains("in its binary"));
    }
    for address in [constant, data, heap, stack] {
        rig.expect_refusal("jump", address);
    }
}

fn neighbours_are_out_of_reach(rig: &mut Rig) {
    // None has a fixed address, or the attacker would find its own memory there.
    let binary = Build { is_fixed: false, ..rig.build }.binary("unruly.c");
    rig.engine = rig.backend.engine(usize::MAX.into());
    rig.ask("behave", 0, 0);
    // On `mpk` the first 13 share the attacker's process. Once all 128 processes are full, so does one in each
    // 128, and keys are taken away and given again.
    let (full, is_mpk) = (128 * 14 - 1, rig.backend.name() == "mpk");
    let load = |_| {
        let neighbour = function(binary.clone(), interface(1, 8 * MIB));
        (rig.addresses(&neighbour), neighbour)
    };
    let all = Vec::from_iter((0..if is_mpk { full + 7 * 128 } else { 20 }).map(load));
    for (places, neighbour) in all.iter().take(20).chain(all.iter().skip(full).step_by(128)) {
        for address in *places {
            rig.expect_refusal("read", address);
            rig.expect_refusal("write", address);
        }
        // The control: the same read by its owner works.
        assert_eq!(rig.call(neighbour, [order("read", places[1], 0)]).unwrap()[0][0].data(), "7");
        rig.expect_refusal("read", places[1]);
    }
}

fn system_calls_do_not_reach_the_kernel(rig: &mut Rig) {
    // Newer x86 kernels let the two calls behind uprobes past any seccomp filter.
    let [exit, exit_group] = if rig.build.is_arm() { [93, 94] } else { [60, 231] };
    let served = [exit, exit_group, 335, 336];
    for number in (0..480).filter(|number| !served.contains(number)).chain([0x0DA0, 0x4000_0027]) {
        let failure = rig.expect_fault("system call", number, 0, Cause::SystemCall);
        assert!(failure.detail.contains(&format!("system call {number},")), "{failure:?}");
    }
    assert_eq!(rig.failure("system call", exit_group, 0).kind, FailureKind::Exit(-1));
}

fn bad_instructions_fault(rig: &mut Rig) {
    rig.expect_fault("illegal", 0, 0, Cause::Signal);
    rig.expect_fault("privileged", 0, 0, Cause::Signal);
    // Wherever the stack pointer is, in or near either engine's signal stack included.
    let near_engine = (0..0x20).map(|page| ENGINE + page * PAGE + 0x200);
    for stack in
        [0, 1 << 62, SHARED + PAGE + 0x200, SHARED + 4 * PAGE].into_iter().chain(near_engine)
    {
        let failure = rig.failure("lose stack", stack, 0);
        assert!(
            matches!(failure.kind, FailureKind::Fault(Cause::Signal) | FailureKind::Lost),
            "{failure:?}"
        );
    }
}

fn forged_outputs_are_refused(rig: &mut Rig) {
    let [constant, _, heap, stack, _] = rig.addresses(&rig.unruly.clone());
    let outside = [(0, 1), (SHARED, 8), (ENGINE, 8), (constant - 8 * rig.build.alignment(), 8)];
    let overlong = [(heap, 40 * MIB), (stack, MIB), (heap, usize::MAX), (usize::MAX, 2)];
    for (address, len) in outside.into_iter().chain(overlong) {
        rig.expect_fault("forge data", address, len, Cause::ForgedOutput);
        rig.expect_fault("forge name", address, len, Cause::ForgedOutput);
    }
    for (address, _) in outside {
        rig.expect_fault("forge items", address, 1, Cause::ForgedOutput);
        rig.expect_fault("forge sets", address, 0, Cause::ForgedOutput);
    }
    rig.expect_fault("bad name", 0, 0, Cause::OutputName);
    assert_eq!(rig.failure("forge count", usize::MAX, 0).kind, FailureKind::OutOfMemory);
    assert_eq!(rig.failure("forge copies", 0, 0).kind, FailureKind::OutOfMemory);
}

fn memory_is_pristine_for_every_call(rig: &mut Rig) {
    // Growing, shrinking until the context is stale and replaced, and after a crash.
    for heap in [100, 100, MIB, 15 * MIB, 15 * MIB, 100] {
        assert_eq!(rig.ask("mark", heap, 0), "pristine");
        rig.expect_fault("mark and crash", heap, 0, Cause::Signal);
    }
    for _ in 0..10 {
        assert_eq!(rig.ask("behave", 0, 0), "fine");
    }
    assert_eq!(rig.ask("mark", 15 * MIB, 0), "pristine");

    // What an earlier call was given is gone too.
    let secret = Item::new([order("behave", 0, 0)[0].data(), &[0xAB; 9000][..]].concat())
        .with_name("behave");
    rig.call(&rig.unruly.clone(), [secret.into()]).unwrap();
    assert_eq!(rig.ask("untouched", 1000, 9000), vec![0; 9000]);
}
